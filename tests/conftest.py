import gc
import importlib
import os
import secrets
from functools import partial

import hypothesis
import psycopg
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from ctxwire import Keyring, Store
from ctxwire.testing import Clock
from tests.support.certificates import trust_one_root
from tests.support.deployments import Cluster, Postgres, RedisServer
from tests.support.vocabulary import offline_o200k

os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
hypothesis.settings.load_profile("seeded")

LONGEST_FILES = {"test_fault_run.py", "test_demo.py"}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # What the tests import is no garbage, and each walk over it would take seconds.
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def pytest_collection_modifyitems(items):
    # A long test at the end would leave the other processes idle.
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)


@pytest.fixture(scope="session", autouse=True)
def few_certificates(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if not os.environ.get("CTXWIRE_TEST_MODEL_URL", "").startswith("https:"):
            trust_one_root(patch, tmp_path_factory.mktemp("certificates"))
        yield


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def secret():
    return secrets.token_urlsafe(32)


@pytest.fixture
def keyring(secret):
    return Keyring({"k1": secret})


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_database(postgres):
    return postgres.new_database()


@pytest.fixture
def postgres_url(postgres_database):
    """An empty database."""
    with psycopg.connect(postgres_database) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return postgres_database


@pytest.fixture
def raw_redis(redis_server):
    with redis_server.client() as client:
        client.flushall()
        yield client


@pytest.fixture
def redis_url(raw_redis, redis_server):
    return redis_server.url


@pytest.fixture
def cluster_url(cluster):
    cluster.flushall()
    return cluster.url


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


@pytest.fixture(params=["redis", "sqlite", "cluster+postgres"])
def urls(request):
    """Every test that uses a store runs on each backend: together they are the conformance suite."""
    url, *archive = (request.getfixturevalue(f"{name}_url") for name in request.param.split("+"))
    return {"url": url, "archive": archive[0] if archive else None}


@pytest.fixture
def ttl():
    """Tests of expiry set this, with `expiring`."""


@pytest.fixture
def open_store(urls, clock, ttl):
    """Opens the same store again, as another process would."""
    return partial(Store.from_url, **urls, clock=clock, ttl=ttl, timeout=15)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def store(open_store):
    async with open_store(service="tests") as store:
        yield store


@pytest.fixture
def conversation(store):
    return store.conversation("c1", user_id="alice")


@pytest.fixture
def rival(store):
    """The same conversation, as another writer has it."""
    return store.conversation("c1", user_id="alice")


@pytest.fixture(scope="session")
def o200k(tmp_path_factory):
    return offline_o200k(tmp_path_factory.mktemp("tiktoken"))


@pytest.fixture(scope="session")
def anthropic():
    """The SDK. It takes seconds to import, which at collection every process would spend."""
    return importlib.import_module("anthropic")


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def provider(exporter):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider


@pytest.fixture
def global_provider(provider, monkeypatch):
    # The public setter works once in a process.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return provider
