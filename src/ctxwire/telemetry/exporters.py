"""Sends the spans and metrics of ctxwire's own programs over OTLP, if the standard variables ask for it."""

import os
import threading
import time
import uuid
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from opentelemetry import metrics, trace

from ctxwire.errors import InvalidConfig
from ctxwire.telemetry.providers import is_metering, is_tracing

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

# The exporters' package for each OTLP protocol.
_PACKAGES = {"http/protobuf": "http", "grpc": "grpc"}
# How long a collector that is down may hold up a program's exit.
_FLUSH_SECONDS = 3

_flushes: list[Callable[[], object]] = []


def start_exporting(service: str) -> None:
    """Sets up the exporters. A provider that is set already, such as by `opentelemetry-instrument`, stays as it is."""
    span_exporter = None if is_tracing() else _exporter("TRACES", "trace_exporter", "OTLPSpanExporter")
    metric_exporter = None if is_metering() else _exporter("METRICS", "metric_exporter", "OTLPMetricExporter")
    if not (span_exporter or metric_exporter):
        return
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = _resource(service)
    if span_exporter:
        tracing = TracerProvider(resource=resource, shutdown_on_exit=False)
        tracing.add_span_processor(BatchSpanProcessor(span_exporter))
        trace.set_tracer_provider(tracing)
        _flushes.append(tracing.force_flush)
    if metric_exporter:
        metering = MeterProvider([PeriodicExportingMetricReader(metric_exporter)], resource, shutdown_on_exit=False)
        metrics.set_meter_provider(metering)
        _flushes.append(metering.force_flush)


def flush_exports() -> None:
    """Sends what is waiting. A program calls it as it stops: uvicorn ends by a signal, which runs no exit handler."""
    # In threads that can be left behind: an exporter keeps trying a collector that is down.
    threads = [threading.Thread(target=flush, daemon=True) for flush in _flushes]
    deadline = time.monotonic() + _FLUSH_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))


def _exporter(signal: str, module: str, name: str) -> Any:
    """Returns the exporter for a signal such as "TRACES", or None if the variables do not ask for one."""
    if not _is_asked_for(signal):
        return None
    protocol = _otlp_setting(signal, "PROTOCOL") or "http/protobuf"
    package = _PACKAGES.get(protocol)
    if package is None:
        raise InvalidConfig(f"OTEL_EXPORTER_OTLP_PROTOCOL must be {' or '.join(_PACKAGES)}, not {protocol!r}.")
    try:
        exporter = getattr(import_module(f"opentelemetry.exporter.otlp.proto.{package}.{module}"), name)
    except ImportError as error:
        also = " opentelemetry-exporter-otlp-proto-grpc" if package == "grpc" else ""
        raise InvalidConfig(
            "The OTEL_* variables ask for OTLP, which needs an exporter unless you set OTEL_SDK_DISABLED=true. "
            f'In ctxwire\'s folder, run pip install ".[otel]"{also}'
        ) from error
    return exporter()


def _is_asked_for(signal: str) -> bool:
    if _variable("OTEL_SDK_DISABLED") == "true":
        return False
    exporters = _variable(f"OTEL_{signal}_EXPORTER")
    if exporters:
        return "otlp" in map(str.strip, exporters.split(","))
    return bool(_otlp_setting(signal, "ENDPOINT"))


def _otlp_setting(signal: str, name: str) -> str:
    return _variable(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or _variable(f"OTEL_EXPORTER_OTLP_{name}")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _resource(service: str) -> "Resource":
    from opentelemetry.sdk.resources import Resource

    given = Resource.create()
    is_unnamed = str(given.attributes.get("service.name")).startswith("unknown_service")
    # Without an id of its own, one worker's counts would overwrite another's.
    instance = Resource({"service.instance.id": str(uuid.uuid4())})
    return instance.merge(given).merge(Resource({"service.name": service} if is_unnamed else {}))
