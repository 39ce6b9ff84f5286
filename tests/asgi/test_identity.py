"""Who is calling, at the edge and behind it, with or without a conversation."""

import time
from dataclasses import asdict

import httpx
import jwt
import pytest
from starlette.responses import JSONResponse

from ctxwire import (
    GatewayMiddleware,
    Identity,
    JwtAuth,
    Keyring,
    bind_context,
    create_context_server,
    current_identity,
    current_token,
    extract,
    inject,
    propagate,
    use_token,
)
from ctxwire.testing import signed_headers, temporary_store
from tests.support.apps import identify, request, service
from tests.support.chat import user

HEADER = "X-AI-Context-Identity"
AGENT = Identity("alice", "acme", "shop", "refund", "s1", "agent-7")


async def whose(request):
    who = current_identity()
    return JSONResponse(who and who.user_id)


def an_hour_ago(monkeypatch, make):
    then = time.time() - 3600
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: then)
        return make()


@pytest.mark.parametrize("conversation_id", ["c1", None])
async def test_the_edge_and_each_service_behind_it_know_the_caller(keyring, conversation_id):
    seen = []

    def calling(next_app):
        async def endpoint(request):
            token = current_token()
            seen.append((current_identity(), token and token.conversation_id, request.headers["x-request-id"]))
            if next_app:
                client = propagate(httpx.AsyncClient(transport=httpx.ASGITransport(next_app)), allow=["http://next"])
                (await client.get("http://next")).raise_for_status()
            return JSONResponse(None)

        return endpoint

    options = {"keyring": keyring, "audience": "prod"}
    first = service(calling(service(calling(None), **options)), **options)
    edge = service(calling(first), GatewayMiddleware, identify=lambda connection: AGENT, **options)
    response = await request(edge, {"x-conversation-id": conversation_id} if conversation_id else {})
    assert seen == [(AGENT, conversation_id, response.headers["x-request-id"])] * 3


async def test_a_route_lists_the_callers_own_conversations(keyring):
    async def mine(request):
        who = current_identity()
        page = await store.conversations(user_id=who.user_id, tenant_id=who.tenant_id)
        return JSONResponse([one.conversation_id for one in page.items])

    async with temporary_store() as store:
        for name in "alice", "bob":
            await store.conversation(f"of-{name}", user_id=name, tenant_id="acme").append(user("Hi"))
        edge = service(mine, GatewayMiddleware, keyring=keyring, identify=identify)
        assert (await request(edge, {"x-user": "bob"})).json() == ["of-bob"]


@pytest.mark.parametrize(
    ("options", "statuses"),
    [({}, [401, 200, 200]), ({"required": True}, [401, 401, 200]), ({"required": False}, [200, 200, 200])],
)
async def test_by_default_a_service_needs_a_token_or_an_identity(keyring, options, statuses):
    app = service(whose, keyring=keyring, **options)
    callers = [{}, signed_headers(keyring, None), signed_headers(keyring)]
    assert [(await request(app, headers)).status_code for headers in callers] == statuses


async def test_a_bad_identity_is_refused_or_else_is_a_stranger(keyring, monkeypatch):
    good = signed_headers(keyring, None)[HEADER]
    header, _, proof = good.split(".")
    bobs_claims = signed_headers(keyring, None, user_id="bob")[HEADER].split(".")[1]
    token, signature = signed_headers(keyring).values()
    for headers in [
        signed_headers(Keyring({"k1": "x" * 32}), None),
        signed_headers(keyring, None, audience="elsewhere"),
        an_hour_ago(monkeypatch, lambda: signed_headers(keyring, None)),
        {HEADER: f"{header}.{bobs_claims}.{proof}"},
        {HEADER: signature.replace("..", f".{token}.")},
        {HEADER: ""},
        {HEADER: b"\xff.\xfe.\xfd"},
        {HEADER: "a.b." + "c" * 5000},
        [(HEADER, good), (HEADER, good)],
    ]:
        refused = await request(service(whose, keyring=keyring), headers)
        assert (refused.status_code, refused.json()["type"]) == (401, "urn:ctxwire:invalid-token")
        assert (await request(service(whose, keyring=keyring, required=False), headers)).json() is None


async def test_a_context_token_wins_over_an_identity(keyring):
    headers = signed_headers(keyring, user_id="alice") | signed_headers(keyring, None, user_id="bob")
    assert (await request(service(whose, keyring=keyring), headers)).json() == "alice"


async def test_an_identity_is_no_context_token_and_no_login(keyring, secret):
    signed = signed_headers(keyring, None, user_id="alice")[HEADER]
    assert jwt.decode(signed, secret, ["HS256"])["userId"] == "alice"
    header, claims, proof = signed.split(".")
    as_token = {"x-ai-context-token": claims, "x-ai-context-signature": f"{header}..{proof}"}
    assert "must have typ ctxwire+jwt" in (await request(service(keyring=keyring), as_token)).json()["detail"]

    edge = service(whose, GatewayMiddleware, keyring=keyring, identify=JwtAuth(secret=secret, user_claim="userId"))
    assert (await request(edge, {"authorization": f"Bearer {signed}", HEADER: signed})).status_code == 401


async def test_the_context_server_does_not_take_an_identity(keyring):
    server = create_context_server(temporary_store(), keyring=keyring)
    assert (await request(server, signed_headers(keyring, None), "/v1/conversation")).status_code == 401


async def test_a_service_that_trusts_every_caller_reads_an_identity_with_no_key(keyring):
    headers = signed_headers(keyring, None, user_id="alice")
    assert (await request(service(whose, allow_unsigned=True), headers)).json() == "alice"


def test_an_identity_goes_only_to_allowed_origins(keyring):
    echo = httpx.MockTransport(lambda request: httpx.Response(200, json=HEADER in request.headers))
    headers = signed_headers(keyring, None)
    with propagate(httpx.Client(transport=echo), allow=["http://ours"]) as client, extract(headers, keyring=keyring):
        assert client.get("http://ours").json() is True
        assert client.get("http://theirs", headers=headers).json() is False


def test_jobs_keep_the_identity(keyring):
    with extract(signed_headers(keyring, None, **asdict(AGENT)), keyring=keyring) as token:
        assert token is None
        message = inject({})
        bound = bind_context(current_identity)
        with use_token(None):
            assert current_identity() is None
        with use_token(keyring.mint("c1", user_id="bob")):
            assert current_identity() == Identity("bob")
    assert (current_identity(), bound()) == (None, AGENT)
    with extract(message, keyring=keyring):
        assert current_identity() == AGENT


def test_a_late_job_has_its_identity_only_within_the_grace(keyring, monkeypatch):
    message = an_hour_ago(monkeypatch, lambda: signed_headers(keyring, None, user_id="alice"))
    for grace, expected in (0, None), (7200, Identity("alice")):
        with extract(message, keyring=keyring, grace=grace):
            assert current_identity() == expected
