import os
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from ctxwire import InvalidConfig
from ctxwire.cli.demo.deployment import APPS
from ctxwire.telemetry.exporters import start_exporting
from ctxwire.telemetry.providers import is_metering, is_tracing
from ctxwire.testing import signed_headers
from tests.proxy.support import ALICE, KEYRING, gateway_command, running
from tests.proxy.test_config import KEY, MODEL
from tests.support.chat import user
from tests.support.servers import free_port, wait_until
from tests.telemetry.support import attributes, collecting, scrape

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
NOWHERE = "http://127.0.0.1:1"


# A start of the demo takes seven processes, so this one also has no redis-server, and a user's own `services`.
def test_a_request_of_the_demo_is_one_trace_across_all_its_services_also_on_sqlite(tmp_path):
    (tmp_path / "services.py").write_text("raise SystemExit('the wrong module')")
    with collecting() as collector:
        environment = os.environ | {ENDPOINT: collector.url, "OTEL_SERVICE_NAME": "shell", "PATH": str(tmp_path)}
        demo = [sys.executable, "-P", "-m", "ctxwire", "demo", "--check"]
        done = subprocess.run(demo, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Store: SQLite" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["services.py"]

    traces = defaultdict(list)
    for resource, span in collector.spans:
        traces[span.trace_id].append((resource["service.name"], span))
    whole = [spans for spans in traces.values() if {service for service, _ in spans} == set(APPS)]
    assert whole
    for spans in whole:
        ids = {span.span_id for _, span in spans}
        assert [(at, span.name) for at, span in spans if span.parent_span_id not in ids] == [
            ("gateway", "ctxwire.gateway")
        ]
        assert len({attributes(span)["gen_ai.conversation.id"] for _, span in spans}) == 1
    work = {(service, span.name) for spans in whole for service, span in spans}
    assert {("inference", "ctxwire.assemble"), ("inference", "ctxwire.compress")} <= work
    assert ("orders", "ctxwire.store.write") in work
    assert ("inference", "ctxwire.prompts") in {(of["service.name"], one.name) for of, one in collector.metrics}
    assert not any(text in collector.received for text in (b"door code", b"ORD-", b"Lisbon"))


def test_the_gateways_workers_count_as_one_log_their_prompts_and_export_as_they_stop(tmp_path, model, redis_url, capfd):
    path, port, count = tmp_path / "gateway.toml", free_port(), 12
    top = f'listen = "127.0.0.1:{port}"\nworkers = 2\nlog_prompts = true\nstore = "{redis_url}"\n'
    metrics_at = f"127.0.0.1:{free_port()}"
    top += f'metrics_listen = "{metrics_at}"\n'
    path.write_text(top + KEY + MODEL.replace(NOWHERE, model.url))
    url, folder = f"http://127.0.0.1:{port}", tmp_path / "temporary"
    folder.mkdir()

    def chat(number):
        headers = ALICE | {"x-conversation-id": f"c{number}"}
        return client.post("/v1/chat/completions", json={"messages": [user("Hi")]}, headers=headers).status_code

    with (
        collecting() as collector,
        running(gateway_command(path), port, **{ENDPOINT: collector.url, "TMPDIR": str(folder)}),
        httpx.Client(base_url=url, headers={"connection": "close"}, timeout=60) as client,
        ThreadPoolExecutor(4) as threads,
    ):
        client.get("/healthz").raise_for_status()
        assert scrape(f"http://{metrics_at}")["ctxwire_redis_up"] == 1
        # Each worker makes its file as it starts.
        wait_until(lambda: len(list(folder.glob("*/counter_*"))) >= 2, 60)
        assert list(threads.map(chat, range(count))) == [200] * count
        assert [scrape(f"http://{metrics_at}")["ctxwire_prompts_total whole default"] for _ in range(3)] == [count] * 3

    assert capfd.readouterr().err.count("prompt conversation_id=c") == count
    assert sum(span.name == "chat" for _, span in collector.spans) == count
    prompts = [(resource, one) for resource, one in collector.metrics if one.name == "ctxwire.prompts"]
    by_worker = {resource["service.instance.id"]: one.sum.data_points[0].as_int for resource, one in prompts}
    assert sum(by_worker.values()) == count
    assert not list(folder.iterdir())


def test_the_context_server_logs_its_prompts_if_asked(redis_url, capfd):
    options = ["--store", redis_url, "--listen", f"127.0.0.1:{(port := free_port())}", "--log-prompts"]
    with running([sys.executable, "-m", "ctxwire", "serve", *options], port):
        headers = signed_headers(KEYRING, "c1", user_id="alice")
        with httpx.Client(base_url=f"http://127.0.0.1:{port}/v1/conversation", headers=headers, timeout=60) as client:
            client.post("/messages", json={"messages": [user("Hi")]}).raise_for_status()
            client.post("/assemble", json={"budget": 100}).raise_for_status()
    assert capfd.readouterr().err.count("prompt conversation_id=c1") == 1


@pytest.mark.parametrize(
    "variables",
    [
        {"OTEL_SERVICE_NAME": "named"},
        {ENDPOINT: " "},
        {ENDPOINT: NOWHERE, "OTEL_SDK_DISABLED": "TRUE"},
        {ENDPOINT: NOWHERE, "OTEL_TRACES_EXPORTER": "none", "OTEL_METRICS_EXPORTER": "prometheus"},
    ],
)
def test_nothing_is_exported_unless_it_is_asked_for(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    start_exporting("gateway")
    assert (is_tracing(), is_metering()) == (False, False)


@pytest.mark.parametrize(
    ("protocol", "advice"),
    [("", r'pip install "\.\[otel\]"$'), ("grpc", "otlp-proto-grpc"), ("http/json", "must be http/protobuf or grpc")],
)
def test_what_is_missing_for_an_export_is_named(monkeypatch, protocol, advice):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", NOWHERE)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    for package in ("http", "grpc"):
        monkeypatch.setitem(sys.modules, f"opentelemetry.exporter.otlp.proto.{package}.trace_exporter", None)
    with pytest.raises(InvalidConfig, match=advice):
        start_exporting("gateway")


def test_the_worker_serves_its_metrics_if_asked(redis_url):
    options = ["--store", redis_url, "--metrics-listen", listen := f"127.0.0.1:{(port := free_port())}"]
    with running([sys.executable, "-m", "ctxwire", "worker", *options], port):
        assert scrape(f"http://{listen}")["ctxwire_queue_backlog"] == 0
