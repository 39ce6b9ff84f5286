"""The rules of W3C Trace Context, at each way in."""

import asyncio

import httpx
import pytest
from opentelemetry.trace import SpanKind
from starlette.responses import JSONResponse

from ctxwire import GatewayMiddleware, Identity, extract, inject, propagate, use_token
from ctxwire.propagation.context import outgoing_headers
from ctxwire.wsgi import WSGIContextMiddleware
from tests.integrations.test_grpc import KINDS, async_call, blocking_call, grpc_server, handlers, once, twice
from tests.propagation.test_sessions import with_aiohttp, with_requests
from tests.proxy.support import Service, gateway
from tests.support.apps import identify, request, service
from tests.support.servers import serve, wait_until

TRACE = "5e" * 16
SPAN = "7a" * 8
PARENT = ("traceparent", f"00-{TRACE}-{SPAN}-01")


def two_calls():
    return [outgoing_headers(), outgoing_headers()]


async def endpoint(request):
    return JSONResponse(two_calls())


async def at_the_edge(keyring, headers):
    app = service(endpoint, GatewayMiddleware, keyring=keyring, identify=identify)
    return (await request(app, [("x-user", "alice"), *headers])).json()


async def in_a_service(keyring, headers):
    return (await request(service(endpoint, keyring=keyring, required=False), headers)).json()


async def under_wsgi(keyring, headers):
    calls = []

    def app(environ, start_response):
        calls.extend(two_calls())
        return []

    # httpx joins repeated headers as a WSGI server does.
    environ = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in httpx.Headers(headers).items()}
    WSGIContextMiddleware(app, keyring=keyring, required=False)(environ, None).close()
    return calls


async def over_grpc(keyring, headers):
    calls = []

    async def handle(request, call):
        calls.extend(two_calls())
        return b""

    # Metadata cannot hold a tab.
    metadata = [(name.lower(), value.replace("\t", " ")) for name, value in headers]
    async with grpc_server(True, handlers(handle, twice), keyring=keyring, required=False) as target:
        await async_call(target, "unary_unary", metadata=metadata)
    return calls


@pytest.fixture(
    params=[
        (at_the_edge, "conversation"),
        (at_the_edge, "identity"),
        (in_a_service, "conversation"),
        (in_a_service, "identity"),
        (in_a_service, "stranger"),
        (under_wsgi, "conversation"),
        (under_wsgi, "stranger"),
        (over_grpc, "conversation"),
        (over_grpc, "stranger"),
    ],
    ids=lambda param: f"{param[0].__name__}-{param[1]}",
)
def arrive(request, keyring, monkeypatch):
    """Returns a function that sends headers in, with no SDK at work, and gives those of two outgoing calls."""
    # This process has imported the SDK, which a service without one has not.
    monkeypatch.setattr("ctxwire.asgi.context.may_have_sdk", lambda: False)
    monkeypatch.setattr("ctxwire.telemetry.tracing.may_have_sdk", lambda: False)
    way_in, caller = request.param
    credential = {
        "conversation": keyring.mint("c1", user_id="alice").headers | {"x-conversation-id": "c1"},
        "identity": keyring.identities.mint(Identity("alice")).headers,
        "stranger": {},
    }[caller]
    return lambda *headers: way_in(keyring, [*credential.items(), *headers])


async def test_calls_share_a_trace_and_each_has_a_parent_id_of_its_own(arrive):
    for headers in [PARENT], []:
        first, second = await arrive(*headers)
        assert first["x-trace-id"] == second["x-trace-id"]
        assert (first["x-trace-id"] == TRACE) is bool(headers)
        assert len({first["x-span-id"], second["x-span-id"], SPAN}) == 3


async def test_a_later_version_is_read_as_far_as_it_is_known(arrive):
    sent_on = {
        f"07-{TRACE}-{SPAN}-01": "01",
        f"fe-{TRACE}-{SPAN}-00-more-fields": "00",
        f"\t00-{TRACE}-{SPAN}-02 ": "02",
        f"00-{TRACE}-{SPAN}-ff": "03",
    }
    for traceparent, flags in sent_on.items():
        call, _ = await arrive(("traceparent", traceparent))
        assert call["traceparent"] == f"00-{TRACE}-{call['x-span-id']}-{flags}"


async def test_a_malformed_traceparent_is_ignored_with_its_state(arrive):
    malformed = [
        f"ff-{TRACE}-{SPAN}-01",
        f"00-{TRACE}-{SPAN}-01-more",
        f"07-{TRACE}-{SPAN}-01more",
        f"00-{TRACE}-{'0' * 16}-01",
        f"00-{TRACE.upper()}-{SPAN}-01",
    ]
    for traceparent in malformed:
        call, _ = await arrive(("traceparent", traceparent), ("tracestate", "shop=1"))
        assert TRACE not in call["traceparent"].lower()
        assert "tracestate" not in call


# Not over gRPC, whose library passes on only the last.
@pytest.mark.parametrize("way_in", [at_the_edge, in_a_service, under_wsgi])
@pytest.mark.parametrize("first", [PARENT[1], f"07-{TRACE}-{SPAN}-01-more"], ids=["same", "later version"])
async def test_a_repeated_traceparent_is_ignored(keyring, way_in, first):
    call, _ = await way_in(keyring, [("traceparent", first), PARENT])
    assert TRACE not in call["traceparent"]


async def test_repeated_tracestate_headers_are_one_list(arrive):
    values = ["shop=1 ,\tbank= 2", "", "shop=old,,9@a@b=3"]
    call, _ = await arrive(PARENT, *[("tracestate", value) for value in values])
    assert call["tracestate"] == "shop=1,bank= 2,9@a@b=3"


def members(count, value="1"):
    return ",".join(f"k{number}={value}" for number in range(count))


@pytest.mark.parametrize(
    ("state", "sent_on"),
    [
        *[(f"good=1,{bad}", None) for bad in ("Shop=1", "a.b=1", "@a=1", "a =1", "a=", "a=b=c", "a", "a=é")],
        ("k" * 257 + "=1", None),
        ("k=" + "v" * 257, None),
        ("k" * 256 + "=1", "k" * 256 + "=1"),
        (members(32), members(32)),
        (members(33), None),
        (members(6, "v" * 100), members(4, "v" * 100)),
        (f"long={'v' * 200},{members(4, 'v' * 100)}", members(4, "v" * 100)),
    ],
    ids=lambda value: f"{value!s:.16}",
)
def test_a_faulty_tracestate_is_dropped_and_a_long_one_loses_whole_members(keyring, state, sent_on):
    with extract([PARENT, ("tracestate", state)], keyring=keyring):
        carrier = inject({"TraceState": "stale=1"})
    assert TRACE in carrier["traceparent"]
    assert {name.lower(): value for name, value in carrier.items()}.get("tracestate") == sent_on


async def test_an_sdk_that_is_only_imported_changes_nothing(keyring):
    first, second = await in_a_service(keyring, [PARENT, ("tracestate", "9@a@b=3")])
    assert len({first["x-span-id"], second["x-span-id"], SPAN}) == 3
    assert first["tracestate"] == "9@a@b=3"


async def test_an_exempt_path_and_a_message_with_no_trace_get_none(keyring):
    assert (await request(service(endpoint, keyring=keyring, exempt=["/"]), [PARENT])).json() == [{}, {}]
    with extract({}, keyring=keyring):
        assert inject({}) == {}


def test_the_gateway_relays_a_strangers_trace_and_no_faulty_state():
    upstream = Service()
    with serve(upstream.app) as url, gateway({"routes": [{"prefix": "/", "upstream": url, "public": True}]}) as proxy:
        seen = httpx.get(proxy, headers=[PARENT, ("tracestate", "Bad=1")]).json()["headers"]
    assert seen["traceparent"] == f"00-{TRACE}-{seen['x-span-id']}-01" != PARENT[1]
    assert "tracestate" not in seen


def spans_of(exporter, kind):
    return [span for span in exporter.get_finished_spans() if span.kind is kind]


def assert_each_call_has_a_span(exporter, count):
    [job] = spans_of(exporter, SpanKind.INTERNAL)
    calls = spans_of(exporter, SpanKind.CLIENT)
    assert [(call.name, call.parent.span_id) for call in calls] == [("ctxwire.call", job.context.span_id)] * count
    assert {span.parent.span_id for span in spans_of(exporter, SpanKind.SERVER)} == {c.context.span_id for c in calls}


async def test_with_an_sdk_each_http_call_is_a_span_that_the_next_service_hangs_from(
    keyring, global_provider, exporter
):
    with serve(service(keyring=keyring)) as url, use_token(keyring.mint("c1", user_id="alice")):
        async with propagate(httpx.AsyncClient(), allow=[url]) as client:
            await client.get(url)
        for poster in with_requests, with_aiohttp:
            async with poster([url]) as post:
                await post(url)
    assert_each_call_has_a_span(exporter, 3)


async def test_with_an_sdk_each_kind_of_grpc_call_is_a_span(keyring, global_provider, exporter):
    async with grpc_server(False, handlers(once, twice), keyring=keyring) as target:
        with use_token(keyring.mint("c1", user_id="alice")):
            for kind in KINDS:
                await async_call(target, kind)
                await asyncio.to_thread(blocking_call, target, kind)
    await asyncio.to_thread(wait_until, lambda: len(spans_of(exporter, SpanKind.CLIENT)) == 8, 20)
    assert_each_call_has_a_span(exporter, 8)


async def test_with_an_sdk_the_calls_of_an_unsampled_trace_differ_too(keyring, global_provider, exporter):
    first, second = await in_a_service(keyring, [("traceparent", f"00-{TRACE}-{SPAN}-00")])
    assert first["traceparent"] == f"00-{TRACE}-{first['x-span-id']}-00"
    assert first["x-span-id"] != second["x-span-id"]
    assert not exporter.get_finished_spans()
