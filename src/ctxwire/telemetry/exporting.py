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

_PACKAGES = {"http/protobuf": "http", "grpc": "grpc"}
_FLUSH_SECONDS = 3

_flushes: list[Callable[[], object]] = []


def start_exporting(service: str) -> None:
    """A provider that is set already, such as by `opentelemetry-instrument`, is left as it is."""
    span_exporter = not is_tracing() and _exporter("TRACES", "trace_exporter", "OTLPSpanExporter")
    metric_exporter = not is_metering() and _exporter("METRICS", "metric_exporter", "OTLPMetricExporter")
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
    """For a program to call as it stops, since uvicorn ends by a signal, which runs no exit handler."""
    # In threads that can be left behind: an exporter keeps trying a collector that is down.
    threads = [threading.Thread(target=flush, daemon=True) for flush in _flushes]
    deadline = time.monotonic() + _FLUSH_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))


def _exporter(signal: str, module: str, name: str) -> Any:
    """None if this signal is not asked for."""

    def setting(what: str) -> str:
        return _variable(f"OTEL_EXPORTER_OTLP_{signal}_{what}") or _variable(f"OTEL_EXPORTER_OTLP_{what}")

    named = _variable(f"OTEL_{signal}_EXPORTER")
    is_asked = "otlp" in map(str.strip, named.split(",")) if named else bool(setting("ENDPOINT"))
    if not is_asked or _variable("OTEL_SDK_DISABLED") == "true":
        return None
    if (package := _PACKAGES.get(protocol := setting("PROTOCOL") or "http/protobuf")) is None:
        raise InvalidConfig(f"OTEL_EXPORTER_OTLP_PROTOCOL must be {' or '.join(_PACKAGES)}, not {protocol!r}.")
    try:
        exporter = getattr(import_module(f"opentelemetry.exporter.otlp.proto.{package}.{module}"), name)
    except ImportError as error:
        also = " and opentelemetry-exporter-otlp-proto-grpc" if package == "grpc" else ""
        raise InvalidConfig(
            f"The OTEL_* variables ask for OTLP. Install ctxwire[otel]{also}, or set OTEL_SDK_DISABLED=true."
        ) from error
    return exporter()


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _resource(service: str) -> "Resource":
    from opentelemetry.sdk.resources import Resource

    given = Resource.create()
    is_unnamed = str(given.attributes.get("service.name")).startswith("unknown_service")
    # Without an id of its own, one worker's counts would overwrite another's.
    instance = Resource({"service.instance.id": str(uuid.uuid4())})
    return instance.merge(given).merge(Resource({"service.name": service} if is_unnamed else {}))
