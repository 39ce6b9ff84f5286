"""Gathers the writes that wait for PostgreSQL into shared commits, and tells Redis of them afterwards."""

import asyncio
import contextvars
from contextlib import suppress
from typing import NamedTuple

from ctxwire.errors import StoreUnavailable
from ctxwire.storage.redis.client import in_batches
from ctxwire.storage.tiers.continuation import Continuer
from ctxwire.storage.tiers.redis_tier import RedisTier
from ctxwire.storage.tiers.transfers import Backlog

# No caller waits for Redis to learn what is archived, so one call can cover several writes.
# This is sooner than any archiver looks for what is left over.
_CONFIRM_AFTER_SECONDS = 0.2
# More would keep small writes waiting behind large ones.
_BYTES_PER_COMMIT = 4 * 2**20
# Up to so many writes go in one commit.
_FEW_WRITES = 20
# More are committed in parts. The server then works on one part while this process goes on with the last one's tasks.
_PARTS_OF_A_CROWD = 3


class _Waiting(NamedTuple):
    written: Backlog
    is_committed: asyncio.Future[bool]


class CommitQueue:
    """The writes of one event loop. Those that come while one commit is under way share the next."""

    def __init__(self, redis: RedisTier, continuer: Continuer, patience: float) -> None:
        self._redis = redis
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
        """Returns a future that says whether the write was committed."""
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
            await asyncio.sleep(_CONFIRM_AFTER_SECONDS)
            await self._confirm()

    async def _confirm(self) -> None:
        self._has_unconfirmed.clear()
        taken = self._unconfirmed.copy()
        await in_batches(map(self._confirm_one, taken.values()))

    async def _confirm_one(self, backlog: Backlog) -> None:
        # Unconfirmed, it stays marked as unarchived, and an archiver finds that there is nothing to add.
        with suppress(StoreUnavailable):
            await self._redis.confirm(backlog, backlog.head)
        if self._unconfirmed.get(backlog.name) is backlog:
            del self._unconfirmed[backlog.name]


def _answer(batch: list[_Waiting], committed: set[str]) -> None:
    """Tells each writer whether the id of its last entry is among the `committed`."""
    for written, is_committed in batch:
        if not is_committed.done():
            is_committed.set_result(written.head["last_id"] in committed)
