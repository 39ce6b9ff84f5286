"""Reads how far the archive and the queue are behind. They are in Redis, so any process can say for all."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from ctxwire.conversation.runtime.background import Background
from ctxwire.errors import StoreUnavailable
from ctxwire.storage.backend import Backend
from ctxwire.storage.opening import open_stream
from ctxwire.telemetry import metrics
from ctxwire.telemetry.instruments import Gauge
from ctxwire.telemetry.providers import is_metering

if TYPE_CHECKING:
    from ctxwire.storage.tiers.backend import TieredBackend

REPORT_EVERY = 10
# Whoever can reach /metrics must not be able to keep Redis busy.
_FRESH_MILLISECONDS = 1000
# Less than a scrape's timeout, so that the other metrics still arrive while Redis is down.
_PATIENCE = 3


class Backlogs:
    def __init__(
        self, backends: list[Backend], tiers: list["TieredBackend"], now: Callable[[], int], background: Background
    ) -> None:
        """Takes one backend for each Redis, and those of them that have an archive."""
        self._backends = backends
        self._tiers = tiers
        self._now = now
        self._background = background
        self._readings: dict[Gauge, float] = {}
        self._read_at = 0

    async def read(self) -> dict[Gauge, float]:
        """Empty on SQLite, which has neither."""
        if not 0 <= self._now() - self._read_at < _FRESH_MILLISECONDS:
            await asyncio.shield(self._start())
        return self._readings

    def report_if_due(self) -> None:
        """To OpenTelemetry, which cannot ask: its callbacks run in a thread with no event loop."""
        if is_metering() and self._now() - self._read_at >= REPORT_EVERY * 1000:
            self._start()

    async def report(self) -> None:
        if is_metering():
            await self.read()

    async def keep_reporting(self) -> None:
        while True:
            await self.report()
            await asyncio.sleep(REPORT_EVERY)

    def _start(self) -> asyncio.Task[None]:
        return self._background.start("backlogs", "Reading the backlogs", self._refresh)

    async def _refresh(self) -> None:
        try:
            async with asyncio.timeout(_PATIENCE):
                self._readings = await self._ask()
        except (StoreUnavailable, TimeoutError):
            self._readings = {metrics.REDIS_UP: 0}
        self._read_at = self._now()
        for gauge, value in self._readings.items():
            gauge.set(value)

    async def _ask(self) -> dict[Gauge, float]:
        readings: dict[Gauge, float] = {}
        if streams := [stream for backend in self._backends if (stream := open_stream(backend))]:
            readings[metrics.REDIS_UP] = 1
            readings[metrics.QUEUE_BACKLOG] = sum([await stream.waiting() for stream in streams])
            readings[metrics.DEAD_LETTERS] = sum([await stream.buried() for stream in streams])
        if lags := [await tiers.hot.lag() for tiers in self._tiers]:
            readings[metrics.ARCHIVE_BACKLOG] = sum(count for count, _ in lags)
            readings[metrics.ARCHIVE_LAG] = max(waited for _, waited in lags) / 1000
        return readings
