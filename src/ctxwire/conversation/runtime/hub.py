"""Asks the store what is going on, for all of a process's followers at once.

It polls, on the connection that all else shares. That needs no subscription to restore after a failover, and works
on SQLite too. A follower has no queue, only the latest `News`, so a slow one holds nothing up.
"""

import asyncio
import contextvars
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ctxwire.errors import StoreUnavailable
from ctxwire.storage.live import FOLLOWED_FOR, Glimpse, Live, Pulse

logger = logging.getLogger("ctxwire")

# The seconds between looks at a conversation whose turn is taken or that has a draft, and at any other.
_BUSY_PAUSE = 0.04
_IDLE_PAUSE = 0.2
# The marks that conversations are followed are renewed well before they lapse.
_MARK_EVERY = FOLLOWED_FOR / 1000 / 3


class News(NamedTuple):
    """The latest pulse of a conversation, with all of its draft."""

    last_id: str
    turn_id: str
    draft_id: str
    text: str


class Channel:
    """What a loop's followers of one conversation share."""

    def __init__(self, name: str) -> None:
        self.news = News("", "", "", "")
        self.glimpse = Glimpse(name)
        self.followers = 0
        # These wait for the next look, whatever it finds, and for one that finds a change.
        self.joining: list[asyncio.Future[News]] = []
        self.changed = asyncio.Event()
        self.is_closed = False
        self.due = 0.0

    def take(self, pulse: Pulse) -> None:
        is_same_draft = pulse.draft_id == self.glimpse.draft_id
        text = (self.news.text if is_same_draft else "") + pulse.text.decode()
        length = (self.glimpse.length if is_same_draft else 0) + len(pulse.text)
        self.glimpse = Glimpse(self.glimpse.name, pulse.draft_id, length)
        news = News(pulse.last_id, pulse.turn_id, pulse.draft_id, text)
        if news != self.news:
            self.news = news
            self.wake()

    def wake(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()


class Hub:
    """Has one poller on each event loop that has followers."""

    def __init__(self, live: Live) -> None:
        self._live = live
        self._pollers: dict[asyncio.AbstractEventLoop, _Poller] = {}

    @contextmanager
    def channel(self, name: str) -> Iterator[Channel]:
        loop = asyncio.get_running_loop()
        if loop not in self._pollers:
            self._pollers[loop] = _Poller(self._live)
        poller = self._pollers[loop]
        channel = poller.channels.setdefault(name, Channel(name))
        channel.followers += 1
        try:
            yield channel
        finally:
            channel.followers -= 1
            if not channel.followers:
                del poller.channels[name]
            if not poller.channels and self._pollers.get(loop) is poller:
                self._pollers.pop(loop).task.cancel()

    async def fresh(self, channel: Channel) -> News:
        """Returns the news as of a moment after this call. Raises StoreUnavailable if there is none."""
        if channel.is_closed:
            return channel.news
        waiter = asyncio.get_running_loop().create_future()
        channel.joining.append(waiter)
        self.nudge(channel.glimpse.name)
        news: News = await waiter
        return news

    def nudge(self, name: str) -> None:
        """Has this loop's poller look at a conversation now, if it follows that."""
        poller = self._pollers.get(asyncio.get_running_loop()) if self._pollers else None
        if poller and name in poller.channels:
            poller.channels[name].due = 0
            poller.nudged.set()

    async def close(self) -> None:
        """Ends this loop's followers."""
        poller = self._pollers.pop(asyncio.get_running_loop(), None)
        if poller is None:
            return
        poller.task.cancel()
        await asyncio.wait([poller.task])
        for channel in poller.channels.values():
            channel.is_closed = True
            channel.wake()
            _settle(channel.joining, StoreUnavailable("The store was closed."))


class _Poller:
    def __init__(self, live: Live) -> None:
        self.channels: dict[str, Channel] = {}
        self.nudged = asyncio.Event()
        self._live = live
        self.task = asyncio.create_task(self._run(), context=contextvars.Context())

    async def _run(self) -> None:
        mark_due = 0.0
        while True:
            self.nudged.clear()
            started = time.monotonic()
            marks_all = started >= mark_due
            if marks_all:
                mark_due = started + _MARK_EVERY
            due = [channel for channel in self.channels.values() if marks_all or channel.due <= started]
            used = time.thread_time()
            if due:
                await self._look(due, follows=marks_all or any(channel.joining for channel in due))
            # However many there are, looking leaves the loop at least half of its time.
            await asyncio.sleep(min(time.thread_time() - used, _IDLE_PAUSE))
            with suppress(TimeoutError):
                async with asyncio.timeout(_BUSY_PAUSE):
                    await self.nudged.wait()

    async def _look(self, channels: list[Channel], *, follows: bool) -> None:
        now = time.monotonic()
        waiting = {channel: len(channel.joining) for channel in channels}
        for channel in channels:
            is_busy = channel.news.turn_id or channel.news.draft_id
            channel.due = now + (_BUSY_PAUSE if is_busy else _IDLE_PAUSE)
        try:
            pulses = await self._live.pulses([channel.glimpse for channel in channels], follows=follows)
        except StoreUnavailable as error:
            logger.warning("Followers get no news just now: %s", error)
            for channel in channels:
                _settle(channel.joining, error)
            # An error may come at once, and must not fill the log.
            await asyncio.sleep(_MARK_EVERY)
            return
        for channel, pulse in zip(channels, pulses, strict=True):
            channel.take(pulse)
            # Those that came during this look need the next.
            _settle(channel.joining[: waiting[channel]], channel.news)
            del channel.joining[: waiting[channel]]


def _settle(waiters: list[asyncio.Future[News]], outcome: News | Exception) -> None:
    for waiter in waiters:
        if waiter.done():
            continue
        if isinstance(outcome, Exception):
            waiter.set_exception(outcome)
        else:
            waiter.set_result(outcome)
    waiters.clear()
