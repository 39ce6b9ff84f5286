import re
import threading

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from fastapi import FastAPI, HTTPException, WebSocket
from starlette.responses import JSONResponse
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from ctxwire import GatewayMiddleware, Identity, InvalidConfig, Keyring, Store, current_token
from ctxwire.testing import signed_headers
from tests.support.apps import echo, identify, request, service
from tests.support.chat import user
from tests.support.servers import free_port, serve

ALICE = {"x-user": "alice", "x-conversation-id": "c1"}


@pytest.fixture
def gateway(keyring):
    def build(endpoint=echo, **options):
        return service(endpoint, GatewayMiddleware, **{"keyring": keyring, "identify": identify, **options})

    return build


@pytest.fixture
def minted(keyring):
    def verify(response, audience=None):
        headers = response.json()["headers"]
        return keyring.verify(headers["x-ai-context-token"], headers["x-ai-context-signature"], audience=audience)

    return verify


async def test_it_mints_a_token_and_echoes_the_ids(gateway, minted):
    response = await request(gateway(), ALICE)
    token = minted(response)
    assert (token.conversation_id, token.user_id, token.tenant_id, token.context_version) == ("c1", "alice", "acme", 0)
    assert response.json()["user"] == "alice"
    assert response.json()["headers"]["x-trace-id"] == token.trace_id
    assert response.headers["x-conversation-id"] == "c1"
    assert response.headers["x-request-id"] == response.json()["headers"]["x-request-id"] == token.request_id


async def test_a_clients_request_and_trace_ids_are_kept_if_well_formed(gateway, minted):
    given = {"x-request-id": "req-1", "traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    token = minted(await request(gateway(), ALICE | given))
    assert (token.request_id, token.trace_id) == ("req-1", "a" * 32)
    assert minted(await request(gateway(), ALICE | {"x-trace-id": "c" * 32})).trace_id == "c" * 32

    token = minted(await request(gateway(), ALICE | {"x-request-id": "<b>", "traceparent": "junk"}))
    assert re.fullmatch("[0-9a-f]{64}", token.request_id + token.trace_id)


@pytest.mark.parametrize("headers", [{}, {"x-conversation-id": "c1"}, {"x-conversation-id": "not an id"}])
async def test_an_unknown_caller_gets_a_401_and_no_route_runs(gateway, headers):
    ran = []
    response = await request(gateway(ran.append), headers)
    assert (response.status_code, response.json()["type"], ran) == (401, "urn:ctxwire:unauthenticated", [])


async def test_a_request_with_no_conversation_has_no_token(gateway):
    response = await request(gateway(), {"x-user": "alice"})
    assert response.json()["user"] is None
    assert "x-conversation-id" not in response.headers


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/docs", 200),
        ("/docs/more", 401),
        ("/static/", 200),
        ("/static/css/app.v2.css", 200),
        ("/static", 401),
        ("/static-secret/x", 401),
        ("/static/%2e%2e/admin", 401),
        ("/static/%252e%252e/admin", 401),
        ("/static/x%5c..%5c..%5cadmin", 401),
    ],
)
async def test_exempt_takes_exact_paths_and_whole_folders(gateway, path, status):
    assert (await request(gateway(exempt=["/docs", "/static/*"]), path=path)).status_code == status


@pytest.mark.parametrize(
    ("path", "header", "expected"),
    [
        ("/chats/c7", None, "c7"),
        ("/chats/c7/messages", None, "c7"),
        ("/chats/c7/messages", "c7", "c7"),
        ("/teams/red/threads/t1", None, "t1"),
        ("/chats/", "c1", "c1"),
        ("/chatsx/c7", "c1", "c1"),
    ],
)
async def test_a_path_can_name_the_conversation(gateway, minted, path, header, expected):
    app = gateway(conversation_paths=["/chats/{conversation_id}", "/teams/{team}/threads/{conversation_id}"])
    response = await request(app, {"x-user": "alice"} | ({"x-conversation-id": header} if header else {}), path)
    assert minted(response).conversation_id == response.headers["x-conversation-id"] == expected


async def test_a_header_that_disagrees_with_the_path_is_a_400(gateway):
    app = gateway(conversation_paths=["/chats/{conversation_id}/messages"])
    response = await request(app, ALICE, "/chats/c7/messages")
    assert (response.status_code, "c1 and c7" in response.json()["detail"]) == (400, True)
    assert (await request(app, {"x-user": "alice"}, "/chats/a%20b/messages")).status_code == 400


@pytest.mark.parametrize("given", ["", "a b", "a/b", "x" * 129, "{a}", "é".encode()])
async def test_a_wrong_conversation_id_is_a_400(gateway, given):
    response = await request(gateway(), {**ALICE, "x-conversation-id": given})
    assert (response.status_code, response.json()["type"]) == (400, "urn:ctxwire:invalid-input")
    assert "x-request-id" in response.headers


async def test_two_conversation_ids_are_a_400(gateway):
    assert (await request(gateway(), [*ALICE.items(), ("x-conversation-id", "c2")])).status_code == 400


async def test_a_context_token_is_never_a_login(gateway, keyring):
    response = await request(gateway(), {"x-conversation-id": "c1", **signed_headers(keyring, "c1")})
    assert (response.status_code, response.headers["content-type"]) == (401, "application/problem+json")


async def test_a_clients_context_headers_are_dropped(gateway, keyring, minted):
    smuggled = {**signed_headers(keyring, user_id="bob"), "X-AI-Context-Turn": "0" * 32, "X_AI_Context_Token": "x"}
    smuggled |= signed_headers(keyring, None, user_id="bob")
    exempt = (await request(gateway(exempt=["/"]), smuggled)).json()
    assert not [name for name in exempt["headers"] if "context" in name]

    response = await request(gateway(), ALICE | smuggled)
    assert minted(response).user_id == "alice"
    assert len([name for name in response.json()["headers"] if "context" in name]) == 2


async def test_no_context_header_reaches_the_client(gateway):
    response = await request(gateway(lambda request: JSONResponse(None, headers=current_token().headers)), ALICE)
    assert response.status_code == 200
    assert not [name for name in response.headers if "context" in name]


async def test_it_can_mint_a_conversation_id(gateway, minted):
    app = gateway(mint_conversation_id=True, exempt=["/healthz"])
    first, second = [await request(app, {"x-user": "alice"}) for _ in range(2)]
    assert first.headers["x-conversation-id"] == minted(first).conversation_id != minted(second).conversation_id
    assert minted(await request(app, ALICE)).conversation_id == "c1"
    assert (await request(app)).status_code == 401
    assert (await request(app, path="/healthz")).status_code == 200


async def test_identify_overrides_the_app_and_scenario_of_the_settings(gateway, minted):
    async def agent(connection):
        return Identity(user_id="alice", scenario_id="billing", session_id="s1", actor_id="agent-7")

    app = gateway(identify=agent, app_id="shop", scenario_id="support", audience="prod", ttl=60)
    token = minted(await request(app, ALICE), "prod")
    assert (token.app_id, token.scenario_id, token.session_id, token.actor_id) == ("shop", "billing", "s1", "agent-7")
    assert token.exp - token.iat == 60


async def test_identify_can_refuse_with_its_own_status(gateway):
    async def forbid(connection):
        raise HTTPException(403, "Not your customer.", {"x-reason": "role"})

    response = await request(gateway(identify=forbid), ALICE)
    assert response.json() == {"status": 403, "title": "Forbidden", "detail": "Not your customer."}
    assert (response.status_code, response.headers["x-reason"]) == (403, "role")


async def test_a_plain_identify_runs_off_the_event_loop_and_may_return_a_coroutine(gateway):
    in_thread = gateway(identify=lambda connection: Identity(threading.current_thread().name))
    assert (await request(in_thread, ALICE)).json()["user"] != threading.current_thread().name
    assert (await request(gateway(identify=lambda connection: identify(connection)), ALICE)).json()["user"] == "alice"


async def test_with_a_store_the_token_has_the_version(gateway, minted, store):
    await store.conversation("c1", user_id="alice", tenant_id="acme", app_id="shop").append(user("a"), user("b"))
    assert minted(await request(gateway(store=store, app_id="shop"), ALICE)).context_version == 2


async def test_a_dead_store_is_a_503(gateway):
    async with Store.from_url(f"redis://127.0.0.1:{free_port()}", timeout=0.2) as store:
        assert (await request(gateway(store=store), ALICE)).status_code == 503


async def test_both_middlewares_work_in_one_app(keyring):
    app = service(keyring=keyring, required=True)
    app.add_middleware(GatewayMiddleware, keyring=keyring, identify=identify)
    assert (await request(app, ALICE)).json()["user"] == "alice"


def test_a_websocket_may_name_its_conversation_in_the_query(keyring):
    app = FastAPI()
    app.add_middleware(GatewayMiddleware, keyring=keyring, identify=identify)

    @app.websocket("/")
    async def socket(websocket: WebSocket):
        await websocket.accept()
        await websocket.send_text(current_token().conversation_id)
        await websocket.close()

    with serve(app) as url:
        url = url.replace("http", "ws") + "/?conversation_id=c9"
        with connect(url, additional_headers={"x-user": "alice"}, proxy=None) as websocket:
            assert websocket.recv() == websocket.response.headers["x-conversation-id"] == "c9"
        for target in url, url.partition("?")[0]:
            with pytest.raises(InvalidStatus, match="401"), connect(target, proxy=None):
                pass


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keyring": None}, "ctxwire keygen"),
        ({"keyring": Keyring({"k": Ed25519PrivateKey.generate().public_key()})}, "cannot mint"),
        ({"identify": None}, "identify"),
        ({"ttl": 0}, "ttl"),
        ({"exempt": ["/static*"]}, "exempt"),
        ({"conversation_paths": "/chats/{conversation_id}"}, "conversation_paths"),
        ({"conversation_paths": ["/chats/{id}"]}, "conversation_paths"),
        ({"conversation_paths": ["/{rest:path}/{conversation_id}"]}, "conversation_paths"),
        ({"app_id": ""}, "appId"),
    ],
)
def test_wrong_settings_fail_at_start_up(keyring, options, cause):
    with pytest.raises(InvalidConfig, match=cause):
        GatewayMiddleware(None, **{"keyring": keyring, "identify": identify, **options})
