"""The backend that joins Redis and the archive. Redis answers alone unless it lacks something."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from ctxwire.errors import StoreUnavailable
from ctxwire.storage.backend import Erasure, Found, LeaseAction, Page, Read, Receipt, Scope, Write
from ctxwire.storage.prompts import Kept, Recording, by_id
from ctxwire.storage.records import Head, tip_of
from ctxwire.storage.redis.backend import Detour, Ticket
from ctxwire.storage.redis.client import in_batches
from ctxwire.storage.sql.prompts import find_prompts
from ctxwire.storage.tiers.archive import Archive
from ctxwire.storage.tiers.archiver import Archiver
from ctxwire.storage.tiers.courier import Courier
from ctxwire.storage.tiers.redis_tier import RedisTier, base_of
from ctxwire.storage.tiers.retention import Rule, reopen_reviews, sweep
from ctxwire.storage.tiers.syncer import Syncer
from ctxwire.storage.tiers.write_through import WriteThrough

T = TypeVar("T")

_SWEEP_EVERY = 600
# One statement over the whole archive.
_REVIEW_SECONDS = 600


class TieredBackend:
    def __init__(self, hot: RedisTier, archive: Archive, *, write_through: bool, archiver: bool) -> None:
        self.hot = hot
        self.archive = archive
        self._syncer = Syncer(hot, archive)
        self._courier = Courier(archive, self._syncer)
        self.archiver = Archiver(hot, self._syncer, self._courier, in_background=archiver)
        # Every archiver sweeps, since only some may have the rule.
        self.archiver.every(_SWEEP_EVERY, self.sweep)
        self.rule: Rule | None = None
        self._write_through = WriteThrough(hot, archive, self.archiver) if write_through else None
        self.swap, self.forget = hot.swap, hot.forget

    async def write(self, name: str, write: Write) -> Receipt:
        if self._write_through:
            return await self._write_and_archive(name, write, self._write_through)
        try:
            receipt, _ = await self._with_detours(name, partial(self.hot.attempt_write, name, write))
            return receipt
        finally:
            # Also after a failure, since the write may have been made.
            self.archiver.soon(name)

    async def read(self, name: str, read: Read) -> Page | None:
        async def attempt(ticket: Ticket | None) -> Page | None:
            # A ticket here means that the archive has nothing either.
            return None if ticket else await self._read_tiers(name, read)

        return await self._with_detours(name, attempt)

    async def secure(self, name: str, head: Head) -> bool:
        if self._write_through and dict(head).get("archived") != head["version"]:
            await self._in_time(self.archiver.now(name))
            archived = await self.archive.read(name, Read(known=tip_of(head)))
            return archived is not None and archived.holds_known
        return await self.hot.secure(name, head)

    async def erased_at(self, name: str) -> int:
        # Not the archive's, which may be down. A conversation that Redis has knows what the archive said.
        in_redis = [dict(found.head).get("erased_at") for found in await self.hot.peek([name])]
        return int(str(in_redis[0] or 0)) if in_redis else await self.archive.erased_at(name)

    async def count_lost(self, scope: Scope) -> int:
        return await self.hot.count_lost(scope)

    async def lease(self, name: str, action: LeaseAction, turn_id: str, duration: int) -> bool:
        return await self._with_detours(name, lambda ticket: self.hot.lease(name, action, turn_id, duration, ticket))

    async def keep(self, name: str, incarnation: str, values: Mapping[str, bytes], most: int) -> None:
        # No detour: if Redis has rolled back, the prompt goes when the check drops the conversation.
        recording = Recording.checked(name, incarnation, values, most)
        if (place := await self.hot.add_prompt(recording)) is not None:
            self._courier.send(recording, place)

    async def kept(self, name: str, ids: Sequence[str] | None) -> dict[str, bytes]:
        async def attempt(_: Ticket | None) -> tuple[list[Kept], int]:
            try:
                return await self.hot.find_prompts(name, ids)
            except Detour as detour:
                # Looking at its prompts does not bring a conversation back into Redis.
                if detour.ticket:
                    return [], 0
                raise

        found, most = await self._with_detours(name, attempt)
        missing = None if ids is None else list(set(ids) - {kept.id for kept in found})
        if missing == [] or (ids is None and 0 < most <= len(found)):
            return by_id(found)
        await self._courier.flush(name)
        found += await self.archive.transact(lambda rows: find_prompts(rows, name, missing))
        values = by_id(sorted(found, key=lambda kept: kept.place))
        # The archive may still have records that those in Redis alone have displaced.
        return dict(list(values.items())[-most:]) if ids is None else values

    async def scan(self, scope: Scope) -> AsyncIterator[Found]:
        await self.archiver.flush_logs(needs=scope.covers)
        async for found in self.archive.scan(scope):
            yield found

    async def newest(self, scope: Scope, since: int, before: tuple[int, str] | None, limit: int) -> list[Found]:
        # Else whoever asks what changed since their last look would miss what was archived late.
        if before is None:
            await self.archiver.flush_for_listing(scope)
        return await self.archive.newest(scope, since, before, limit)

    async def erase(self, erasure: Erasure) -> list[str]:
        async with self.hot.erasing(erasure) as names:
            in_redis = {found.name: found.head["incarnation"] for found in await self.hot.peek(names)}
            # The archive first: from then on no archiver accepts these incarnations, and no restore finds them.
            archived = await self.archive.erase(erasure, in_redis.values())
            await in_batches(
                self.hot.drop(each, ends_turn=True, incarnations=filter(None, (in_redis.get(each), archived.get(each))))
                for each in {*names, *archived}
            )
        await self.archive.database.wipe_deleted()
        return list(in_redis | archived)

    async def sweep(self, *, review: bool = False) -> int:
        if review:
            await self.archive.transact(reopen_reviews, _REVIEW_SECONDS)
        return await sweep(self.hot, self.archive, self.rule)

    async def adopt(self) -> None:
        """Archives what was stored before there was an archive, and checks what may have rolled back."""
        (await self._syncer.sync(await self.hot.all_names())).check()

    async def close(self) -> None:
        if self._write_through:
            await self._write_through.close()
        await self.archiver.close()
        await self._courier.close()
        await asyncio.gather(self.hot.close(), self.archive.close())

    async def _write_and_archive(self, name: str, write: Write, write_through: WriteThrough) -> Receipt:
        started = asyncio.get_running_loop().time()
        while True:
            receipt, written = await self._with_detours(name, partial(self.hot.write_for_archive, name, write))
            if written and await write_through.archive(written):
                return receipt
            if archived := await self._in_time(self._through_archiver(name, write, receipt), started):
                return archived

    async def _through_archiver(self, name: str, write: Write, receipt: Receipt) -> Receipt | None:
        """Where the archive has the write afterwards. None if Redis lost it first."""
        if receipt.write_id in (await self.archiver.now(name)).writes:
            return receipt
        # Someone else may have archived it.
        return await self.archive.receipt(name, write, receipt)

    async def _read_tiers(self, name: str, read: Read) -> Page | None:
        try:
            page = await self.hot.read(name, read)
        except Detour as detour:
            # A job that only looks does not bring the conversation back into Redis.
            if detour.ticket and not read.renew:
                return await self.archive.read(name, read)
            raise
        if page is None or not (base := base_of(page.head)).version:
            return page

        wanted = read.versions(page.head["version"])
        trimmed = range(wanted.start, min(wanted.stop, base.version + 1))
        older = Read(
            after=trimmed.start - 1,
            before=trimmed.stop,
            limit=len(trimmed),
            artifacts=[artifact_id for artifact_id in read.artifacts if artifact_id not in page.artifacts],
            known=read.known if read.known and read.known.version < base.version else base,
        )
        if not older.limit and not older.artifacts and older.known == base:
            return page
        rest = await self.archive.read(name, older)
        if rest is None or rest.head["version"] < base.version or (older.known == base and not rest.holds_known):
            # Erased just now, or the archive has lost it. A check against the archive settles which.
            await self.hot.distrust(name, page.head)
            raise Detour(None)
        return page._replace(
            holds_known=page.holds_known if older.known == base else rest.holds_known,
            entries=rest.entries + page.entries,
            artifacts=rest.artifacts | page.artifacts,
        )

    async def _with_detours(self, name: str, attempt: Callable[[Ticket | None], Awaitable[T]]) -> T:
        """`attempt` is given a ticket once the archive has said that there is no such conversation."""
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
                tail, erased_at = await self.archive.tail(name)
                ticket = ticket._replace(erased_at=erased_at)
                if tail:
                    await self.hot.restore(name, tail, ticket)
                    ticket = None
            try:
                return await attempt(ticket)
            except Detour as detour:
                ticket = detour.ticket

    async def _in_time(self, work: Awaitable[T], started: float | None = None) -> T:
        """For work that takes several calls. A little longer than one call, so that its error can name the server."""
        seconds = self.archive.database.timeout * 1.2
        try:
            async with asyncio.timeout_at((started or asyncio.get_running_loop().time()) + seconds):
                return await work
        except TimeoutError as error:
            raise StoreUnavailable(
                f"{self.archive.database.title}, or else Redis, did not answer within {seconds:g} seconds."
            ) from error
