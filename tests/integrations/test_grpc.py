import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import grpc
import httpx
import pytest
from opentelemetry import trace
from starlette.responses import JSONResponse

from ctxwire import (
    ContextExecutor,
    GatewayMiddleware,
    ResultQueue,
    Store,
    blocking,
    current_conversation,
    current_identity,
    current_token,
    extract,
    use_token,
)
from ctxwire.integrations.grpc import (
    AsyncServerInterceptor,
    ClientInterceptor,
    ServerInterceptor,
    async_client_interceptors,
)
from ctxwire.testing import signed_headers, temporary_store
from tests.conversation.queue.test_result_queue import drain
from tests.support.apps import identify, seen_user, service
from tests.support.chat import calling, user
from tests.support.servers import serve

KINDS = ["unary_unary", "unary_stream", "stream_unary", "stream_stream"]
NO_PROXY = [("grpc.enable_http_proxy", 0)]


def whose(request):
    if request == b"missing":
        blocking(current_conversation()).header()
    return str(seen_user()).encode()


def once(request, call):
    return whose(request)


def twice(request, call):
    yield whose(request)
    yield whose(request)


async def async_once(request, call):
    return whose(request)


async def async_twice(request, call):
    for _ in range(2):
        yield whose(request)


def handlers(unary, streaming):
    methods = {
        kind: getattr(grpc, f"{kind}_rpc_method_handler")(streaming if kind.endswith("stream") else unary)
        for kind in KINDS
    }
    return [grpc.method_handlers_generic_handler("Test", methods | {"Open": methods["unary_unary"]})]


@asynccontextmanager
async def grpc_server(is_async, served, *outer, **guard):
    with ThreadPoolExecutor(1) as pool:
        if is_async:
            server = grpc.aio.server(pool, served, [*outer, AsyncServerInterceptor(**guard)])
        else:
            server = grpc.server(pool, served, [ServerInterceptor(**guard)])
        target = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        await server.start() if is_async else server.start()
        try:
            yield target
        finally:
            await server.stop(None) if is_async else server.stop(None).wait()
            # Not on the event loop, which a blocking handler's thread still needs in order to end its stream.
            await asyncio.to_thread(pool.shutdown)


@pytest.fixture(params=["blocking", "asyncio", "blocking handlers on asyncio"])
async def target(request, keyring):
    served = handlers(async_once, async_twice) if request.param == "asyncio" else handlers(once, twice)
    guard = {"keyring": keyring, "required": True, "exempt": ["/Test/Open"]}
    async with temporary_store() as store, grpc_server("asyncio" in request.param, served, store=store, **guard) as at:
        yield at


async def async_call(target, kind, request=b"", method=None, **options):
    async with grpc.aio.insecure_channel(target, NO_PROXY, interceptors=async_client_interceptors()) as channel:
        stub = getattr(channel, kind)(f"/Test/{method or kind}")
        call = stub(iter([request]) if kind.startswith("stream") else request, timeout=20, **options)
        return [piece async for piece in call] if kind.endswith("stream") else [await call]


def blocking_call(target, kind, **options):
    with grpc.intercept_channel(grpc.insecure_channel(target, NO_PROXY), ClientInterceptor()) as channel:
        stub = getattr(channel, kind)(f"/Test/{kind}")
        answer = stub(iter([b""]) if kind.startswith("stream") else b"", timeout=20, **options)
        return list(answer) if kind.endswith("stream") else [answer]


async def test_an_interceptor_takes_a_blocking_store_and_the_environments_keys(keyring, secret, monkeypatch):
    monkeypatch.setenv("CTXWIRE_KEYS", f"k1:hs256:{secret}")
    async with temporary_store() as store:
        served = handlers(lambda *_: b"%d" % blocking(current_conversation()).version(), twice)
        async with grpc_server(False, served, store=blocking(store)) as target:
            with use_token(keyring.mint("c1", user_id="alice")):
                assert await async_call(target, "unary_unary") == [b"0"]


async def test_every_kind_of_call_carries_the_context_and_leaves_none_behind(target, keyring):
    stale = {"metadata": (("x-ai-context-token", "e30"), ("other", "kept"))}
    for kind in KINDS:
        with use_token(keyring.mint("c1", user_id=kind)):
            expected = [kind.encode()] * (2 if kind.endswith("stream") else 1)
            assert await async_call(target, kind, **stale) == expected
            assert await asyncio.to_thread(blocking_call, target, kind, **stale) == expected
    assert await async_call(target, "unary_unary", method="Open") == [b"None"]


@pytest.mark.parametrize("kind", KINDS[:2])
async def test_errors_become_statuses(target, keyring, kind):
    with pytest.raises(grpc.RpcError) as refused:
        await async_call(target, kind)
    with use_token(keyring.mint("c1", user_id="alice")), pytest.raises(grpc.RpcError) as missing:
        await async_call(target, kind, b"missing")
    assert (refused.value.code(), missing.value.code()) == (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.NOT_FOUND)
    assert missing.value.trailing_metadata()["x-ctxwire-error"] == "urn:ctxwire:conversation-not-found"


async def test_a_caller_who_leaves_a_stream_frees_its_turn_and_its_half_is_stored(keyring):
    async def answer(request, call):
        await (conversation := current_conversation()).hold_turn()
        async with conversation.reply() as reply:
            while True:
                reply.add("x")
                yield b"x"

    async with (
        temporary_store() as store,
        grpc_server(True, handlers(once, answer), keyring=keyring, store=store) as target,
        grpc.aio.insecure_channel(target, NO_PROXY, interceptors=async_client_interceptors()) as channel,
    ):
        with use_token(keyring.mint("c1", user_id="alice")):
            await (call := channel.unary_stream("/Test/unary_stream")(b"")).read()
        call.cancel()
        async with (conversation := store.conversation("c1", user_id="alice")).turn(wait=10):
            assert (await conversation.messages())[0].metadata["incomplete"]


@pytest.mark.usefixtures("global_provider")
async def test_over_http_grpc_a_thread_and_the_queue_there_is_one_conversation_and_one_trace(
    keyring, redis_url, exporter
):
    async def at_the_edge(request):
        async with (conversation := current_conversation()).turn():
            await conversation.append(user("Where is it?"))
            await async_call(target, "unary_unary")
        return JSONResponse([current_token().trace_id, current_token().request_id])

    def over_grpc(request, call):
        [tool_call] = blocking(current_conversation()).append(calling("a")).tool_calls
        with ContextExecutor(1) as pool:
            pool.submit(in_a_thread, tool_call).result()
        return b""

    def in_a_thread(tool_call):
        with trace.get_tracer("test").start_as_current_span("tool"):
            blocking(queue).publish(tool_call, {"state": "shipped"})

    async with (
        Store.from_url(redis_url) as store,
        grpc_server(False, handlers(over_grpc, twice), keyring=keyring, store=store) as target,
    ):
        queue = ResultQueue(store)
        with serve(service(at_the_edge, GatewayMiddleware, keyring=keyring, identify=identify, store=store)) as url:
            trace_id, request_id = httpx.get(url, headers={"x-user": "alice", "x-conversation-id": "c1"}).json()
        await drain(queue, keyring)
        spans = exporter.get_finished_spans()
        [listed] = (await store.conversations(tenant_id="acme")).items
        messages = await store.conversation(listed.conversation_id, user_id="alice", tenant_id="acme").messages()
        blocking(store).close()

    assert [(one.role, one.request_id) for one in messages] == [(r, request_id) for r in ("user", "assistant", "tool")]
    assert json.loads(messages[-1].content) == {"state": "shipped"}
    assert {"ctxwire.service", "tool", "ctxwire.job"} < {span.name for span in spans}
    assert {f"{span.context.trace_id:032x}" for span in spans} == {trace_id}
    assert spans[-1].parent.span_id == next(span for span in spans if span.name == "tool").context.span_id


async def test_another_interceptor_can_iterate_over_a_stream_and_a_task_groups_error_is_a_status(keyring):
    class Outer(grpc.aio.ServerInterceptor):
        async def intercept_service(self, continuation, details):
            inner = await continuation(details)

            async def stream(request, call):
                async for response in inner.unary_stream(request, call):
                    yield response

            return grpc.unary_stream_rpc_method_handler(stream)

    async def answer(request, call):
        yield whose(b"")
        if request:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(current_conversation().header())

    async with (
        temporary_store() as store,
        grpc_server(True, handlers(once, answer), Outer(), keyring=keyring, store=store) as target,
    ):
        with use_token(keyring.mint("c1", user_id="alice")):
            assert await async_call(target, "unary_stream") == [b"alice"]
            with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
                await async_call(target, "unary_stream", b"missing")


@pytest.mark.parametrize("is_async", [False, True])
async def test_by_default_a_caller_must_be_known_with_or_without_a_conversation(keyring, is_async):
    def who(request, call):
        return current_identity().user_id.encode()

    async def async_who(request, call):
        return who(request, call)

    async with grpc_server(is_async, handlers(async_who if is_async else who, twice), keyring=keyring) as target:
        with extract(signed_headers(keyring, None, user_id="alice"), keyring=keyring):
            assert await async_call(target, "unary_unary") == [b"alice"]
        with pytest.raises(grpc.RpcError) as refused:
            await async_call(target, "unary_unary")
    assert refused.value.code() == grpc.StatusCode.UNAUTHENTICATED
