"""Redis as the front of an archive."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ctxwire.errors import StoreUnavailable
from ctxwire.storage.backend import Receipt, Timing, Write
from ctxwire.storage.records import WRITE_ID_LENGTH, Head, Tip, commits_in, tip_of
from ctxwire.storage.redis.backend import RedisBackend, Ticket, as_dict, format_record, parse_head, parse_records
from ctxwire.storage.redis.client import RedisClient, Script, in_batches
from ctxwire.storage.redis.keys import key_in
from ctxwire.storage.redis.lane import Word
from ctxwire.storage.redis.url import Server
from ctxwire.storage.tiers.transfers import TAIL_BYTES, TAIL_ENTRIES, Backlog, Tail

_BACKLOG, _CONFIRM, _DISTRUST, _RESTORE, _BUCKETS = map(
    Script, ("backlog", "confirm", "distrust", "restore", "buckets")
)


class RedisTier(RedisBackend):
    def __init__(self, client: RedisClient, timing: Timing) -> None:
        super().__init__(client, timing, tiered=True)

    async def write_for_archive(self, name: str, write: Write, ticket: Ticket | None) -> tuple[Receipt, Backlog | None]:
        """Also returns the write as the archive needs it, unless it is a repeat."""
        receipt, described = await self.attempt_write(name, write, ticket, describes=True)
        if not described:
            return receipt, None
        state, expires_at, previous_id = described
        head = parse_head(state, expires_at)
        since = Tip(receipt.version - len(write.entries), previous_id.decode())
        commit = write.as_commit(since.version, head["updated_at"])
        return receipt, Backlog(name, write.address, head, None, base_of(head), since, [commit], dict(write.artifacts))

    async def unarchived(self, waited: int | None = None) -> tuple[list[str], StoreUnavailable | None]:
        """Those marked at least `waited` milliseconds ago, or all; and the error of a server that could not say."""

        async def on(server: Server, buckets: list[int]) -> list[str]:
            now, busy = await self._busy(server, buckets)
            until = "+inf" if waited is None else now - waited
            lists = await in_batches(
                self.client.command(bucket, "ZRANGEBYSCORE", key_in(bucket, "unarchived"), 0, until) for bucket in busy
            )
            return [name.decode() for names in lists for name in names]

        answers = await self.client.on_primaries(on)
        failure = next((answer for answer in answers if isinstance(answer, StoreUnavailable)), None)
        return [name for answer in answers if isinstance(answer, list) for name in answer], failure

    async def lag(self) -> tuple[int, int]:
        """How many conversations are not archived, and the milliseconds that the first of them has waited."""

        async def in_bucket(bucket: int, now: int) -> tuple[int, int]:
            key, command = key_in(bucket, "unarchived"), self.client.command
            first = await command(bucket, "ZRANGE", key, 0, 0, "WITHSCORES")
            return await command(bucket, "ZCARD", key), now - int(float(first[1])) if first else 0

        async def on(server: Server, buckets: list[int]) -> list[tuple[int, int]]:
            now, busy = await self._busy(server, buckets)
            return await in_batches(in_bucket(bucket, now) for bucket in busy)

        found = [(0, 0)]
        for answer in await self.client.on_primaries(on):
            if isinstance(answer, StoreUnavailable):
                raise answer
            found += answer
        return sum(count for count, _ in found), max(waited for _, waited in found)

    async def _busy(self, server: Server, buckets: list[int]) -> tuple[int, list[int]]:
        """The server's time, and those of its buckets that may have unarchived conversations."""
        before, _, after = key_in("#", "unarchived").partition("#")
        call = json.dumps({"buckets": buckets, "before": before, "after": after})
        now, busy = await self.client.run_on(server, _BUCKETS, (), [call])
        return now, busy

    async def backlog(self, name: str, entries: int, size: int) -> Backlog | None:
        """Whole writes, until there are that many entries or bytes. None if there is nothing to archive or check."""
        reply = await self.run(_BACKLOG, name, {"name": name, "most_entries": entries, "most_bytes": size})
        if not reply:
            return None
        state, expires_at, address, epoch, first, records, artifacts = reply
        head = parse_head(state, expires_at)
        since = Tip(head["archived"], head["archived_id"])
        commits = list(commits_in(parse_records(first, records)))
        return Backlog(name, address.decode(), head, epoch.decode(), base_of(head), since, commits, as_dict(artifacts))

    async def confirm(self, backlog: Backlog, archived: Head) -> str:
        """Answers "ok", "diverged", or "changed" if Redis no longer holds that backlog."""
        call = {
            "name": backlog.name,
            "incarnation": backlog.head["incarnation"],
            "epoch": backlog.epoch,
            "reached": backlog.tip,
            "latest": tip_of(archived),
            "merges": archived["merges"],
            "tail_entries": TAIL_ENTRIES,
            "tail_bytes": TAIL_BYTES,
        }
        return str((await self.run(_CONFIRM, backlog.name, call))[0].decode())

    async def distrust(self, name: str, seen: Head, *, resend: bool = False, delay: int = 0) -> None:
        call = {"name": name, "incarnation": seen["incarnation"], "resend": resend, "delay": delay}
        await self.run(_DISTRUST, name, call)

    async def in_use(self, names: Sequence[str], now: int) -> dict[str, int]:
        """Those that Redis still holds, and until when at least."""
        heads: dict[str, Any] = {found.name: found.head for found in await self.peek(names)}
        return {
            name: max(head["expires_at"], now + 1)
            for name, head in heads.items()
            if head["expires_at"] > now or head["archived"] < head["version"]
        }

    async def restore(self, name: str, tail: Tail, ticket: Ticket) -> None:
        """Does nothing if someone else came first, or if the ticket is no longer good."""
        keyed = ((key, f"{at.version}:{at.id[:WRITE_ID_LENGTH]}:{digest}") for key, (at, digest) in tail.keyed.items())
        parts: list[list[Word]] = [
            list(map(format_record, tail.records)),
            _flat(keyed),
            _flat((at.version, at.id[:WRITE_ID_LENGTH]) for at in tail.recent),
            _flat((field, format_record(record)) for field, record in tail.fields.items()),
            _flat(tail.artifacts.items()),
        ]
        stored: dict[str, Any] = dict(tail.head)
        head = {part: stored[part] for part in Head.__annotations__ if stored[part] is not None}
        head |= {"base": tail.base.version, "base_id": tail.base.id, "base_size": tail.base_size}
        call = {"address": tail.address, "head": head, "counts": list(map(len, parts))}
        call |= await self.redeem(name, ticket)
        await self.run(_RESTORE, name, call, [word for part in parts for word in part])


def base_of(head: Mapping[str, Any]) -> Tip:
    """Of a head from Redis: the last entry that is in the archive alone."""
    return Tip(head["base"], head["base_id"])


def _flat(pairs: Iterable[tuple[Word, Word]]) -> list[Word]:
    return [word for pair in pairs for word in pair]
