"""The Redis backend: one script call for each operation."""

import heapq
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import pydantic_core

from ctxwire.errors import ConversationDamaged, InvalidConfig
from ctxwire.model import limits
from ctxwire.model.values import from_json
from ctxwire.storage.backend import (
    Erasure,
    Found,
    LeaseAction,
    Page,
    Read,
    Receipt,
    Scope,
    Timing,
    TurnParked,
    Write,
    closed,
    refusal,
)
from ctxwire.storage.naming import parse_address
from ctxwire.storage.prompts import Kept, Recording, by_id
from ctxwire.storage.records import Head, Record, tip_of
from ctxwire.storage.redis.client import RedisClient, Script, in_batches
from ctxwire.storage.redis.directory import Directory, names_in
from ctxwire.storage.redis.keys import bucket_of, conversation_keys, key_in, split_key
from ctxwire.storage.redis.lane import Word
from ctxwire.storage.redis.queue import Stream

_WRITE, _READ, _LEASE, _SWAP, _DROP = map(Script, ("write", "read", "lease", "swap", "drop"))
_KEEP, _KEPT, _MEND = map(Script, ("add_prompt", "find_prompts", "mend"))
_JSON = {False: "false", True: "true"}

# A script's arguments by name, or as the members of a JSON object.
Call = Mapping[str, Any] | str


class Ticket(NamedTuple):
    """Lets its holder make a conversation that Redis lacks, unless anyone makes or erases it first."""

    text: str
    # What the holder has learned meanwhile of the conversation's last erasure, or 0.
    erased_at: int = 0


class Detour(Exception):
    """Ask elsewhere first. With a ticket, Redis lacks the conversation. Without, it may have rolled back."""

    def __init__(self, ticket: Ticket | None) -> None:
        self.ticket = ticket


class RedisBackend:
    """With `tiered`, a call raises Detour where the archive may know better."""

    def __init__(self, client: RedisClient, timing: Timing, *, tiered: bool = False) -> None:
        self.client = client
        self._timing = timing
        self._tiered = tiered
        # An archive is a second copy already, so then a write waits for replicas only on request.
        self._replicated = not tiered or client.replicas is not None
        self.directory = Directory(client, replicated=self._replicated)
        self.stream = Stream(client, self.directory)
        self._settings = _members(
            {
                "ttl": timing.ttl,
                "retention": timing.retention,
                "suspend_after": timing.suspend_after,
                "tiered": tiered or None,
            }
        )

    async def write(self, name: str, write: Write) -> Receipt:
        ticket = None
        while True:
            try:
                receipt, _ = await self.attempt_write(name, write, ticket)
                return receipt
            except Detour as detour:
                ticket = detour.ticket

    async def attempt_write(
        self, name: str, write: Write, ticket: Ticket | None, *, describes: bool = False
    ) -> tuple[Receipt, list[Any]]:
        """Also returns what write.lua `describes`."""
        call = {
            "id": write.id,
            "count": len(write.entries),
            "resumes": write.resumes,
            "stored_at": write.stored_at,
            "turn_id": write.turn_id,
            "incarnation": write.expect_incarnation,
            "version": write.expect_version,
            "fields": write.expect_fields or None,
            "most_entries": limits.CONVERSATION_ENTRIES,
            "most_bytes": limits.CONVERSATION_BYTES,
            "minted_at": write.minted_at,
            "describes": describes or None,
        }
        if ticket:
            call["address"] = write.address
            call |= await self.redeem(name, ticket)
        values = pydantic_core.to_json(write.effects), *write.entries, *write.artifacts.values()
        outcome, version, *rest = await self.run(_WRITE, name, call, values, replicated=self._replicated)
        if outcome != b"ok":
            raise refusal(outcome.decode(), write, version)
        return Receipt(rest[0].decode(), version), rest[1:]

    async def redeem(self, name: str, ticket: Ticket) -> dict[str, Any]:
        """Enrols a conversation. Returns the arguments with which a script may then make it."""
        erased_at = max(ticket.erased_at, await self.directory.enrol(name))
        return {"ticket": ticket.text, "erased_at": str(erased_at) if erased_at else None}

    async def read(self, name: str, read: Read) -> Page | None:
        # Formatted here, since this is the most frequent call and a JSON encoder would take a tenth of its time.
        call = f'"after":{read.after},"limit":{read.limit},"newest":{_JSON[read.newest]},"renew":{_JSON[read.renew]}'
        if read.known:
            call += f',"known":[{read.known.version},"{read.known.id}"]'
        if read.before is not None or read.fields != () or read.artifacts or read.key:
            rest = {"before": read.before, "fields": read.fields, "artifacts": read.artifacts, "key": read.key}
            call += f',{_members(rest)},"all_fields":{_JSON[read.fields is None]}'
        outcome, *reply = await self.run(_READ, name, call)
        if outcome == b"none":
            return None
        state, expires_at, rewinds, now, holds_known, first, records, fields, artifacts, keyed_version = reply
        head = parse_head(state, expires_at)
        head["rewinds"] = rewinds.decode()
        if head["base"] and not self._tiered:
            raise _needs_archive()
        entries = parse_records(first, records) if records else []
        named = {name: parse_record(0, record) for name, record in as_dict(fields).items()} if fields else {}
        return Page(
            head, now, bool(holds_known), entries, named, as_dict(artifacts) if artifacts else {}, keyed_version
        )

    async def secure(self, name: str, head: Head) -> bool:
        if not self._replicated:
            return True
        # WAIT covers only what came before its own connection's last write, so this makes one.
        bucket = bucket_of(name)
        await self.client.command(bucket, "SET", key_in(bucket, "nudge"), 1, "PX", 1000, replicated=True)
        try:
            page = await self.read(name, Read(renew=False, known=tip_of(head)))
        except Detour:
            return False
        return page is not None and page.holds_known

    async def erased_at(self, name: str) -> int:
        return await self.directory.erased_at(name)

    async def count_lost(self, scope: Scope) -> int:
        async def is_lost(name: str) -> bool:
            try:
                await self.read(name, Read(renew=False))
            except ConversationDamaged:
                return True
            except Detour:
                # The archive has it, if anyone does.
                pass
            return False

        names = await self.directory.names(scope.user_key) if scope.user_key else await self.directory.walk()
        with_heads = {found.name for found in await self.peek(names)}
        return sum(await in_batches(is_lost(name) for name in names if name not in with_heads))

    async def lease(
        self, name: str, action: LeaseAction, turn_id: str, duration: int, ticket: Ticket | None = None
    ) -> bool:
        call = {"action": action, "turn_id": turn_id, "duration": duration, "ticket": ticket and ticket.text}
        [outcome] = await self.run(_LEASE, name, call, replicated=self._replicated and action != "check")
        if outcome == b"parked":
            raise TurnParked
        if outcome == b"closed":
            raise closed()
        return bool(outcome == b"ok")

    async def keep(self, name: str, incarnation: str, values: Mapping[str, bytes], most: int) -> None:
        await self.add_prompt(Recording.checked(name, incarnation, values, most))

    async def kept(self, name: str, ids: Sequence[str] | None) -> dict[str, bytes]:
        found, _ = await self.find_prompts(name, ids)
        return by_id(found)

    async def swap(self, key: str, expected: bytes | None, value: bytes | None, duration: int) -> bytes | None:
        bucket, arguments = bucket_of(key), (self._encode({"duration": duration}), expected or b"", value or b"")
        return await self.client.run(_SWAP, bucket, [key_in(bucket, key)], arguments) or None

    async def forget(self, key: str) -> None:
        await self.client.command(bucket := bucket_of(key), "DEL", key_in(bucket, key), replicated=self._replicated)

    async def scan(self, scope: Scope) -> AsyncIterator[Found]:
        names = await self.directory.names(scope.user_key) if scope.user_key else await self.all_names()
        now = self._timing.now()
        for found in await self.peek(names):
            if found.head["expires_at"] > now and scope.tenant_id in (None, parse_address(found.address).tenant_id):
                yield found

    async def newest(self, scope: Scope, since: int, before: tuple[int, str] | None, limit: int) -> list[Found]:
        changed = [found async for found in self.scan(scope) if found.head["updated_at"] >= since]
        wanted = (found for found in changed if before is None or found.place < before)
        return heapq.nlargest(limit, wanted, key=lambda found: found.place)

    async def erase(self, erasure: Erasure) -> list[str]:
        async with self.erasing(erasure) as names:
            outcomes = await in_batches(self.drop(name, ends_turn=True) for name in names)
        return [name for name, outcome in zip(names, outcomes, strict=True) if outcome == "dropped"]

    @asynccontextmanager
    async def erasing(self, erasure: Erasure) -> AsyncIterator[list[str]]:
        """Gives the names for its block to drop. Whatever is made under them from now on knows of the erasure."""
        await self.directory.mark(erasure)
        members = await self.directory.members(erasure.user_key, erasure.name)
        names = [erasure.name] if erasure.name else names_in(members)
        await in_batches(map(self._void_ticket, names))
        yield names
        await self.stream.erase(erasure.address_start)
        # Last, so that an erasure which fails finds them again.
        await self.directory.remove(erasure.user_key, members)

    async def close(self) -> None:
        await self.directory.close()
        await self.client.close()

    async def add_prompt(self, recording: Recording) -> int | None:
        """Its place, also if Redis lacks the conversation. None if Redis has another incarnation."""
        call = {"incarnation": recording.incarnation, "ids": list(recording.values), "most": recording.most}
        outcome, place = await self.run(_KEEP, recording.name, call, list(recording.values.values()))
        return None if outcome == b"other" else int(place)

    async def find_prompts(self, name: str, ids: Sequence[str] | None) -> tuple[list[Kept], int]:
        """Also returns the `most` of the last prompt, or 0."""
        _, most, *found = await self.run(_KEPT, name, {"all": ids is None, "ids": list(ids or ())})
        return [Kept(each.decode(), place, value) for each, place, value in found], most

    async def all_names(self) -> list[str]:
        """Walks the whole keyspace."""
        return sorted(split_key(key)[0] for key in await self.client.scan(key_in("*", "*:*:head")))

    async def peek(self, names: Sequence[str]) -> list[Found]:
        """Those that Redis has, expired or not. Changes nothing."""
        places = map(conversation_keys, names)
        wanted = "address", "state", "expires_at"
        heads = await in_batches(self.client.command(bucket, "HMGET", keys[0], *wanted) for bucket, keys in places)
        return [
            Found(name, address.decode(), parse_head(state, expires_at))
            for name, (address, state, expires_at) in zip(names, heads, strict=True)
            if state
        ]

    async def drop(
        self,
        name: str,
        *,
        ends_turn: bool = False,
        last_id: str | None = None,
        incarnations: Iterable[str] | None = None,
    ) -> str:
        """Answers "dropped", "none", or "changed" if it does not end with `last_id` or is of another incarnation."""
        call = {
            "name": name,
            "ends_turn": ends_turn,
            "last_id": last_id,
            "incarnations": None if incarnations is None else dict.fromkeys(incarnations, True),
        }
        [outcome] = await self.run(_DROP, name, call, replicated=self._replicated and ends_turn)
        if outcome == b"archived":
            raise InvalidConfig("This conversation is also in an archive. Name the archive too, to erase it from both.")
        return str(outcome.decode())

    async def run(
        self, script: Script, name: str, call: Call, values: Sequence[Word] = (), *, replicated: bool = False
    ) -> Any:
        bucket, keys = conversation_keys(name)
        while True:
            reply = await self.client.run(script, bucket, keys, (self._encode(call), *values), replicated=replicated)
            outcome = reply and reply[0]
            if outcome == b"absent":
                raise Detour(Ticket(reply[1].decode()))
            if outcome == b"unchecked":
                raise Detour(None)
            if outcome != b"incomplete":
                return reply
            await self._mend(name)

    async def _mend(self, name: str) -> None:
        # 0.1.0 enrols nothing.
        await self.directory.enrol(name)
        [outcome] = await self.run(_MEND, name, {"name": name})
        if outcome == b"archived":
            raise _needs_archive()

    async def _void_ticket(self, name: str) -> None:
        bucket = bucket_of(name)
        await self.client.command(bucket, "DEL", key_in(bucket, f"{name}:ticket"))

    def _encode(self, call: Call) -> str:
        now = f',"now":{self._timing.now()}' if self._timing.clock else ""
        return f"{{{call if isinstance(call, str) else _members(call)},{self._settings}{now}}}"


def _needs_archive() -> InvalidConfig:
    return InvalidConfig("A part of this conversation is in an archive alone. Pass archive= to Store.from_url().")


def _members(call: Mapping[str, Any]) -> str:
    # Without None, since Lua would read null as a value that is true.
    return pydantic_core.to_json({name: value for name, value in call.items() if value is not None})[1:-1].decode()


def parse_head(state: bytes, expires_at: bytes | int) -> Any:
    """A Head, which also says how much is archived. Only a read adds its `rewinds`."""
    head = from_json(state)
    head["expires_at"] = int(expires_at)
    return head


def format_record(record: Record) -> bytes:
    return b"%d %b %b\n%b" % (record.stored_at, record.id.encode(), record.effects, record.body)


def parse_record(version: int, stored: bytes) -> Record:
    opening, _, body = stored.partition(b"\n")
    stored_at, entry_id, effects = opening.split(b" ", 2)
    return Record(version, int(stored_at), entry_id.decode(), effects, body)


def parse_records(first_version: int, stored: list[bytes]) -> list[Record]:
    return [parse_record(version, record) for version, record in enumerate(stored, first_version)]


def as_dict(flat: list[bytes]) -> dict[str, bytes]:
    return {flat[index].decode(): flat[index + 1] for index in range(0, len(flat), 2)}
