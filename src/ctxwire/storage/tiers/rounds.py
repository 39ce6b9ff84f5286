"""Archives for callers who wait. Those who ask while one round runs share the next."""

import asyncio
import contextvars
from typing import NamedTuple

from ctxwire.storage.tiers.syncer import Synced, Syncer


class _Round(NamedTuple):
    # Emptied when the round begins, so that whoever comes later begins another.
    waiting: set[str]
    task: asyncio.Task[Synced]


class SharedRounds:
    """Runs one round at a time in each event loop."""

    def __init__(self, syncer: Syncer) -> None:
        self._syncer = syncer
        self._latest: dict[asyncio.AbstractEventLoop, _Round] = {}
        self._by_name: dict[tuple[asyncio.AbstractEventLoop, str], asyncio.Task[Synced]] = {}

    async def join(self, name: str) -> Synced:
        """Archives a conversation's entries in the next round, and raises that conversation's failure."""
        loop = asyncio.get_running_loop()
        latest = self._latest.get(loop)
        if latest is None or not latest.waiting:
            waiting: set[str] = set()
            # With no context, or it would keep the token of whichever request came first.
            task = asyncio.create_task(self._run(waiting, previous=latest), context=contextvars.Context())
            latest = _Round(waiting, task)
            self._latest[loop] = latest
        latest.waiting.add(name)
        self._by_name[loop, name] = latest.task
        synced = await asyncio.shield(latest.task)
        if name in synced.failures:
            raise synced.failures[name]
        return synced

    def under_way(self, name: str) -> asyncio.Task[Synced] | None:
        """Returns the last round that this conversation joined, unless it has ended."""
        return self._by_name.get((asyncio.get_running_loop(), name))

    async def wait(self) -> None:
        latest = self._latest.get(asyncio.get_running_loop())
        if latest:
            await asyncio.wait([latest.task])

    async def _run(self, waiting: set[str], previous: _Round | None) -> Synced:
        loop = asyncio.get_running_loop()
        taken: list[str] = []
        try:
            if previous:
                await asyncio.wait([previous.task])
            taken = list(waiting)
            waiting.clear()
            return await self._syncer.sync(taken)
        finally:
            for name in [*taken, *waiting]:
                if self._by_name.get((loop, name)) is asyncio.current_task():
                    del self._by_name[loop, name]
            if self._latest[loop].waiting is waiting:
                del self._latest[loop]
