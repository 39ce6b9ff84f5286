"""The backend that joins Redis and the archive. Redis answers alone unless it lacks something."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from ctxwire.errors import StoreUnavailable
from ctxwire.storage.backend import Erasure, Found, LeaseAction, Page, Read, Receipt, Scope, Write
from ctxwire.storage.prompts import PromptValue, RecordedPrompt, by_id, validate_prompt
from ctxwire.storage.records import Head, tip_of
from ctxwire.storage.redis.client import in_batches
from ctxwire.storage.redis.encoding import base_of, is_from_redis
from ctxwire.storage.redis.runner import Detour, Ticket
from ctxwire.storage.tiers.archive import Archive
from ctxwire.storage.tiers.archiver import Archiver
from ctxwire.storage.tiers.redis_tier import RedisTier
from ctxwire.storage.tiers.restores import Restores
from ctxwire.storage.tiers.retention import Rule, reopen_reviews, sweep
from ctxwire.storage.tiers.syncer import Syncer
from ctxwire.storage.tiers.write_through import WriteThrough

T = TypeVar("T")

# Retention is counted in days, so ten minutes late is soon enough.
_SWEEP_EVERY_SECONDS = 600
# A review is one statement over the whole archive.
_REVIEW_SECONDS = 600
# Work of several calls gets a little longer than one call, so that the call's error, which names its server, is first.
_TIMEOUT_FACTOR = 1.2


class TieredBackend:
    def __init__(self, redis: RedisTier, archive: Archive, *, write_through: bool, archiver: bool) -> None:
        self.redis = redis
        self.archive = archive
        self._syncer = Syncer(redis, archive)
        self._restores = Restores(redis, archive)
        self.archiver = Archiver(redis, self._syncer, in_background=archiver)
        # Every archiver sweeps, since only some may have the rule.
        self.archiver.every(_SWEEP_EVERY_SECONDS, self.sweep)
        self.retention_rule: Rule | None = None
        self._write_through = WriteThrough(redis, archive, self.archiver) if write_through else None
        self.live = redis.live
        self.glances = archive.glances
        self.swap = redis.swap
        self.forget = redis.forget
        self.read_index = redis.read_index
        self.write_index = redis.write_index

    async def write(self, name: str, write: Write) -> Receipt:
        if self._write_through:
            return await self._write_and_archive(name, write, self._write_through)
        try:
            return await self._with_detours(name, partial(self.redis.attempt_write, name, write))
        finally:
            # Also after a failure, since the write may have been made.
            self.archiver.note_write(name)

    async def read(self, name: str, read: Read) -> Page | None:
        async def attempt(ticket: Ticket | None) -> Page | None:
            # A ticket here means that the archive has nothing either.
            return None if ticket else await self._read_tiers(name, read)

        return await self._with_detours(name, attempt)

    async def wait_until_durable(self, name: str, head: Head) -> bool:
        is_archived = is_from_redis(head) and head["archived"] == head["version"]
        if self._write_through and not is_archived:
            await self._in_time(self.archiver.now(name))
            archived = await self.archive.read(name, Read(known=tip_of(head)))
            return archived is not None and archived.holds_known
        return await self.redis.wait_until_durable(name, head)

    async def erased_at(self, name: str) -> int:
        # Not the archive's, which may be down. A conversation that Redis has knows what the archive said.
        in_redis = await self.redis.peek([name])
        if name in in_redis:
            return int(in_redis[name].head.get("erased_at", 0))
        return await self.archive.erased_at(name)

    async def count_lost(self, scope: Scope) -> int:
        return await self.redis.count_lost(scope)

    async def lease(self, name: str, action: LeaseAction, turn_id: str, duration: int) -> bool:
        return await self._with_detours(name, lambda ticket: self.redis.lease(name, action, turn_id, duration, ticket))

    async def acquire_and_read(self, name: str, turn_id: str, duration: int, read: Read) -> tuple[bool, Page | None]:
        async def attempt(ticket: Ticket | None) -> tuple[bool, Page | None]:
            is_held, page = await self.redis.acquire_and_read(name, turn_id, duration, read, ticket)
            return is_held, await self._completed(name, read, page)

        return await self._with_detours(name, attempt)

    async def add_prompt(self, name: str, incarnation: str, values: Mapping[str, bytes], most: int) -> None:
        ordered = validate_prompt(values, most)
        self.archiver.start()
        try:
            # No detour: if Redis has rolled back, the prompt is merged with the rest.
            added = await self.redis.prompts.add(name, incarnation, ordered, most)
        finally:
            # Also after a failure, since the prompt may have been stored.
            self.archiver.note_prompt(name)
        if added.outcome == "none":
            # The prompt was made from the archive, by a job that does not bring conversations back into Redis.
            await self.archive.add_prompt(name, incarnation, RecordedPrompt(ordered, added.place), most)

    async def find_prompts(self, name: str, ids: Sequence[str] | None) -> dict[str, bytes]:
        async def attempt(_: Ticket | None) -> tuple[list[PromptValue], int]:
            try:
                return await self.redis.prompts.find(name, ids)
            except Detour as detour:
                # Looking at its prompts does not bring a conversation back into Redis.
                if detour.ticket:
                    return [], 0
                raise

        found, most = await self._with_detours(name, attempt)
        if ids is not None:
            missing = set(ids) - {each.id for each in found}
            if missing:
                found += await self.archive.find_prompts(name, list(missing))
            return by_id(found)
        if most and len(found) >= most:
            return by_id(found)
        found += await self.archive.find_prompts(name, None)
        records = list(by_id(sorted(found, key=lambda each: each.place)).items())
        # The archive may still have records that those in Redis alone have displaced.
        return dict(records[-most:] if most else records)

    async def scan(self, scope: Scope) -> AsyncIterator[Found]:
        await self.archiver.flush_logs(needs=scope.covers)
        async for found in self.archive.scan(scope):
            yield found

    async def newest(
        self, scope: Scope, since: int, before: tuple[int, str] | None, limit: int, field: str | None = None
    ) -> list[Found]:
        # Else whoever asks what changed since their last look would miss what was archived late.
        if before is None:
            await self.archiver.flush_for_listing(scope)
        return await self.archive.newest(scope, since, before, limit, field)

    async def changed_since(self, scope: Scope, since: int) -> list[Found]:
        # Redis is asked first: what leaves it meanwhile is in the archive by then.
        in_redis = await self.redis.changed_since(scope, since)
        archived = await self.archive.changed_since(scope, since)
        return list({found.name: found for found in (*archived, *in_redis)}.values())

    async def erase(self, erasure: Erasure) -> list[str]:
        async with self.redis.erasing(erasure) as names:
            peeked = await self.redis.peek(names)
            in_redis = {name: each.head["incarnation"] for name, each in peeked.items()}
            # The archive first: from then on no archiver accepts these incarnations, and no restore finds them.
            archived = await self.archive.erase(erasure, in_redis.values())

            def drop(name: str) -> Awaitable[str]:
                incarnations = [tier[name] for tier in (in_redis, archived) if name in tier]
                return self.redis.drop(name, ends_turn=True, incarnations=incarnations)

            await in_batches(map(drop, {*names, *archived}))
        await self.archive.database.wipe_deleted()
        return list(in_redis | archived)

    async def sweep(self, *, review: bool = False) -> int:
        """Applies retention, and returns how many it deleted. With `review`, the rule judges all again."""
        if review:
            await self.archive.transact(reopen_reviews, _REVIEW_SECONDS)
        return await sweep(self.redis, self.archive, self.retention_rule)

    async def adopt(self) -> None:
        """Archives what was stored before there was an archive, and checks what may have rolled back."""
        synced = await self._syncer.sync(await self.redis.all_names(), "both")
        synced.raise_if_failed()

    async def close(self) -> None:
        if self._write_through:
            await self._write_through.close()
        await self._restores.close()
        await self.archiver.close()
        await asyncio.gather(self.redis.close(), self.archive.close())

    async def _write_and_archive(self, name: str, write: Write, write_through: WriteThrough) -> Receipt:
        started = asyncio.get_running_loop().time()
        while True:
            receipt, written = await self._with_detours(name, partial(self.redis.write_for_archive, name, write))
            if written and await write_through.archive(written):
                return receipt
            archived = await self._in_time(self._through_archiver(name, write, receipt), started)
            if archived:
                return archived

    async def _through_archiver(self, name: str, write: Write, receipt: Receipt) -> Receipt | None:
        """Returns where the archive has the write afterwards, or None if Redis lost it first."""
        # The round may merge the tiers, after which the head is another.
        receipt = receipt._replace(placed=None)
        synced = await self.archiver.now(name)
        if receipt.write_id in synced.writes:
            return receipt
        # Someone else may have archived it.
        return await self.archive.receipt(name, write, receipt)

    async def _read_tiers(self, name: str, read: Read) -> Page | None:
        try:
            page = await self.redis.read(name, read)
        except Detour as detour:
            # A job that only looks does not bring the conversation back into Redis.
            if detour.ticket and not read.renew:
                return await self.archive.read(name, read)
            raise
        return await self._completed(name, read, page)

    async def _completed(self, name: str, read: Read, page: Page | None) -> Page | None:
        """Adds to a page from Redis what the read wants of the entries that have left Redis."""
        if page is None or not is_from_redis(page.head) or not page.head["base"]:
            return page
        base = base_of(page.head)
        wanted = read.versions(page.head["version"])
        trimmed = range(wanted.start, min(wanted.stop, base.version + 1))
        knows_trimmed = read.known is not None and read.known.version < base.version
        older = Read(
            after=trimmed.start - 1,
            before=trimmed.stop,
            limit=len(trimmed),
            artifacts=[artifact_id for artifact_id in read.artifacts if artifact_id not in page.artifacts],
            known=read.known if knows_trimmed else base,
            picks=[version for version in read.picks if version <= base.version],
        )
        if not (trimmed or older.artifacts or older.picks or knows_trimmed):
            return page
        rest = await self.archive.read(name, older)
        if rest is None or rest.head["version"] < base.version or not (knows_trimmed or rest.holds_known):
            # Erased just now, or the archive has lost it. A check against the archive settles which.
            await self.redis.distrust(name, page.head)
            raise Detour(None)
        return page._replace(
            holds_known=rest.holds_known if knows_trimmed else page.holds_known,
            entries=rest.entries + page.entries,
            artifacts=rest.artifacts | page.artifacts,
            picked=[*rest.picked, *page.picked],
        )

    async def _with_detours(self, name: str, attempt: Callable[[Ticket | None], Awaitable[T]]) -> T:
        """Repeats `attempt` until Redis answers, restoring or checking the conversation whenever Redis asks for that.

        `attempt` is given a ticket once the archive has said that there is no such conversation.
        """
        self.archiver.start()
        try:
            return await attempt(None)
        except Detour as detour:
            return await self._in_time(self._follow(name, detour.ticket, attempt))

    async def _follow(self, name: str, ticket: Ticket | None, attempt: Callable[[Ticket | None], Awaitable[T]]) -> T:
        while True:
            if ticket is None:
                await self.archiver.now(name)
            else:
                ticket = await self._restores.run(name, ticket)
            try:
                return await attempt(ticket)
            except Detour as detour:
                ticket = detour.ticket

    async def _in_time(self, work: Awaitable[T], started: float | None = None) -> T:
        """Puts one deadline on work that takes several calls."""
        seconds = self.archive.database.timeout * _TIMEOUT_FACTOR
        try:
            async with asyncio.timeout_at((started or asyncio.get_running_loop().time()) + seconds):
                return await work
        except TimeoutError as error:
            raise StoreUnavailable(
                f"{self.archive.database.title}, or else Redis, did not answer within {seconds:g} seconds."
            ) from error
