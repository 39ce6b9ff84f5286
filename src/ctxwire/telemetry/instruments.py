"""Counters, histograms and gauges that record through OpenTelemetry, and for `/metrics` in a process that serves it."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, TypeVar

from opentelemetry import metrics

from ctxwire.telemetry.providers import is_metering

Labels = tuple[str, ...]
Record = Callable[[float], object]
T = TypeVar("T")

DECLARED: list["Instrument"] = []

_OTHER = "other"
# Each name is a series for good, so names that are made per user must not grow without bound.
_MOST_NAMES = 20
# Longer than the minute between an SDK's exports.
_FRESH_SECONDS = 90
_is_exposed = False


def is_counting() -> bool:
    """Returns whether anything reads the metrics, so that a caller can skip working out their values."""
    return _is_exposed or is_metering()


def expose(series_of: Callable[["Instrument"], Callable[[Labels], Record]]) -> None:
    """From now on, counters and histograms also record in what `series_of` gives."""
    global _is_exposed
    for instrument in DECLARED:
        if not isinstance(instrument, Gauge):
            instrument.exposed = _MadeOnDemand(series_of(instrument))
    _is_exposed = True


class Names:
    """The values of a label that users choose, such as a policy's name. Only the first few are told apart."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def __contains__(self, name: object) -> bool:
        if len(self._seen) < _MOST_NAMES:
            self._seen.add(str(name))
        return name in self._seen


class _MadeOnDemand(dict[Labels, T], Generic[T]):
    def __init__(self, make: Callable[[Labels], T]) -> None:
        self._make = make

    def __missing__(self, labels: Labels) -> T:
        return self.setdefault(labels, self._make(labels))


class Instrument:
    """A metric whose labels list their values. Any other is recorded as "other", which bounds the number of series."""

    def __init__(self, name: str, unit: str, description: str, **labels: Collection[str] | Names) -> None:
        self.name = name
        self.unit = unit
        self.description = description
        self.labels = labels
        # The series for `/metrics`, in a process that serves it.
        self.exposed: dict[Labels, Record] | None = None
        # OpenTelemetry's function that records a value, and the provider that it came from.
        self._record_in_otel: Any = None
        self._provider: object = None
        DECLARED.append(self)

    def _record(self, value: float, labels: Labels) -> None:
        # Labels that have a series are within the bound already.
        if self.exposed is None or labels not in self.exposed:
            known = zip(labels, self.labels.values(), strict=True)
            labels = tuple([label if label in values else _OTHER for label, values in known])
        if self.exposed is not None:
            self.exposed[labels](value)
        if is_metering():
            provider = metrics.get_meter_provider()
            if provider is not self._provider:
                self._record_in_otel = self._create(provider.get_meter("ctxwire"))
                self._provider = provider
            self._record_in_otel(value, dict(zip(self.labels, labels, strict=True)))

    def _create(self, meter: metrics.Meter) -> Callable[..., None]:
        raise NotImplementedError


class Counter(Instrument):
    def count(self, *labels: str) -> None:
        if _is_exposed or is_metering():
            self._record(1, labels)

    def _create(self, meter: metrics.Meter) -> Callable[..., None]:
        return meter.create_counter(self.name, self.unit, self.description).add


class Histogram(Instrument):
    def __init__(
        self, name: str, unit: str, description: str, bounds: Sequence[float], **labels: Collection[str] | Names
    ) -> None:
        super().__init__(name, unit, description, **labels)
        self.bounds = bounds

    def observe(self, value: float, *labels: str) -> None:
        if _is_exposed or is_metering():
            self._record(value, labels)

    def _create(self, meter: metrics.Meter) -> Callable[..., None]:
        return meter.create_histogram(
            self.name, self.unit, self.description, explicit_bucket_boundaries_advisory=self.bounds
        ).record


class Gauge(Instrument):
    """A reading of something that all processes share. `/metrics` takes it afresh, so no worker shows an old one."""

    def set(self, value: float) -> None:
        self._record(value, ())

    def _create(self, meter: metrics.Meter) -> Callable[..., None]:
        # Not a plain gauge, which would repeat the last reading of a process that has stopped looking.
        value = 0.0
        set_at = -math.inf

        def keep(new: float, _attributes: object) -> None:
            nonlocal value, set_at
            value = new
            set_at = time.monotonic()

        def observe(_options: object) -> list[metrics.Observation]:
            return [metrics.Observation(value)] if time.monotonic() - set_at < _FRESH_SECONDS else []

        meter.create_observable_gauge(self.name, [observe], self.unit, self.description)
        return keep
