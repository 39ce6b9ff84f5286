"""A backend calls the gateway's model endpoint for its users."""

import secrets
import time

import httpx
import openai
import pytest

from ctxwire import Identity, Keyring, Store, current_conversation, propagate, use_token
from ctxwire.testing import signed_headers
from tests.proxy.chat.conftest import config_for
from tests.proxy.support import AUTH, KEYRING, gateway
from tests.support.chat import user

SERVICES = [{"key": "backend-key", "service": True}, {"key": "acme-key", "service": True, "tenant_id": "acme"}]
BODY = {"model": "m", "messages": [user("Hi")]}


@pytest.fixture(scope="module")
def url(served_model, served_service, redis_server):
    config = config_for(served_model, redis_server.url, app_id="of-the-model", audience="shop")
    config["auth"] = {"api_keys": AUTH["api_keys"] + SERVICES}
    config["routes"] = [{"prefix": "/orders", "upstream": served_service.url}]
    with gateway(config) as url:
        yield url


@pytest.fixture
async def backend(url, model):
    client = propagate(openai.DefaultAsyncHttpxClient(), allow=[url])
    async with openai.AsyncOpenAI(
        base_url=f"{url}/v1", api_key="backend-key", http_client=client, max_retries=0
    ) as sdk:
        yield sdk


@pytest.fixture
def mint():
    conversation_id = secrets.token_hex(4)

    def mint(user_id="alice", keyring=KEYRING, **claims):
        return keyring.mint(conversation_id, user_id=user_id, **{"tenant_id": "acme", "audience": "shop"} | claims)

    return mint


@pytest.fixture
def expired(mint, monkeypatch):
    then = time.time() - 3600
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: then)
        return mint()


@pytest.fixture
def post(url, model):
    def post(key, headers, path="/v1/chat/completions"):
        return httpx.post(url + path, json=BODY, headers={"authorization": f"Bearer {key}"} | headers).status_code

    return post


async def say(backend, text):
    await backend.chat.completions.create(model="m", messages=[user(text)])


async def test_the_token_names_the_user_and_the_conversation(backend, model, mint):
    owners = [mint(), mint("bob"), mint(tenant_id="other"), mint(app_id="crm"), mint(scenario_id="refund")]
    for _ in range(2):
        for number, token in enumerate(owners):
            with use_token(token):
                await say(backend, f"secret {number}")
    asked = [[message["content"] for message in request["messages"][::2]] for request in model.requests[len(owners) :]]
    assert asked == [[f"secret {number}"] * 2 for number in range(len(owners))]
    assert model.headers["authorization"] == "Bearer gateways-key"
    assert not [name for name in model.headers if "context" in name]


async def test_a_call_joins_the_turn_that_its_service_holds(backend, mint, redis_url, post):
    token = mint(actor_id="agent-7")
    async with Store.from_url(redis_url) as store:
        with use_token(token, store=store):
            async with current_conversation().turn():
                await say(backend, "one")
                assert post("backend-key", token.headers) == 409
                await current_conversation().append(user("two"))
            stored = await current_conversation().messages()
    assert [message.role for message in stored] == ["user", "assistant", "user"]
    assert {message.request_id for message in stored} == {token.request_id}


async def test_with_no_token_a_service_has_a_plain_proxy(backend, model, post):
    for _ in range(2):
        await say(backend, "Hi")
    assert post("backend-key", signed_headers(KEYRING, None, audience="shop")) == 200
    assert [request["messages"] for request in model.requests] == [[user("Hi")]] * 3
    assert [one.id for one in (await backend.models.list()).data] == ["m"]


def test_a_service_cannot_name_a_conversation_but_by_a_token(post, model, mint):
    named = {"x-conversation-id": "c1"}
    assert post("backend-key", named) == 403
    assert post("backend-key", named | signed_headers(KEYRING, None, audience="shop")) == 403
    assert post("backend-key", named | mint().headers) == 400
    assert model.requests == []
    assert post("backend-key", {"x-conversation-id": mint().conversation_id} | mint().headers) == 200


def test_a_services_bad_token_is_a_401(post, model, mint, expired):
    for token in expired, mint(audience="other"), mint(audience=None), mint(keyring=Keyring({"k1": "x" * 32})):
        assert post("backend-key", token.headers) == 401
    assert post("backend-key", {"x-ai-context-token": "e30"}) == 401
    assert model.requests == []


def test_a_services_key_can_be_kept_to_one_tenant(post, mint):
    assert [post("acme-key", mint(tenant_id=tenant).headers) for tenant in ("acme", "other")] == [200, 403]


@pytest.mark.parametrize("path", ["/orders", "/v1/conversations"])
def test_a_services_key_opens_nothing_else(post, mint, path):
    assert [post("backend-key", headers, path) for headers in ({}, mint().headers)] == [403, 403]


def test_any_other_key_is_refused_another_users_context(post, model, mint, expired):
    foreign = mint(keyring=Keyring({"k9": "x" * 32}))
    identity = signed_headers(KEYRING, None, user_id="alice", tenant_id="acme")
    for headers in mint().headers, mint("bob", tenant_id="other").headers, expired.headers, foreign.headers, identity:
        assert post("bob-key", headers) == 403
        assert post("bob-key", headers | {"x-conversation-id": "c1"}) == 403
    assert model.requests == []
    assert post("bob-key", mint("bob").headers) == 200


def test_a_users_own_key_and_token_use_the_tokens_conversation(post, model, mint):
    token = mint(app_id="crm")
    assert [post(key, token.headers) for key in ("backend-key", "alice-key", "alice-key")] == [200] * 3
    assert [len(request["messages"]) for request in model.requests] == [1, 3, 5]


def test_a_users_own_bad_token_is_a_401_and_not_an_empty_history(post, model, mint, expired):
    for token in expired, mint(audience="other"), mint(keyring=Keyring({"k1": "x" * 32})):
        assert post("alice-key", token.headers) == 401
    assert model.requests == []


def test_a_login_for_one_app_cannot_use_its_users_token_of_another(model, redis_url, mint):
    config = config_for(model, redis_url, audience="shop")
    with gateway(config, identify=lambda _: Identity("alice", "acme", app_id="crm")) as url:
        answers = [
            httpx.post(f"{url}/v1/chat/completions", json=BODY, headers=mint(app_id=app_id).headers)
            for app_id in ("crm", "billing")
        ]
    assert [answer.status_code for answer in answers] == [200, 403]


def test_a_token_alone_is_no_login(post, mint):
    assert post("wrong-key", mint().headers) == 401
