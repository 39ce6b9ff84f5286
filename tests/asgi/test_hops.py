"""A gateway and three services, each with its own server, event loop and store connection."""

import asyncio
import random
from contextlib import ExitStack, asynccontextmanager

import httpx
import pytest
from starlette.background import BackgroundTask
from starlette.responses import JSONResponse

from ctxwire import (
    AsyncPropagatingTransport,
    GatewayMiddleware,
    current_conversation,
    current_token,
    use_token,
)
from tests.support.apps import identify, service
from tests.support.chat import contents, user
from tests.support.servers import eventually, serve


def client_for(url):
    return httpx.AsyncClient(transport=AsyncPropagatingTransport(allow=[url]), base_url=url, timeout=60)


def closing(app, client):
    @asynccontextmanager
    async def lifespan(app):
        async with client:
            yield

    app.router.lifespan_context = lifespan
    return app


async def test_200_interleaved_requests_of_20_users_never_cross(keyring, store, open_store):
    dice = random.Random(2)
    # As many as httpx opens. Its own queue compares each waiting request with each connection, again and again.
    connections = asyncio.Semaphore(100)

    def hop(name, client, writes=True):
        async def endpoint(request):
            tag, conversation = request.query_params["tag"], current_conversation() if writes else None
            await asyncio.sleep(dice.random() / 100)
            seen = []
            if writes:
                seen = [text for text in await contents(conversation) if text.startswith(f"{tag} ")]
                await conversation.append(user(f"{tag} {name}"))
            later = (await client.get("/", params={"tag": tag})).json() if client else []
            token = current_token()
            return JSONResponse([[token.user_id, token.request_id, seen], *later])

        return endpoint

    with ExitStack() as stack:
        client = None
        for name in ("c", "b", "a"):
            app = service(hop(name, client), keyring=keyring, store=open_store(timeout=30), required=True)
            client = client_for(stack.enter_context(serve(closing(app, client) if client else app)))
        gateway = service(hop("gateway", client, writes=False), GatewayMiddleware, keyring=keyring, identify=identify)

        async with httpx.AsyncClient(base_url=stack.enter_context(serve(closing(gateway, client))), timeout=60) as edge:

            async def send(user_id, tag):
                headers = {"x-user": user_id, "x-conversation-id": "same-for-all", "x-request-id": tag}
                async with connections:
                    hops = (await edge.get("/", params={"tag": tag}, headers=headers)).json()
                # Each service also read what the one before it wrote.
                written = [[], [], [f"{tag} a"], [f"{tag} a", f"{tag} b"]]
                assert hops == [[user_id, tag, seen] for seen in written]

            requests = [(f"u{number}", f"u{number}.{turn}") for number in range(20) for turn in range(10)]
            dice.shuffle(requests)
            await asyncio.gather(*(send(*request) for request in requests))

    for number in range(20):
        messages = await store.conversation("same-for-all", user_id=f"u{number}", tenant_id="acme").messages()
        expected = [(f"u{number}.{turn}", f"u{number}.{turn} {name}") for turn in range(10) for name in "abc"]
        assert sorted((message.request_id, message.content) for message in messages) == expected


@pytest.fixture
async def downstream(keyring, store):
    """A client of a service that takes the turn and writes, or writes in the background."""
    upstream_done = asyncio.Event()

    async def write_later():
        await upstream_done.wait()
        await current_conversation().append(user("background"))

    async def endpoint(request):
        if request.url.path == "/later":
            return JSONResponse(None, background=BackgroundTask(write_later))
        if request.url.path == "/done":
            upstream_done.set()
        elif request.url.path == "/write":
            await current_conversation().append(user("downstream"))
        else:
            async with current_conversation().turn():
                await current_conversation().append(user("downstream"))
        return JSONResponse(None)

    with serve(service(endpoint, keyring=keyring, store=store, exempt=["/done"])) as url:
        async with client_for(url) as client:
            yield client


async def test_a_service_further_down_joins_the_turn_and_does_not_end_it(keyring, store, downstream):
    token = keyring.mint("c1", user_id="alice")
    with use_token(token, store=store):
        async with current_conversation().turn():
            assert (await downstream.get("/turn")).status_code == 200
            await current_conversation().append(user("upstream"))
            with use_token(keyring.mint("c1", user_id="alice")):
                assert (await downstream.get("/turn")).status_code == 409
        assert (await downstream.get("/turn")).status_code == 200
        assert await contents(current_conversation()) == ["downstream", "upstream", "downstream"]


async def test_a_service_further_down_is_fenced_with_its_caller(keyring, store, downstream):
    agent = store.conversation("c1", user_id="alice", actor_id="agent")
    with use_token(keyring.mint("c1", user_id="alice"), store=store):
        async with current_conversation().turn(), agent.turn(take_over=True):
            for path in ("/turn", "/write"):
                assert (await downstream.get(path)).json()["type"] == "urn:ctxwire:turn-lost"
    assert await contents(agent) == []


async def test_its_background_task_is_no_part_of_the_turn(keyring, store, conversation, downstream):
    with use_token(keyring.mint("c1", user_id="alice"), store=store):
        async with current_conversation().turn():
            await downstream.get("/later")
    await downstream.get("/done")
    await eventually(conversation.messages)
    assert await contents(conversation) == ["background"]
