import pytest
from opentelemetry import metrics, trace


@pytest.mark.parametrize(
    ("getter", "name"),
    [(trace.get_tracer_provider, "_TRACER_PROVIDER"), (metrics.get_meter_provider, "_METER_PROVIDER")],
)
def test_opentelemetry_still_keeps_its_providers_in_these_globals(getter, name):
    assert name in getter.__globals__, f"{name} is gone, so every request pays for the getter. Adapt providers.py."
