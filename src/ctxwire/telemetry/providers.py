"""Whether OpenTelemetry has a provider, asked often enough that one which is set later is noticed."""

import os
from collections.abc import Callable
from typing import Any

from opentelemetry import metrics, trace


def _globals_of(getter: Callable[[], object], variable: str) -> dict[str, Any]:
    """With no provider, the public getters search the environment on each call, which is ten times the cost.

    So their global is read first. If it is renamed, or a variable names a provider to load, the getter decides.
    """
    return {} if variable in os.environ else getter.__globals__


_TRACING = _globals_of(trace.get_tracer_provider, "OTEL_PYTHON_TRACER_PROVIDER")
_METERING = _globals_of(metrics.get_meter_provider, "OTEL_PYTHON_METER_PROVIDER")
_IDLE = (trace.ProxyTracerProvider, trace.NoOpTracerProvider, metrics.NoOpMeterProvider)


def is_tracing() -> bool:
    return _TRACING.get("_TRACER_PROVIDER", True) is not None and type(trace.get_tracer_provider()) not in _IDLE


def is_metering() -> bool:
    return _METERING.get("_METER_PROVIDER", True) is not None and type(metrics.get_meter_provider()) not in _IDLE
