"""Puts each write in the archive before it is acknowledged."""

import asyncio
import contextvars
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from ctxwire.errors import StoreUnavailable
from ctxwire.storage.records import WRITE_ID_LENGTH
from ctxwire.storage.redis.client import in_batches
from ctxwire.storage.tiers.archive import Archive
from ctxwire.storage.tiers.archiver import Archiver
from ctxwire.storage.tiers.redis_tier import RedisTier
from ctxwire.storage.tiers.syncer import Synced
from ctxwire.storage.tiers.transfers import Backlog

if TYPE_CHECKING:
    from ctxwire.storage.tiers.continuation import Continuer

# No caller waits for Redis to learn what is archived, so one call can cover several writes.
# This is sooner than any archiver looks for what is left over.
_CONFIRM_AFTER = 0.2
_BYTES_PER_COMMIT = 4 * 2**20
_FEW_WRITES = 20
_PARTS_OF_A_CROWD = 3


class WriteThrough:
    """A write that continues the archive's log takes one statement on PostgreSQL. The archiver takes the rest."""

    def __init__(self, hot: RedisTier, archive: Archive, archiver: Archiver) -> None:
        self._hot = hot
        self._database = archive.database
        self._archiver = archiver
        self._lines: dict[asyncio.AbstractEventLoop, _Line] = {}

    async def archive(self, written: Backlog) -> bool:
        """Whether the archive now has the write. If not, it is left to the archiver."""
        if not (self._database.is_postgres and self._database.is_migrated):
            return False
        if earlier := self._archiver.round_of(written.name):
            # The writes before this one may be in that round, and until it ends this one continues nothing.
            await asyncio.wait([earlier], timeout=self._database.timeout / 2)
            if _has_archived(earlier, written):
                return True
        return await self._line().commit(written)

    async def close(self) -> None:
        if line := self._lines.get(asyncio.get_running_loop()):
            await line.close()

    def _line(self) -> "_Line":
        loop = asyncio.get_running_loop()
        if loop not in self._lines:
            # Imported here, since its driver is an extra.
            from ctxwire.storage.tiers.continuation import Continuer

            line = self._lines[loop] = _Line(self._hot, Continuer(self._database), self._database.timeout / 2)
            line.task.add_done_callback(lambda _: self._lines.pop(loop))
        return self._lines[loop]


def _has_archived(round_: asyncio.Task[Synced], written: Backlog) -> bool:
    if not round_.done() or round_.cancelled():
        return False
    synced = round_.result()
    return written.name not in synced.failures and written.tip.id[:WRITE_ID_LENGTH] in synced.writes


class _Waiting(NamedTuple):
    written: Backlog
    is_committed: asyncio.Future[bool]


class _Line:
    """The writes of one event loop. Those that come while one commit is under way share the next."""

    def __init__(self, hot: RedisTier, continuer: "Continuer", patience: float) -> None:
        self._hot = hot
        self._continuer = continuer
        self._patience = patience
        self._loop = asyncio.get_running_loop()
        self._waiting: list[_Waiting] = []
        self._has_waiting = asyncio.Event()
        self._unconfirmed: dict[str, Backlog] = {}
        self._has_unconfirmed = asyncio.Event()
        # With no context, or it would keep the token of whichever request came first.
        self.task = asyncio.create_task(self._run(), context=contextvars.Context())

    def commit(self, written: Backlog) -> asyncio.Future[bool]:
        is_committed = self._loop.create_future()
        self._waiting.append(_Waiting(written, is_committed))
        self._has_waiting.set()
        return is_committed

    async def close(self) -> None:
        self.task.cancel()
        await asyncio.wait([self.task])
        await self._confirm()

    async def _run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_confirming())
                while True:
                    await self._has_waiting.wait()
                    await self._commit_next()
        finally:
            self._give_up()
            await self._continuer.close()

    async def _commit_next(self) -> None:
        batch = self._take_batch()
        committed: set[str] = set()
        try:
            for backlog in await self._continuer.extend([each.written for each in batch], self._patience):
                committed.update(commit.records[-1].id for commit in backlog.commits)
                self._unconfirmed[backlog.name] = backlog
            self._has_unconfirmed.set()
        except StoreUnavailable:
            # The archiver retries, finds out what was committed, and can name the cause.
            self._give_up()
        finally:
            _answer(batch, committed)

    def _give_up(self) -> None:
        _answer(self._waiting, set())
        self._waiting.clear()
        self._has_waiting.clear()

    def _take_batch(self) -> list[_Waiting]:
        # Of a crowd, only a part. The server then commits the rest while this process goes on with that part's tasks.
        most = min(len(self._waiting), max(_FEW_WRITES, len(self._waiting) // _PARTS_OF_A_CROWD))
        size = 0
        count = 0
        while count < most and size < _BYTES_PER_COMMIT:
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


def _answer(batch: list[_Waiting], committed: set[str]) -> None:
    """`committed` has the id of each such write's last entry."""
    for written, is_committed in batch:
        if not is_committed.done():
            is_committed.set_result(written.head["last_id"] in committed)
