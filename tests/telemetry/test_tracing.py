import httpx
import httpx2
import pytest
from opentelemetry import trace
from opentelemetry.instrumentation.httpx import HTTPX2ClientInstrumentor, HTTPXClientInstrumentor
from starlette.middleware.opentelemetry import OpenTelemetryMiddleware
from starlette.responses import JSONResponse

from ctxwire import GatewayMiddleware, current_token, propagate, use_token
from ctxwire.testing import signed_headers
from tests.support.apps import identify, request, service
from tests.support.servers import serve

LIBRARIES = [(httpx, HTTPXClientInstrumentor), (httpx2, HTTPX2ClientInstrumentor)]


def forwarding_to(url, make_client):
    async def endpoint(request):
        async with make_client(url) as client:
            return JSONResponse({"trace_id": current_token().trace_id, **(await client.get(url)).json()})

    return endpoint


async def through_three_hops(keyring, make_client, wrap=lambda app: app):
    with (
        serve(wrap(service(keyring=keyring))) as last,
        serve(wrap(service(forwarding_to(last, make_client), keyring=keyring))) as middle,
    ):
        gateway = service(forwarding_to(middle, make_client), GatewayMiddleware, keyring=keyring, identify=identify)
        return (await request(wrap(gateway), {"x-user": "alice", "x-conversation-id": "c"})).json()


def assert_one_trace(echoed, exporter):
    spans = exporter.get_finished_spans()
    assert {f"{span.context.trace_id:032x}" for span in spans} == {echoed["trace_id"]}
    assert echoed["headers"]["x-trace-id"] == echoed["headers"]["traceparent"].split("-")[1] == echoed["trace_id"]
    assert echoed["user"] == "alice"
    assert sum(span.kind is trace.SpanKind.CLIENT for span in spans) == 2


@pytest.mark.parametrize(("library", "instrumentor"), LIBRARIES)
@pytest.mark.parametrize("instrumented_first", [True, False])
@pytest.mark.parametrize("server_spans", [lambda app: app, OpenTelemetryMiddleware], ids=["own", "starlette"])
async def test_three_hops_are_one_unbroken_trace(
    keyring, global_provider, exporter, library, instrumentor, instrumented_first, server_spans
):
    def make_client(url):
        client = library.AsyncClient()
        steps = [instrumentor.instrument_client, lambda client: propagate(client, allow=[url])]
        for step in steps if instrumented_first else reversed(steps):
            step(client)
        return client

    assert_one_trace(await through_three_hops(keyring, make_client, server_spans), exporter)
    spans = sorted(exporter.get_finished_spans(), key=lambda span: span.start_time)
    assert [span.kind.name for span in spans] == ["SERVER", "CLIENT", "SERVER", "CLIENT", "SERVER"]
    assert [span.parent and span.parent.span_id for span in spans] == [None, *(s.context.span_id for s in spans[:-1])]


@pytest.mark.parametrize(("library", "instrumentor"), LIBRARIES)
async def test_a_provider_that_is_not_the_global_one_also_sees_one_trace(
    keyring, provider, exporter, library, instrumentor
):
    instrumentor().instrument(tracer_provider=provider)
    try:
        echoed = await through_three_hops(keyring, lambda url: propagate(library.AsyncClient(), allow=[url]))
    finally:
        instrumentor().uninstrument()
    assert_one_trace(echoed, exporter)


async def test_a_callers_sampling_decision_and_trace_state_are_passed_on(keyring):
    sent = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-00", "tracestate": "vendor=1"}
    with serve(service(keyring=keyring)) as url:
        app = service(forwarding_to(url, lambda url: propagate(httpx.AsyncClient(), allow=[url])), keyring=keyring)
        headers = (await request(app, signed_headers(keyring) | sent)).json()["headers"]
    assert headers["traceparent"] == f"00-{'a' * 32}-{headers['x-span-id']}-00"
    assert headers["tracestate"] == "vendor=1"


def test_a_token_minted_under_a_span_joins_its_trace(keyring, provider):
    with provider.get_tracer("job").start_as_current_span("job") as span:
        assert keyring.mint("c", user_id="u").trace_id == f"{span.get_span_context().trace_id:032x}"


async def test_a_clients_x_trace_id_does_not_split_the_servers_trace(keyring, global_provider, exporter):
    app = OpenTelemetryMiddleware(service(middleware=GatewayMiddleware, keyring=keyring, identify=identify))
    response = await request(app, {"x-user": "alice", "x-conversation-id": "c", "x-trace-id": "a" * 32})
    traces = {f"{span.context.trace_id:032x}" for span in exporter.get_finished_spans()}
    assert traces == {response.json()["headers"]["x-trace-id"]}


@pytest.mark.parametrize(("library", "instrumentor"), LIBRARIES)
def test_a_sync_client_is_in_the_same_trace(keyring, global_provider, exporter, library, instrumentor):
    with serve(service(keyring=keyring)) as url, propagate(library.Client(), allow=[url]) as client:
        instrumentor.instrument_client(client)
        with global_provider.get_tracer("job").start_as_current_span("job"):
            token = keyring.mint("c", user_id="alice")
            with use_token(token):
                assert client.get(url).json()["user"] == "alice"
    spans = sorted(exporter.get_finished_spans(), key=lambda span: span.start_time)
    assert [span.kind.name for span in spans] == ["INTERNAL", "CLIENT", "SERVER"]
    assert {f"{span.context.trace_id:032x}" for span in spans} == {token.trace_id}
