"""The metrics as Prometheus reads them. Only a process that serves them imports this."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial

import prometheus_client
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from ctxwire.telemetry.instruments import Gauge, Histogram, Instrument, Labels, Names, Record, expose

Readings = Mapping[Gauge, float]

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_PREFIX = "ctxwire_"


class _Exposition(Collector):
    """What was counted, and the gauges' readings."""

    def __init__(self, readings: Readings) -> None:
        self._counted = start_counting()
        self._readings = readings

    def collect(self) -> Iterator[Metric]:
        for family in self._counted.collect():
            # A folder that an application shares with us also holds its own metrics, which are not ours to publish.
            if family.name.startswith(_PREFIX):
                family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
                yield family
        for gauge, value in self._readings.items():
            yield GaugeMetricFamily(name_of(gauge), gauge.description, value)


def render(readings: Readings) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Exposition(readings))
    return prometheus_client.generate_latest(registry)


def name_of(instrument: Instrument) -> str:
    """Returns the name that OpenTelemetry's own exporters would give it, so that one set of rules serves both ways."""
    return instrument.name.replace(".", "_") + ("_seconds" if instrument.unit == "s" else "")


@contextmanager
def shared_by_workers() -> Iterator[None]:
    """Processes that start within the block count in files, so that each can answer for all."""
    with tempfile.TemporaryDirectory(prefix="ctxwire-metrics-") as folder:
        os.environ[_FOLDER_VARIABLE] = folder
        try:
            yield
        finally:
            del os.environ[_FOLDER_VARIABLE]


def is_shared() -> bool:
    """Returns whether this process counts together with others."""
    return _FOLDER_VARIABLE in os.environ


@cache
def start_counting() -> CollectorRegistry:
    """Makes the instruments count for `/metrics`, and returns the registry from which to read them."""
    own = CollectorRegistry()
    expose(partial(_series_of, own))
    if not is_shared():
        return own
    of_all_workers = CollectorRegistry()
    MultiProcessCollector(of_all_workers)  # type: ignore[no-untyped-call]
    return of_all_workers


def _series_of(registry: CollectorRegistry, instrument: Instrument) -> Callable[[Labels], Record]:
    """Registers the instrument, and returns a function that gives the recorder for each set of labels."""
    declared = name_of(instrument), instrument.description, list(instrument.labels)
    if isinstance(instrument, Histogram):
        histogram = prometheus_client.Histogram(*declared, buckets=instrument.bounds, registry=registry)
        return lambda labels: histogram.labels(*labels).observe
    counter = prometheus_client.Counter(*declared, registry=registry)
    # From zero, or rate() would miss the first failure.
    known_values = [() if isinstance(values, Names) else values for values in instrument.labels.values()]
    for labels in itertools.product(*known_values):
        counter.labels(*labels)
    return lambda labels: counter.labels(*labels).inc
