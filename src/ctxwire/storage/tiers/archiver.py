"""Decides when conversations are archived: soon after a change, at once for a caller that waits, or when left over."""

import asyncio
import contextvars
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import NamedTuple

from ctxwire.errors import ConversationDamaged, StoreUnavailable
from ctxwire.model.identity import Address
from ctxwire.storage.backend import Scope
from ctxwire.storage.tiers.marks import Marks
from ctxwire.storage.tiers.redis_tier import RedisTier
from ctxwire.storage.tiers.rounds import SharedRounds
from ctxwire.storage.tiers.syncer import Synced, Syncer
from ctxwire.storage.tiers.transfers import Cargo

Work = Callable[[], Awaitable[object]]

logger = logging.getLogger("ctxwire")

# All times here are seconds. A process archives its own writes this often.
_OWN_ENTRIES_EVERY = 0.2
# Entries that have waited longer than their writer takes are left over, and any process archives them.
_ENTRIES_LEFT_OVER_AFTER = 0.3
# Every turn records a prompt and nobody waits for it, so prompts are gathered for longer.
_PROMPTS_EVERY = 1
_PROMPTS_LEFT_OVER_AFTER = 2
# Much of the cost of a round is the same however many writes it takes. So a busy process pauses for several times
# as long as its last round took, up to a limit.
_BUSY_PAUSE_FACTOR = 5
_LONGEST_BUSY_PAUSE = 0.5
# A claim lapses a little before its period ends, so that it is free when its holder comes round again.
_CLAIMED_SHARE = 0.9
# The pause between tries of work that is done once.
_RETRY_AFTER = 1


class Chore(NamedTuple):
    """Background work. If it has a `claim`, only one process does it in each period."""

    seconds: float
    work: Work
    claim: str | None = None
    repeats: bool = True


class _Duty:
    """Archives one kind of cargo: that of this process, that which others have left over, or all."""

    def __init__(self, syncer: Syncer, cargo: Cargo, marks: Marks, *, in_background: bool) -> None:
        self._syncer = syncer
        self._cargo = cargo
        self._marks = marks
        self._in_background = in_background
        self._own: set[str] = set()
        self._own_under_way: set[str] = set()
        self._has_unlisted = False

    def note(self, name: str) -> None:
        if self._in_background:
            self._own.add(name)
        else:
            # Nothing would ever empty the list.
            self._has_unlisted = True

    async def archive_own(self) -> None:
        unfinished = self._own.copy()
        self._own_under_way = unfinished
        self._own -= unfinished
        try:
            synced = await self._syncer.sync(unfinished, self._cargo)
            unfinished = set(synced.failures)
            synced.raise_if_failed()
        finally:
            self._own |= unfinished
            self._own_under_way = set()

    async def archive_left_over(self, seconds: float) -> None:
        marked = await self._marks.find(waited=int(seconds * 1000))
        # Under load its own have waited that long too, and taking them twice would only add to the load.
        others = set(marked.names) - self._own - self._own_under_way
        synced = await self._syncer.sync(others, self._cargo)
        synced.raise_if_failed()
        if marked.failure:
            raise marked.failure

    async def archive_all(self, needs: Callable[[Address], bool] = lambda _: True) -> None:
        """A conversation whose start the archive has lost is an error only if the caller `needs` it."""
        marked = await self._marks.find()
        synced = await self._syncer.sync(marked.names, self._cargo)
        for name, address in synced.broken.items():
            if not needs(address):
                del synced.failures[name]
        synced.raise_if_failed()
        if marked.failure:
            raise marked.failure

    async def finish(self) -> None:
        """Archives at least what this process has noted."""
        if self._has_unlisted:
            await self.archive_all()
            self._has_unlisted = False
        else:
            await self.archive_own()


class Archiver:
    def __init__(self, redis: RedisTier, syncer: Syncer, *, in_background: bool) -> None:
        self._redis = redis
        self._syncer = syncer
        self._in_background = in_background
        self._entries = _Duty(syncer, "entries", redis.unarchived_entries, in_background=in_background)
        self._prompts = _Duty(syncer, "prompts", redis.unarchived_prompts, in_background=in_background)
        self._rounds = SharedRounds(syncer)
        self._background: dict[asyncio.AbstractEventLoop, asyncio.Task[None]] = {}
        left_over_entries = partial(self._entries.archive_left_over, _ENTRIES_LEFT_OVER_AFTER)
        left_over_prompts = partial(self._prompts.archive_left_over, _PROMPTS_LEFT_OVER_AFTER)
        self.chores = [
            Chore(_OWN_ENTRIES_EVERY, self._entries.archive_own),
            Chore(_ENTRIES_LEFT_OVER_AFTER, left_over_entries, claim="search"),
            Chore(_PROMPTS_EVERY, self._prompts.archive_own),
            Chore(_PROMPTS_EVERY, left_over_prompts, claim="prompts-search"),
        ]

    def every(self, seconds: float, work: Work) -> None:
        self.chores.append(Chore(seconds, work))

    def start(self) -> None:
        """Starts the chores in this event loop, unless they run already or are left to another process."""
        if not self._in_background:
            return
        loop = asyncio.get_running_loop()
        if loop not in self._background:
            # With no context, or it would keep the token of whichever request came first.
            self._background[loop] = loop.create_task(self.run(), context=contextvars.Context())
            self._background[loop].add_done_callback(lambda _: self._background.pop(loop))

    def note_write(self, name: str) -> None:
        self._entries.note(name)

    def note_prompt(self, name: str) -> None:
        self._prompts.note(name)

    async def now(self, name: str) -> Synced:
        """Archives a conversation's entries, and checks it against the archive if Redis may have rolled back."""
        return await self._rounds.join(name)

    def round_of(self, name: str) -> asyncio.Task[Synced] | None:
        """Returns the last `now` for this conversation, if that is still under way."""
        return self._rounds.under_way(name)

    async def flush(self) -> None:
        """Archives all entries and prompts that any process has stored so far."""
        await self._entries.archive_all()
        await self._prompts.archive_all()

    async def flush_logs(self, needs: Callable[[Address], bool]) -> None:
        """Archives all entries. One whose start the archive has lost is an error only if the caller `needs` it."""
        await self._entries.archive_all(needs)

    async def flush_for_listing(self, scope: Scope) -> None:
        """Brings a scope up to date in the archive. A damaged conversation does not keep the others from a list."""
        if not scope.user_key:
            await self.flush_logs(needs=lambda _: False)
            return
        synced = await self._syncer.sync(await self._redis.directory.names(scope.user_key))
        for failure in synced.failures.values():
            if not isinstance(failure, ConversationDamaged):
                raise failure

    async def run(self, first: Iterable[Work] = ()) -> None:
        """Does the chores until it is cancelled. Each of `first` is done once, however many tries that takes."""
        once = [Chore(_RETRY_AFTER, work, repeats=False) for work in first]
        async with asyncio.TaskGroup() as tasks:
            for chore in self.chores + once:
                tasks.create_task(self._repeat(chore))

    async def close(self) -> None:
        task = self._background.get(asyncio.get_running_loop())
        if task:
            task.cancel()
            await asyncio.wait([task])
        await self._rounds.wait()
        try:
            await self._entries.finish()
            await self._prompts.finish()
        except StoreUnavailable as error:
            logger.warning(
                "Closed before the archive had caught up. Recorded prompts, and writes that did not wait for it, "
                "stay in Redis until it has them: %s",
                error,
            )

    async def _repeat(self, chore: Chore) -> None:
        is_failing = False
        took = 0.0
        while True:
            busy_pause = min(_BUSY_PAUSE_FACTOR * took, _LONGEST_BUSY_PAUSE)
            await asyncio.sleep(max(chore.seconds, busy_pause))
            started = time.monotonic()
            try:
                if chore.claim is None or await self._claim(chore.claim, chore.seconds):
                    await chore.work()
                    is_failing = False
                    if not chore.repeats:
                        return
            except Exception as error:
                # Once for each outage. Whatever it was, nothing has left Redis, so trying again is right.
                if not is_failing:
                    is_fault = isinstance(error, StoreUnavailable)
                    logger.warning("Archiving failed, and will be tried again: %s", error, exc_info=not is_fault)
                is_failing = True
            took = time.monotonic() - started

    async def _claim(self, what: str, seconds: float) -> bool:
        mine = secrets.token_bytes(8)
        try:
            holder = await self._redis.swap(f"archiver:{what}", None, mine, int(seconds * 1000 * _CLAIMED_SHARE))
        except StoreUnavailable:
            # That server is down or full. Better that all do the work for the others than that nobody does.
            return True
        return holder == mine
