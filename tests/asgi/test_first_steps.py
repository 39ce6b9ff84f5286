"""What a new user sets up, and the mistakes that they make."""

import httpx
import pytest
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from ctxwire import (
    ApiKeys,
    ContextMiddleware,
    ConversationBusy,
    GatewayMiddleware,
    Identity,
    InvalidConfig,
    Store,
    current_conversation,
    propagate,
)
from ctxwire.testing import signed_headers, temporary_store
from tests.support.archives import count_rows
from tests.support.chat import alice, user


def chat_service(**options):
    app = FastAPI()
    app.add_middleware(ContextMiddleware, **options)

    @app.get("/")
    async def chat():
        return (await current_conversation().append(user("a"))).version

    @app.get("/stream")
    async def stream():
        async def pieces():
            async with current_conversation().turn():
                yield "a"

        return StreamingResponse(pieces())

    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://chat:8000")


async def test_the_environment_gives_the_keys_the_store_and_its_archive(monkeypatch, secret, redis_url, sqlite_url):
    monkeypatch.delenv("CTXWIRE_STORE", raising=False)
    with pytest.raises(InvalidConfig, match="CTXWIRE_STORE is not set"):
        Store.from_env()
    for name, value in {"KEYS": f"k1:hs256:{secret}", "STORE": redis_url, "ARCHIVE": sqlite_url}.items():
        monkeypatch.setenv(f"CTXWIRE_{name}", value)

    async with Store.from_env(service="chat") as store:
        chat, edge = propagate(chat_service(store=store), allow=["http://chat:8000"]), FastAPI()
        edge.add_middleware(GatewayMiddleware, identify=ApiKeys({"key": Identity("alice")}))

        @edge.get("/")
        async def forward():
            return (await chat.get("/")).json()

        client = httpx.AsyncClient(transport=httpx.ASGITransport(edge))
        answer = await client.get("http://edge/", headers={"authorization": "Bearer key", "x-conversation-id": "c1"})
        assert (answer.json(), (await alice(store).messages())[0].service) == (1, "chat")
    assert count_rows(sqlite_url)["entries"] == 1


@pytest.mark.parametrize(
    ("headers", "advice"),
    [({}, "propagate(client, allow=['http://chat:8000'])"), ({"x-conversation-id": "c1"}, "must pass the gateway")],
)
async def test_a_missing_token_is_explained_by_what_the_request_had(keyring, headers, advice):
    answer = await chat_service(keyring=keyring, required=False).get("/", headers=headers)
    assert (answer.status_code, advice in answer.json()["detail"]) == (400, True)


async def test_a_known_caller_with_no_conversation_is_told_to_name_one(keyring):
    answer = await chat_service(keyring=keyring).get("/", headers=signed_headers(keyring, None))
    assert (answer.status_code, "must send X-Conversation-Id" in answer.json()["detail"]) == (400, True)


async def test_a_turn_that_is_taken_inside_a_stream_points_to_hold_turn(keyring):
    async with temporary_store() as store, alice(store).turn():
        with pytest.raises(ConversationBusy, match="hold_turn"):
            await chat_service(keyring=keyring, store=store).get(
                "/stream", headers=signed_headers(keyring, "c1", user_id="alice")
            )
