"""Decides when conversations are archived: soon after a write, at once for a caller that waits, or when left over."""

import asyncio
import contextvars
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, NamedTuple, TypeVar

from ctxwire.errors import ConversationDamaged, StoreUnavailable
from ctxwire.model.identity import Address
from ctxwire.storage.backend import Scope
from ctxwire.storage.tiers.courier import Courier
from ctxwire.storage.tiers.redis_tier import RedisTier
from ctxwire.storage.tiers.syncer import Synced, Syncer

T = TypeVar("T")
Work = Callable[[], Awaitable[object]]

logger = logging.getLogger("ctxwire")

# Seconds. The writer's own archiver comes first, and the search finds what has waited longer than that takes.
_OWN_EVERY = 0.2
_SEARCH_EVERY = 0.3
# Much of the cost of a round is the same however many writes it takes. So a busy process waits this long for more.
_BUSY_EVERY = 0.5


class _Round(NamedTuple):
    names: set[str]
    task: asyncio.Task[Synced]


class Chore(NamedTuple):
    """Background work. If it has a `claim`, only one process does it in each period."""

    seconds: float
    work: Work
    claim: str | None = None
    repeats: bool = True


class Archiver:
    def __init__(self, hot: RedisTier, syncer: Syncer, courier: Courier, *, in_background: bool) -> None:
        self._hot = hot
        self._syncer = syncer
        self._courier = courier
        self._in_background = in_background
        self.chores = [Chore(_OWN_EVERY, self._archive_own), Chore(_SEARCH_EVERY, self._archive_left_over, "search")]
        self._own: set[str] = set()
        self._own_under_way: set[str] = set()
        self._wrote_unnoted = False
        self._background: dict[asyncio.AbstractEventLoop, asyncio.Task[None]] = {}
        self._rounds: dict[asyncio.AbstractEventLoop, _Round] = {}
        self._round_of: dict[tuple[asyncio.AbstractEventLoop, str], asyncio.Task[Synced]] = {}

    def every(self, seconds: float, work: Work) -> None:
        self.chores.append(Chore(seconds, work))

    def start(self) -> None:
        if self._in_background and (loop := asyncio.get_running_loop()) not in self._background:
            self._background[loop] = task = _detached(self.run())
            task.add_done_callback(lambda _: self._background.pop(loop))

    def soon(self, name: str) -> None:
        if self._in_background:
            self._own.add(name)
        else:
            self._wrote_unnoted = True

    async def now(self, name: str) -> Synced:
        """Those who ask while one transaction runs share the next."""
        loop = asyncio.get_running_loop()
        current = self._rounds.get(loop)
        if current is None or not current.names:
            names: set[str] = set()
            current = self._rounds[loop] = _Round(names, _detached(self._run_round(names, current)))
        current.names.add(name)
        self._round_of[loop, name] = current.task
        synced = await asyncio.shield(current.task)
        if name in synced.failures:
            raise synced.failures[name]
        return synced

    def round_of(self, name: str) -> asyncio.Task[Synced] | None:
        """The last `now` for this conversation, if that is still under way."""
        return self._round_of.get((asyncio.get_running_loop(), name))

    async def flush(self) -> None:
        await self.flush_logs()
        await self._courier.flush()

    async def flush_logs(self, needs: Callable[[Address], bool] = lambda _: True) -> None:
        """A conversation whose start the archive has lost is an error only if the caller `needs` it."""
        names, failure = await self._hot.unarchived()
        synced = await self._syncer.sync(names)
        for name, address in synced.broken.items():
            if not needs(address):
                del synced.failures[name]
        synced.check()
        if failure:
            raise failure

    async def flush_for_listing(self, scope: Scope) -> None:
        """Brings a scope up to date in the archive. A damaged conversation does not keep the others from a list."""
        if not scope.user_key:
            await self.flush_logs(needs=lambda _: False)
            return
        synced = await self._syncer.sync(await self._hot.directory.names(scope.user_key))
        for failure in synced.failures.values():
            if not isinstance(failure, ConversationDamaged):
                raise failure

    async def run(self, first: Iterable[Work] = ()) -> None:
        """Until it is cancelled. Each of `first` is done once, however many tries that takes."""
        async with asyncio.TaskGroup() as tasks:
            for chore in [*self.chores, *(Chore(1, work, repeats=False) for work in first)]:
                tasks.create_task(self._repeat(chore))

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        if task := self._background.get(loop):
            task.cancel()
            await asyncio.wait([task])
        if current := self._rounds.get(loop):
            await asyncio.wait([current.task])
        try:
            await (self.flush_logs() if self._wrote_unnoted else self._archive_own())
            self._wrote_unnoted = False
        except StoreUnavailable as error:
            logger.warning("Closed with writes that are not archived yet. They stay in Redis until they are: %s", error)

    async def _run_round(self, names: set[str], previous: _Round | None) -> Synced:
        loop = asyncio.get_running_loop()
        taken: list[str] = []
        try:
            if previous:
                await asyncio.wait([previous.task])
            # Emptied, so that whoever comes from now on begins another round.
            taken = [names.pop() for _ in range(len(names))]
            return await self._syncer.sync(taken)
        finally:
            for name in [*taken, *names]:
                if self._round_of.get((loop, name)) is asyncio.current_task():
                    del self._round_of[loop, name]
            if self._rounds[loop].names is names:
                del self._rounds[loop]

    async def _archive_own(self) -> None:
        taken = self._own_under_way = self._own.copy()
        self._own -= taken
        try:
            synced = await self._syncer.sync(taken)
            taken = set(synced.failures)
            synced.check()
        finally:
            self._own |= taken
            self._own_under_way = set()

    async def _archive_left_over(self) -> None:
        names, failure = await self._hot.unarchived(waited=int(_SEARCH_EVERY * 1000))
        # Under load its own have waited that long too, and taking them twice would only add to the load.
        (await self._syncer.sync(set(names) - self._own - self._own_under_way)).check()
        if failure:
            raise failure

    async def _repeat(self, chore: Chore) -> None:
        failing, took = False, 0.0
        while True:
            await asyncio.sleep(max(chore.seconds, min(5 * took, _BUSY_EVERY)))
            started = time.monotonic()
            try:
                if chore.claim is None or await self._claim(chore.claim, chore.seconds):
                    await chore.work()
                    failing = False
                    if not chore.repeats:
                        return
            except Exception as error:
                # Once for each outage. Whatever it was, nothing has left Redis, so trying again is right.
                if not failing:
                    is_fault = isinstance(error, StoreUnavailable)
                    logger.warning("Archiving failed, and will be tried again: %s", error, exc_info=not is_fault)
                failing = True
            took = time.monotonic() - started

    async def _claim(self, what: str, seconds: float) -> bool:
        mine = secrets.token_bytes(8)
        try:
            return await self._hot.swap(f"archiver:{what}", None, mine, int(seconds * 900)) == mine
        except StoreUnavailable:
            # That server is down or full. Better that all do the work for the others than that nobody does.
            return True


def _detached(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    # With no context, or it would keep the token of whichever request came first.
    return asyncio.create_task(work, context=contextvars.Context())
