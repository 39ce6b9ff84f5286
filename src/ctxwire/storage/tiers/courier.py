"""Takes recorded prompts to the archive, behind the requests. Unlike the log, they may be lost on the way."""

import asyncio
import contextvars
import logging
import threading
from functools import partial

from ctxwire.errors import StoreUnavailable
from ctxwire.storage.prompts import Placed, Recording
from ctxwire.storage.sql.prompts import add_prompts
from ctxwire.storage.sql.rows import Rows
from ctxwire.storage.tiers.archive import Archive
from ctxwire.storage.tiers.syncer import Syncer

logger = logging.getLogger("ctxwire")

# Seconds. Long enough that a new conversation is usually in the archive before its first prompt.
_EVERY = 1
_MOST_WAITING = 10_000
_MOST_BYTES = 64 * 2**20
_PER_TRANSACTION = 100


class Courier:
    def __init__(self, archive: Archive, syncer: Syncer) -> None:
        self._archive = archive
        self._syncer = syncer
        self._waiting: dict[tuple[str, str, str], Placed] = {}
        self._size = 0
        self._overflows = False
        # Event loops in several threads may share a store.
        self._lock = threading.Lock()
        self._tasks: dict[asyncio.AbstractEventLoop, asyncio.Task[None]] = {}

    def send(self, recording: Recording, place: int) -> None:
        with self._lock:
            if len(self._waiting) >= _MOST_WAITING or self._size + recording.size > _MOST_BYTES:
                if not self._overflows:
                    logger.warning("Too many recorded prompts wait for the archive. Further ones stay in Redis alone.")
                self._overflows = True
            elif _key(recording) not in self._waiting:
                self._waiting[_key(recording)] = recording, place
                self._size += recording.size
        if (loop := asyncio.get_running_loop()) not in self._tasks:
            # With no context, or it would keep the token of whichever request came first.
            self._tasks[loop] = loop.create_task(self._run(), context=contextvars.Context())

    async def flush(self, name: str | None = None) -> None:
        """Delivers what waits, of one conversation or of all."""
        with self._lock:
            taken = [placed for placed in self._waiting.values() if name in (None, placed[0].name)]
        for start in range(0, len(taken), _PER_TRANSACTION):
            await self._deliver(taken[start : start + _PER_TRANSACTION])

    async def close(self) -> None:
        if task := self._tasks.pop(asyncio.get_running_loop(), None):
            task.cancel()
            await asyncio.wait([task])
        try:
            await self.flush()
        except StoreUnavailable as error:
            logger.warning("Closed with recorded prompts that are in Redis alone: %s", error)

    async def _run(self) -> None:
        loop, failing = asyncio.get_running_loop(), False
        try:
            while self._waiting:
                await asyncio.sleep(_EVERY)
                try:
                    await self.flush()
                    failing = False
                except StoreUnavailable as error:
                    if not failing:
                        logger.warning("Archiving recorded prompts failed, and will be tried again: %s", error)
                    failing = True
        finally:
            if self._tasks.get(loop) is asyncio.current_task():
                del self._tasks[loop]

    async def _deliver(self, batch: list[Placed]) -> None:
        if early := await self._archive.transact(partial(_store, batch=batch)):
            # Their conversations are not archived yet, or are gone. What is refused after this is dropped.
            await self._syncer.sync({recording.name for recording, _ in early})
            await self._archive.transact(partial(_store, batch=early))
        with self._lock:
            for recording, _ in batch:
                if delivered := self._waiting.pop(_key(recording), None):
                    self._size -= delivered[0].size
            self._overflows &= bool(self._waiting)


def _key(recording: Recording) -> tuple[str, str, str]:
    return recording.name, recording.incarnation, recording.id


def _store(rows: Rows, batch: list[Placed]) -> list[Placed]:
    """Returns those whose conversation the archive lacks."""
    rows.lock(names := {recording.name for recording, _ in batch})
    incarnations = {name: head["incarnation"] for name, head in rows.heads_named(names).items()}
    accepted: list[Placed] = []
    refused: list[Placed] = []
    for recording, place in batch:
        (accepted if incarnations.get(recording.name) == recording.incarnation else refused).append((recording, place))
    add_prompts(rows, accepted)
    return refused
