"""Puts each write in the archive before it is acknowledged."""

import asyncio
import contextvars
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from ctxwire.errors import StoreUnavailable
from ctxwire.storage.redis.client import in_batches
from ctxwire.storage.tiers.archive import Archive
from ctxwire.storage.tiers.archiver import Archiver
from ctxwire.storage.tiers.hot import Hot
from ctxwire.storage.tiers.parcels import Backlog

if TYPE_CHECKING:
    from ctxwire.storage.tiers.continuation import Continuer

# No caller waits for Redis to learn what is archived, so one call can cover several writes.
# This is sooner than any archiver looks for what is left over.
_CONFIRM_AFTER = 0.1
_BYTES_PER_COMMIT = 4 * 2**20


class WriteThrough:
    """A write that continues the archive's log takes one statement on PostgreSQL. The archiver takes the rest."""

    def __init__(self, hot: Hot, archive: Archive, archiver: Archiver) -> None:
        self._hot = hot
        self._database = archive.database
        self._archiver = archiver
        self._lines: dict[asyncio.AbstractEventLoop, _Line] = {}

    async def archive(self, name: str, write_id: str, written: Backlog | None) -> bool:
        """Whether the archive now has the write where Redis has it. `written` is None for a repeat."""
        if written and self._database.is_postgres and self._database.is_migrated:
            # The writes before this one may be in that round, and until it ends this one continues nothing.
            synced = await self._archiver.await_round(name)
            if synced and write_id in synced.writes:
                return True
            if await self._line().commit(written):
                await self._hot.check_after_commit(written)
                return True
        synced = await self._archiver.now(name)
        return write_id in synced.writes

    async def close(self) -> None:
        if line := self._lines.get(asyncio.get_running_loop()):
            await line.close(self._database.timeout)

    def _line(self) -> "_Line":
        loop = asyncio.get_running_loop()
        if loop not in self._lines:
            # Imported here, since its driver is an extra.
            from ctxwire.storage.tiers.continuation import Continuer

            line = self._lines[loop] = _Line(self._hot, Continuer(self._database))
            line.task.add_done_callback(lambda _: self._lines.pop(loop))
        return self._lines[loop]


class _Waiting(NamedTuple):
    written: Backlog
    is_archived: asyncio.Future[bool]


class _Line:
    """The writes of one event loop. Those that come while one commit is under way share the next."""

    def __init__(self, hot: Hot, continuer: "Continuer") -> None:
        self._hot = hot
        self._continuer = continuer
        self._waiting: list[_Waiting] = []
        self._has_waiting = asyncio.Event()
        self._unconfirmed: dict[str, Backlog] = {}
        self._has_unconfirmed = asyncio.Event()
        # With no context, or it would keep the token of whichever request came first.
        self.task = asyncio.create_task(self._run(), context=contextvars.Context())

    def commit(self, written: Backlog) -> asyncio.Future[bool]:
        is_archived = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(written, is_archived))
        self._has_waiting.set()
        return is_archived

    async def close(self, patience: float) -> None:
        self.task.cancel()
        await asyncio.wait([self.task], timeout=patience)
        await self._confirm()

    async def _run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_confirming())
                while True:
                    await self._has_waiting.wait()
                    await self._commit_next()
        finally:
            _answer(self._waiting, set())
            await self._continuer.close()

    async def _commit_next(self) -> None:
        batch = self._take_batch()
        archived: set[str] = set()
        try:
            for backlog in await self._continuer.extend([each.written for each in batch]):
                archived.update(commit.tip.id for commit in backlog.commits)
                self._unconfirmed[backlog.name] = backlog
                self._has_unconfirmed.set()
        finally:
            _answer(batch, archived)

    def _take_batch(self) -> list[_Waiting]:
        size = 0
        count = 0
        while count < len(self._waiting) and size < _BYTES_PER_COMMIT:
            size += self._waiting[count].written.commits[0].effects["size"]
            count += 1
        batch = self._waiting[:count]
        del self._waiting[:count]
        if not self._waiting:
            self._has_waiting.clear()
        return batch

    async def _keep_confirming(self) -> None:
        while True:
            await self._has_unconfirmed.wait()
            await asyncio.sleep(_CONFIRM_AFTER)
            await self._confirm()

    async def _confirm(self) -> None:
        self._has_unconfirmed.clear()
        taken = self._unconfirmed.copy()
        await in_batches(map(self._confirm_one, taken.values()))

    async def _confirm_one(self, backlog: Backlog) -> None:
        # Unconfirmed, it stays marked as unarchived, and an archiver finds that there is nothing to add.
        with suppress(StoreUnavailable):
            await self._hot.confirm(backlog, backlog.head)
        if self._unconfirmed.get(backlog.name) is backlog:
            del self._unconfirmed[backlog.name]


def _answer(batch: list[_Waiting], archived: set[str]) -> None:
    for written, is_archived in batch:
        if not is_archived.done():
            is_archived.set_result(written.tip.id in archived)
