"""Whether OpenTelemetry has a provider, asked often enough that one which is set later is noticed.

With no provider, its public getters search the environment on each call, at ten times the cost of reading its
private globals. So those are read first, here and nowhere else. If one is renamed, the getter decides.
"""

import os
from collections.abc import Callable
from typing import Any

from opentelemetry import metrics, trace


def _globals_of(getter: Callable[[], object], variable: str) -> dict[str, Any]:
    """Returns the globals of the getter's module, or none if `variable` names a provider for the getter to load."""
    return {} if variable in os.environ else getter.__globals__


_TRACING = _globals_of(trace.get_tracer_provider, "OTEL_PYTHON_TRACER_PROVIDER")
_METERING = _globals_of(metrics.get_meter_provider, "OTEL_PYTHON_METER_PROVIDER")
_UNKNOWN = object()
_IDLE = (trace.ProxyTracerProvider, trace.NoOpTracerProvider, metrics.NoOpMeterProvider)


def is_tracing() -> bool:
    if _TRACING.get("_TRACER_PROVIDER", _UNKNOWN) is None:
        return False
    return type(trace.get_tracer_provider()) not in _IDLE


def is_metering() -> bool:
    if _METERING.get("_METER_PROVIDER", _UNKNOWN) is None:
        return False
    return type(metrics.get_meter_provider()) not in _IDLE
