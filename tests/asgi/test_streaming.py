"""Turns and replies around streamed responses, over real sockets."""

import asyncio
import contextvars
import gc
import threading
from contextlib import asynccontextmanager

import httpx
import pytest
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from ctxwire import ContextMiddleware, ConversationBusy, TurnLost, current_conversation
from ctxwire.conversation.messages import turns
from ctxwire.testing import signed_headers
from tests.support.apps import request, service
from tests.support.chat import contents, user
from tests.support.servers import eventually, serve


@pytest.fixture
def headers(keyring):
    return signed_headers(keyring, "c1", user_id="alice")


@pytest.fixture
def no_garbage_collector():
    gc.disable()
    yield
    gc.enable()


@asynccontextmanager
async def client_of(app, headers):
    with serve(app) as url:
        async with httpx.AsyncClient(base_url=url, headers=headers) as client:
            yield client


async def is_free(conversation):
    try:
        async with conversation.turn():
            return True
    except ConversationBusy:
        return False


def as_another_request(function, *arguments):
    return asyncio.create_task(function(*arguments), context=contextvars.Context())


async def test_the_turn_is_held_until_the_last_chunk_is_stored(keyring, store, conversation, headers):
    go_on = threading.Event()

    async def endpoint(request):
        await current_conversation().hold_turn()

        async def body():
            async with current_conversation().reply() as reply:
                for word in ("first ", "last"):
                    reply.add(word)
                    yield word
                    await asyncio.to_thread(go_on.wait, 10)

        return StreamingResponse(body())

    async with client_of(service(endpoint, keyring=keyring, store=store), headers) as client:
        async with client.stream("GET", "/") as response:
            chunks = response.aiter_text()
            assert await anext(chunks) == "first "
            busy = await client.get("/")
            go_on.set()
            assert [chunk async for chunk in chunks] == ["last"]
        assert (busy.status_code, busy.json()["type"]) == (409, "urn:ctxwire:conversation-busy")
        assert await contents(conversation) == ["first last"]
        # The turn is free by the time a response ends, so a client need not pause between messages.
        assert {(await client.get("/")).status_code for _ in range(20)} == {200}


@pytest.mark.usefixtures("no_garbage_collector")
@pytest.mark.parametrize("turn_in_body", [False, True], ids=["hold_turn", "turn"])
@pytest.mark.parametrize("flooding", [False, True], ids=["waiting-for-upstream", "waiting-for-client"])
async def test_when_the_client_leaves_everything_is_released(
    keyring, store, conversation, headers, turn_in_body, flooding, caplog
):
    upstream_cancelled = threading.Event()

    async def model(request):
        async def tokens():
            yield "half"
            while flooding:
                yield "." * 2**16
                await asyncio.sleep(0)
            await asyncio.Event().wait()

        # Starlette runs the task once the response has ended, which only a disconnect can bring about.
        return StreamingResponse(tokens(), background=BackgroundTask(upstream_cancelled.set))

    async def endpoint(request):
        conversation = current_conversation()
        if not turn_in_body:
            await conversation.hold_turn()

        async def body():
            async with (
                conversation.turn(),
                conversation.reply() as reply,
                httpx.AsyncClient() as client,
                client.stream("GET", model_url) as upstream,
            ):
                async for text in upstream.aiter_text():
                    reply.add(text[:4])
                    yield text

        return StreamingResponse(body())

    with serve(service(model, keyring=keyring, required=False)) as model_url:
        async with client_of(service(endpoint, keyring=keyring, store=store), headers) as client:
            async with client.stream("GET", "/") as response:
                chunks = response.aiter_raw()
                await anext(chunks)
                # Long enough for the socket's buffers to fill.
                await asyncio.sleep(0.5 * flooding)
            await chunks.aclose()
            await eventually(lambda: is_free(conversation))
            [message] = await conversation.messages()
            assert await asyncio.to_thread(upstream_cancelled.wait, 10)
    assert message.content.startswith("half")
    assert message.metadata == {"incomplete": True}
    assert not caplog.records


async def test_a_failing_route_releases_its_turn(keyring, store, conversation, headers):
    async def endpoint(request):
        await current_conversation().hold_turn()
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await request(service(endpoint, keyring=keyring, store=store), headers)
    assert await is_free(conversation)


async def test_a_background_task_writes_after_the_turn(keyring, store, conversation, headers):
    async def afterwards():
        async with conversation_of_rival.turn():
            await current_conversation().append(user("note"))

    async def endpoint(request):
        await current_conversation().hold_turn()
        return JSONResponse(None, background=BackgroundTask(afterwards))

    conversation_of_rival = store.conversation("c1", user_id="alice", actor_id="agent")
    await request(service(endpoint, keyring=keyring, store=store), headers)
    assert await contents(conversation) == ["note"]


async def test_a_task_that_outlives_the_request_keeps_its_own_reply(keyring, store, conversation, headers):
    begun, request_over, tasks = asyncio.Event(), asyncio.Event(), []

    async def answer(conversation):
        async with conversation.turn(), conversation.reply() as reply:
            begun.set()
            await request_over.wait()
            reply.add("whole")

    async def endpoint(request):
        tasks.append(asyncio.create_task(answer(current_conversation())))
        await begun.wait()
        return JSONResponse(None, 202)

    await request(service(endpoint, keyring=keyring, store=store), headers)
    assert not await is_free(conversation)
    request_over.set()
    await tasks[0]
    assert [(message.content, message.metadata) for message in await conversation.messages()] == [("whole", {})]


@pytest.mark.parametrize("inner", [None, GZipMiddleware, BaseHTTPMiddleware], ids=["plain", "gzip", "base"])
@pytest.mark.parametrize("handle", ["current", "made"])
async def test_a_turn_block_that_returns_a_stream_lasts_until_the_reply_is_stored(
    keyring, store, conversation, headers, inner, handle
):
    was_free = []

    async def body(own):
        async with own.reply() as reply:
            for word in "first ", "last":
                was_free.append(await as_another_request(is_free, conversation))
                reply.add(word)
                yield word

    async def endpoint(request):
        own = (
            current_conversation() if handle == "current" else store.conversation("c1", user_id="alice", actor_id="bot")
        )
        async with own.turn():
            return StreamingResponse(body(own))

    options = {"dispatch": lambda request, call_next: call_next(request)} if inner is BaseHTTPMiddleware else {}
    app = Starlette(routes=[Route("/", endpoint)], middleware=[Middleware(inner, **options)] if inner else [])
    assert (await request(ContextMiddleware(app, keyring=keyring, store=store), headers)).text == "first last"
    assert was_free == [False, False]
    assert await contents(conversation) == ["first last"]
    assert await is_free(conversation)


async def test_a_stream_whose_turn_was_taken_over_stores_nothing(keyring, store, conversation, headers):
    async def body():
        async with store.conversation("c1", user_id="alice", actor_id="agent").turn(take_over=True):
            with pytest.raises(TurnLost):
                await current_conversation().append(user("late"))
        yield "done"

    async def endpoint(request):
        async with current_conversation().turn():
            return StreamingResponse(body())

    assert (await request(service(endpoint, keyring=keyring, store=store), headers)).text == "done"
    assert await contents(conversation) == []


async def test_a_route_that_goes_on_after_its_block_holds_up_neither_itself_nor_others(
    keyring, store, conversation, headers, monkeypatch
):
    monkeypatch.setattr(turns, "_PARKED_SECONDS", 0.5)

    async def endpoint(request):
        for text in "ab":
            async with current_conversation().turn():
                await current_conversation().append(user(text))
        was_free = await as_another_request(is_free, conversation)
        await current_conversation().append(user("under no turn"))
        return JSONResponse(was_free)

    assert (await request(service(endpoint, keyring=keyring, store=store), headers)).json() is True
    assert await contents(conversation) == ["a", "b", "under no turn"]


async def test_a_service_further_down_takes_a_parked_turn_at_once(keyring, store, headers, monkeypatch):
    monkeypatch.setattr(turns, "_PARKED_SECONDS", 3600)

    async def further_down(request):
        return JSONResponse(await is_free(current_conversation()))

    async def endpoint(_):
        async with current_conversation().turn():
            pass
        answer = await as_another_request(request, service(further_down, keyring=keyring, store=store), headers)
        return JSONResponse(answer.json())

    assert (await request(service(endpoint, keyring=keyring, store=store), headers)).json() is True
