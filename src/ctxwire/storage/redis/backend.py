"""The Redis backend: one script call for each operation."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from itertools import compress
from typing import Any, NamedTuple

import pydantic_core

from ctxwire.errors import ConversationDamaged, InvalidConfig
from ctxwire.storage.backend import (
    Erasure,
    Found,
    Glance,
    LeaseAction,
    Page,
    Read,
    Receipt,
    Scope,
    Timing,
    TurnParked,
    Write,
    closed,
)
from ctxwire.storage.indexes import IndexName, IndexWrite
from ctxwire.storage.names import parse_address
from ctxwire.storage.prompts import by_id, validate_prompt
from ctxwire.storage.records import Head, tip_of
from ctxwire.storage.redis.calls import parse_page, parse_receipt, read_call, write_call
from ctxwire.storage.redis.client import RedisClient, Script, in_batches
from ctxwire.storage.redis.directory import Directory, names_in
from ctxwire.storage.redis.encoding import RedisHead, is_from_redis, parse_head, parse_record, parse_records
from ctxwire.storage.redis.indexes import RedisIndexes
from ctxwire.storage.redis.keys import bucket_of, key_in, split_key
from ctxwire.storage.redis.live import RedisLive
from ctxwire.storage.redis.prompts import RedisPrompts
from ctxwire.storage.redis.queue import Stream
from ctxwire.storage.redis.runner import Detour, PromptScript, ScriptRunner, Ticket, json_members, needs_archive

_WRITE = Script("write")
_READ = Script("read", ["prelude", "page_prelude"])
_LEASE = Script("lease", ["prelude", "page_prelude"])
_SWAP = Script("swap")
_CHANGED = Script("changed", preludes=())
_DROP = PromptScript("drop")
# Nobody reads the key that `secure` writes, so it need only not pile up.
_NUDGE_MILLISECONDS = 1000
# This bounds one script, during which Redis serves nobody else.
_HEADS_PER_CALL = 1000


class Peeked(NamedTuple):
    address: str
    head: RedisHead


class RedisBackend:
    """Keeps conversations in Redis. With `tiered`, a call raises Detour where the archive may know better."""

    def __init__(self, client: RedisClient, timing: Timing, *, tiered: bool = False) -> None:
        self.client = client
        self._timing = timing
        self._tiered = tiered
        # An archive is a second copy already, so then a write waits for replicas only on request.
        self._replicated = not tiered or client.replicas is not None
        self.directory = Directory(client, replicated=self._replicated)
        self.stream = Stream(client, self.directory)
        self._scripts = ScriptRunner(client, self.directory, timing, tiered=tiered)
        self.prompts = RedisPrompts(self._scripts)
        self.live = RedisLive(client)
        self._indexes = RedisIndexes(client, self._scripts, timing)

    async def write(self, name: str, write: Write) -> Receipt:
        ticket = None
        while True:
            try:
                return await self.attempt_write(name, write, ticket)
            except Detour as detour:
                ticket = detour.ticket

    async def attempt_write(self, name: str, write: Write, ticket: Ticket | None) -> Receipt:
        """Writes, or raises Detour."""
        call = write_call(write)
        if ticket:
            call += "," + json_members({"address": write.address, **await self.redeem(name, ticket)})
        values = pydantic_core.to_json(write.effects), *write.entries, *write.artifacts.values()
        return parse_receipt(write, await self._scripts.run(_WRITE, name, call, values, replicated=self._replicated))

    async def redeem(self, name: str, ticket: Ticket) -> dict[str, Any]:
        """Enrols a conversation. Returns the arguments with which a script may then make it."""
        erased_at = max(ticket.erased_at, await self.directory.enrol(name))
        return {"ticket": ticket.text, "erased_at": str(erased_at) if erased_at else None}

    async def read(self, name: str, read: Read) -> Page | None:
        return self._page_in(read, await self._scripts.run(_READ, name, read_call(read)))

    def _page_in(self, read: Read, reply: list[Any]) -> Page | None:
        if reply[0] == b"none":
            return None
        page = parse_page(read, reply)
        if not self._tiered and is_from_redis(page.head) and page.head["base"]:
            raise needs_archive()
        return page

    async def wait_until_durable(self, name: str, head: Head) -> bool:
        if not self._replicated:
            return True
        # WAIT covers only what came before its own connection's last write, so this makes one.
        bucket = bucket_of(name)
        await self.client.command(bucket, "SET", key_in(bucket, "nudge"), 1, "PX", _NUDGE_MILLISECONDS, replicated=True)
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
        with_heads = await self.peek(names)
        return sum(await in_batches(is_lost(name) for name in names if name not in with_heads))

    async def lease(
        self, name: str, action: LeaseAction, turn_id: str, duration: int, ticket: Ticket | None = None
    ) -> bool:
        call = _lease_call(action, turn_id, duration, ticket)
        [outcome] = await self._scripts.run(_LEASE, name, call, replicated=self._replicated and action != "check")
        return _is_granted(outcome)

    async def acquire_and_read(
        self, name: str, turn_id: str, duration: int, read: Read, ticket: Ticket | None = None
    ) -> tuple[bool, Page | None]:
        call = f"{_lease_call('acquire', turn_id, duration, ticket)},{read_call(read)}"
        reply = await self._scripts.run(_LEASE, name, call, replicated=self._replicated)
        return (True, self._page_in(read, reply)) if _is_granted(reply[0]) else (False, None)

    async def add_prompt(self, name: str, incarnation: str, values: Mapping[str, bytes], most: int) -> None:
        await self.prompts.add(name, incarnation, validate_prompt(values, most), most)

    async def find_prompts(self, name: str, ids: Sequence[str] | None) -> dict[str, bytes]:
        found, _ = await self.prompts.find(name, ids)
        return by_id(found)

    async def read_index(self, index: IndexName, ids: Sequence[str]) -> dict[str, bytes]:
        return await self._indexes.read(index, ids)

    async def write_index(self, index: IndexName, write: IndexWrite) -> bool:
        return await self._indexes.write(index, write)

    async def swap(self, key: str, expected: bytes | None, value: bytes | None, duration: int) -> bytes | None:
        bucket = bucket_of(key)
        arguments = self._scripts.encode({"duration": duration}), expected or b"", value or b""
        return await self.client.run(_SWAP, bucket, [key_in(bucket, key)], arguments) or None

    async def forget(self, key: str) -> None:
        bucket = bucket_of(key)
        await self.client.command(bucket, "DEL", key_in(bucket, key), replicated=self._replicated)

    async def scan(self, scope: Scope) -> AsyncIterator[Found]:
        names = await self.directory.names(scope.user_key) if scope.user_key else await self.all_names()
        now = self._timing.now()
        peeked = await self.peek(names)
        for name, (address, head) in peeked.items():
            if head["expires_at"] > now and scope.tenant_id in (None, parse_address(address).tenant_id):
                yield Found(name, address, head)

    async def newest(
        self, scope: Scope, since: int, before: tuple[int, str] | None, limit: int, field: str | None = None
    ) -> list[Found]:
        changed = [found async for found in self.scan(scope) if found.head["updated_at"] >= since]
        wanted = [found for found in changed if not found.is_child and (before is None or found.place < before)]
        if field:
            values = await in_batches(self._ask_part("HGET", found.name, "fields", field) for found in wanted)
            wanted = list(compress(wanted, values))
        return heapq.nlargest(limit, wanted, key=lambda found: found.place)

    async def glances(self, found: Sequence[Found], fields: Sequence[str], entries: int) -> list[Glance]:
        async def glance(name: str) -> Glance:
            values, records, rewinds = await asyncio.gather(
                self._ask_part("HMGET", name, "fields", *fields),
                self._ask_part("LRANGE", name, "log", 0, entries - 1),
                self._ask_part("HGET", name, "head", "rewinds"),
            )
            setters = {field: parse_record(0, value) for field, value in zip(fields, values, strict=True) if value}
            return Glance(setters, parse_records(1, records), (rewinds or b"").decode())

        return await in_batches(glance(each.name) for each in found)

    def _ask_part(self, command: str, name: str, part: str, *arguments: str | int) -> Awaitable[Any]:
        bucket = bucket_of(name)
        return self.client.command(bucket, command, key_in(bucket, f"{name}:{part}"), *arguments)

    async def changed_since(self, scope: Scope, since: int) -> list[Found]:
        assert scope.user_key
        names = await self.directory.names(scope.user_key)
        if since > 0 and not self.client.is_cluster:
            batches = [names[start : start + _HEADS_PER_CALL] for start in range(0, len(names), _HEADS_PER_CALL)]
            names = [name for batch in batches for name in await self._changed_among(batch, since)]
        now = self._timing.now()
        found = [Found(name, *peeked) for name, peeked in (await self.peek(names)).items()]
        return [each for each in found if each.head["updated_at"] >= since and each.head["expires_at"] > now]

    async def _changed_among(self, names: Sequence[str], since: int) -> list[str]:
        heads = [key_in(bucket_of(name), f"{name}:head") for name in names]
        return [names[position - 1] for position in await self.client.run(_CHANGED, 0, heads, [since])]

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
        await self._indexes.erase(erasure.user_key, replicated=self._replicated)
        await self.stream.erase(erasure.address_start)
        # Last, so that an erasure which fails finds them again.
        await self.directory.remove(erasure.user_key, members)

    async def close(self) -> None:
        await self.directory.close()
        await self.client.close()

    async def all_names(self) -> list[str]:
        """Returns the name of every conversation, for which it walks the whole keyspace."""
        return sorted(split_key(key)[0] for key in await self.client.scan(key_in("*", "*:*:head")))

    async def peek(self, names: Sequence[str]) -> dict[str, Peeked]:
        """Returns those that Redis has, expired or not. It changes nothing."""
        replies = await in_batches(
            self._ask_part("HMGET", name, "head", "address", "state", "expires_at") for name in names
        )
        return {
            name: Peeked(address.decode(), parse_head(state, expires_at))
            for name, (address, state, expires_at) in zip(names, replies, strict=True)
            if state
        }

    async def drop(
        self,
        name: str,
        *,
        ends_turn: bool = False,
        last_id: str | None = None,
        last_prompt: str | None = None,
        incarnations: Iterable[str] | None = None,
    ) -> str:
        """Removes a conversation from Redis, and answers "dropped" or "none".

        It answers "changed", and removes nothing, if the conversation is of none of `incarnations`, or if `last_id`
        is given and its log does not end with that or its unarchived prompts do not end with `last_prompt`.
        """
        call = {
            "name": name,
            "ends_turn": ends_turn,
            "last_id": last_id,
            "last_prompt": last_prompt,
            "incarnations": None if incarnations is None else dict.fromkeys(incarnations, True),
        }
        [outcome] = await self._scripts.run(_DROP, name, call, replicated=self._replicated and ends_turn)
        if outcome == b"archived":
            raise InvalidConfig("This conversation is also in an archive. Name the archive too, to erase it from both.")
        return str(outcome.decode())

    async def _void_ticket(self, name: str) -> None:
        await self._ask_part("DEL", name, "ticket")


def _lease_call(action: LeaseAction, turn_id: str, duration: int, ticket: Ticket | None) -> str:
    return json_members({"action": action, "turn_id": turn_id, "duration": duration, "ticket": ticket and ticket.text})


def _is_granted(outcome: bytes) -> bool:
    if outcome == b"parked":
        raise TurnParked
    if outcome == b"closed":
        raise closed()
    return outcome != b"refused"
