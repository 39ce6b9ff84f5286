"""Reads how far the archive and the queue are behind. They are in Redis, so any process can say for all."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from ctxwire.conversation.runtime.background import Background
from ctxwire.errors import StoreUnavailable
from ctxwire.storage.backend import Backend
from ctxwire.storage.factory import open_stream
from ctxwire.telemetry import metrics
from ctxwire.telemetry.instruments import Gauge
from ctxwire.telemetry.providers import is_metering

if TYPE_CHECKING:
    from ctxwire.storage.tiers.backend import TieredBackend

# The gauges are set once in so many seconds, which is more often than metrics are usually exported.
REPORT_EVERY = 10
# A reading is reused for so long, since whoever can reach /metrics must not be able to keep Redis busy.
_FRESH_MILLISECONDS = 1000
# These seconds are less than a scrape's timeout, so that the other metrics still arrive while Redis is down.
_READ_TIMEOUT = 3


class Backlogs:
    """Keeps a store's backlog gauges. It takes one backend for each Redis, and as `tiers` those with an archive."""

    def __init__(
        self, backends: list[Backend], tiers: list["TieredBackend"], now: Callable[[], int], background: Background
    ) -> None:
        self._backends = backends
        self._tiers = tiers
        self._now = now
        self._background = background
        self._readings: dict[Gauge, float] = {}
        self._read_at = 0

    async def read(self) -> dict[Gauge, float]:
        """Returns a fresh value for each gauge. SQLite has no backlog, and so no values."""
        age = self._now() - self._read_at
        # The age is negative if the clock was set back.
        if age < 0 or age >= _FRESH_MILLISECONDS:
            await asyncio.shield(self._start_refresh())
        return self._readings

    def report_if_due(self) -> None:
        """Starts a report in the background, unless there was one lately."""
        if is_metering() and self._now() - self._read_at >= REPORT_EVERY * 1000:
            self._start_refresh()

    async def report(self) -> None:
        """Sets the gauges for OpenTelemetry. It cannot ask, since its callbacks run in a thread with no event loop."""
        if is_metering():
            await self.read()

    async def keep_reporting(self) -> None:
        while True:
            await self.report()
            await asyncio.sleep(REPORT_EVERY)

    def _start_refresh(self) -> asyncio.Task[None]:
        return self._background.start("backlogs", "Reading the backlogs", self._refresh)

    async def _refresh(self) -> None:
        try:
            async with asyncio.timeout(_READ_TIMEOUT):
                self._readings = await self._measure()
        except (StoreUnavailable, TimeoutError):
            self._readings = {metrics.REDIS_UP: 0}
        self._read_at = self._now()
        for gauge, value in self._readings.items():
            gauge.set(value)

    async def _measure(self) -> dict[Gauge, float]:
        readings: dict[Gauge, float] = {}
        streams = [stream for stream in map(open_stream, self._backends) if stream is not None]
        if streams:
            readings[metrics.REDIS_UP] = 1
            readings[metrics.QUEUE_BACKLOG] = sum([await stream.count_waiting() for stream in streams])
            readings[metrics.DEAD_LETTERS] = sum([await stream.count_dead() for stream in streams])
        lags = [await backend.redis.lag() for backend in self._tiers]
        if lags:
            readings[metrics.ARCHIVE_BACKLOG] = sum(count for count, _ in lags)
            readings[metrics.ARCHIVE_LAG] = max(milliseconds for _, milliseconds in lags) / 1000
        return readings
