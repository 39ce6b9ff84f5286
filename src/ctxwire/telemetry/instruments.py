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
_MOST_NAMES = 20
# Longer than the minute between an SDK's exports.
_FRESH_SECONDS = 90
_is_exposed = False


def are_on() -> bool:
    return _is_exposed or is_metering()


def expose(series_of: Callable[["Instrument"], Callable[[Labels], Record]]) -> None:
    """From now on, counters and histograms also record in what `series_of` gives."""
    global _is_exposed
    for instrument in DECLARED:
        if not isinstance(instrument, Gauge):
            instrument.exposed = _Made(series_of(instrument))
    _is_exposed = True


class Names:
    """The values of a label that users choose, such as a policy's name. Only the first few are told apart."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def __contains__(self, name: object) -> bool:
        if len(self._seen) < _MOST_NAMES:
            self._seen.add(str(name))
        return name in self._seen


class _Made(dict[Labels, T], Generic[T]):
    def __init__(self, make: Callable[[Labels], T]) -> None:
        self._make = make

    def __missing__(self, labels: Labels) -> T:
        return self.setdefault(labels, self._make(labels))


class Instrument:
    """Each label lists its values. Any other is recorded as "other", so the number of series has a bound."""

    def __init__(self, name: str, unit: str, description: str, **labels: Collection[str] | Names) -> None:
        self.name, self.unit, self.description, self.labels = name, unit, description, labels
        self.exposed: dict[Labels, Record] | None = None
        self._metered: tuple[object, Any] = None, None
        DECLARED.append(self)

    def _record(self, value: float, labels: Labels) -> None:
        # One that has a series is within the bound already.
        if self.exposed is None or labels not in self.exposed:
            known = zip(labels, self.labels.values(), strict=True)
            labels = tuple([label if label in values else _OTHER for label, values in known])
        if self.exposed is not None:
            self.exposed[labels](value)
        if is_metering():
            if (provider := metrics.get_meter_provider()) is not self._metered[0]:
                self._metered = provider, self._create(provider.get_meter("ctxwire"))
            self._metered[1](value, dict(zip(self.labels, labels, strict=True)))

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
    """Of something that all processes share. `/metrics` reads it afresh, so that no worker shows an old value."""

    def set(self, value: float) -> None:
        self._record(value, ())

    def _create(self, meter: metrics.Meter) -> Callable[..., None]:
        # Not a plain gauge, which would repeat the last reading of a process that has stopped looking.
        value, set_at = 0.0, -math.inf

        def keep(new: float, _attributes: object) -> None:
            nonlocal value, set_at
            value, set_at = new, time.monotonic()

        def observe(_options: object) -> list[metrics.Observation]:
            return [metrics.Observation(value)] if time.monotonic() - set_at < _FRESH_SECONDS else []

        meter.create_observable_gauge(self.name, [observe], self.unit, self.description)
        return keep
