import pytest
from opentelemetry.metrics import _internal
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from ctxwire.telemetry import metrics
from tests.proxy.support import Model
from tests.support.servers import serve
from tests.telemetry.support import Meter


@pytest.fixture
def urls(redis_url):
    """Telemetry is recorded above the backends, so one of them is enough."""
    return {"url": redis_url}


@pytest.fixture
def meter(monkeypatch):
    reader = InMemoryMetricReader()
    # The public setter works once in a process.
    monkeypatch.setattr(_internal, "_METER_PROVIDER", MeterProvider([reader], shutdown_on_exit=False))
    monkeypatch.setattr(metrics._POLICIES, "_seen", set())
    return Meter(reader)


@pytest.fixture
def model():
    model = Model()
    with serve(model.app) as model.url:
        yield model
