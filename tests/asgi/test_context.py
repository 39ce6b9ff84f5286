import asyncio
import base64
import json
import subprocess
import sys

import httpx
import pytest
from fastapi import BackgroundTasks, Depends, FastAPI, WebSocket
from starlette.background import BackgroundTask
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import JSONResponse, StreamingResponse
from starlette.testclient import TestClient
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import ctxwire
from ctxwire import ContextMiddleware, InvalidConfig, Keyring, current_conversation, propagate
from ctxwire.testing import signed_headers
from tests.support.apps import request, seen_user, service
from tests.support.servers import serve

LEGACY = {
    "conversationId": "c1",
    "userId": "alice",
    "tenantId": "acme",
    "traceId": "trace_17",
    "requestId": "req_1",
    "contextVersion": 3,
}


def unsigned(claims):
    return {"x-ai-context-token": base64.urlsafe_b64encode(json.dumps(claims).encode()).decode()}


def assert_problem(response, status, kind):
    assert response.status_code == response.json()["status"] == status
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["type"] == f"urn:ctxwire:{kind}"


async def test_a_required_token_is_needed_on_every_path_that_is_not_exempt(keyring):
    strict = service(keyring=keyring, required=True, exempt=["/healthz"])
    assert_problem(await request(strict), 401, "invalid-token")
    assert (await request(strict, path="/healthz")).status_code == 200
    assert (await request(strict, signed_headers(keyring, user_id="alice"))).json()["user"] == "alice"


async def test_every_kind_of_bad_token_is_a_401(keyring):
    good = signed_headers(keyring)
    token, signature = good.items()
    for headers in [
        signed_headers(Keyring({"k1": "x" * 32})),
        signed_headers(keyring, audience="elsewhere"),
        unsigned(LEGACY),
        [token],
        [signature],
        [token, token, signature],
        [(token[0].encode(), b"\xff\xfe"), signature],
        {**good, "x-ai-context-turn": "f" * 5000},
        {**good, token[0]: "A" * 5000},
    ]:
        response = await request(service(keyring=keyring), headers)
        assert_problem(response, 401, "invalid-token")
        assert "www-authenticate" in response.headers


async def test_an_older_gateways_unsigned_token_is_accepted_on_request_and_forwarded():
    async def forward(request):
        async with propagate(httpx.AsyncClient(), allow=[url]) as client:
            return JSONResponse((await client.get(url)).json())

    with serve(service(allow_unsigned=True)) as url:
        echoed = (await request(service(forward, allow_unsigned=True), unsigned(LEGACY))).json()
    assert echoed["user"] == "alice"
    assert echoed["headers"].items() >= {**unsigned(LEGACY), "x-trace-id": "trace_17"}.items()
    assert "x-ai-context-signature" not in echoed["headers"]
    for claims in ({**LEGACY, "exp": 1}, {**LEGACY, "junk": "x" * 4000}, [LEGACY]):
        assert_problem(await request(service(allow_unsigned=True), unsigned(claims)), 401, "invalid-token")


def test_unsafe_settings_fail_at_start_up(keyring):
    with pytest.raises(InvalidConfig, match="ctxwire keygen"):
        ContextMiddleware(None)
    with pytest.raises(InvalidConfig, match="cannot be combined"):
        ContextMiddleware(None, keyring=keyring, allow_unsigned=True)
    with pytest.raises(InvalidConfig, match="list of paths"):
        ContextMiddleware(None, keyring=keyring, exempt="/healthz")


@pytest.mark.parametrize("middleware", ["ContextMiddleware", "GatewayMiddleware, identify=print"])
def test_a_wrong_setting_in_add_middleware_stops_the_server(middleware):
    program = f"""
import fastapi, uvicorn, ctxwire
app = fastapi.FastAPI()
app.add_middleware(ctxwire.{middleware}, keyring=None)
uvicorn.run(app, host="127.0.0.1", port=0)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=30)
    assert done.returncode != 0
    assert "ctxwire keygen" in done.stderr


async def test_with_no_lifespan_a_wrong_setting_fails_every_request(keyring):
    app = service(keyring=keyring, allow_unsigned=True)
    for _ in range(2):
        with pytest.raises(InvalidConfig, match="cannot be combined"):
            await request(app, unsigned(LEGACY))


async def test_exempt_paths_are_those_of_the_mounted_app(keyring):
    app = FastAPI()
    app.mount("/api", service(keyring=keyring, required=True, exempt=["/healthz"]))
    assert [(await request(app, path=path)).status_code for path in ("/api/healthz", "/api/other")] == [200, 401]


def test_a_route_that_returns_the_token_gives_away_no_credential(keyring):
    app, headers = FastAPI(), signed_headers(keyring, user_id="alice")
    app.add_middleware(ContextMiddleware, keyring=keyring)
    app.get("/")(lambda: ctxwire.current_token())
    response = TestClient(app).get("/", headers=headers)
    assert response.json()["user_id"] == "alice"
    assert not any(value in response.text for value in headers.values())


def test_a_large_post_leaves_no_token_for_the_next_request_on_its_connection(keyring):
    with serve(service(keyring=keyring, required=False)) as url, httpx.Client(base_url=url) as client:
        for size in (70_000, 1_000_000):
            first = client.post("/", content=b"x" * size, headers=signed_headers(keyring, user_id="alice"))
            second = client.get("/")
            assert first.extensions["network_stream"] is second.extensions["network_stream"]
            assert (first.json()["user"], second.json()["user"]) == ("alice", None)


def test_nor_does_it_while_its_background_task_still_runs(keyring):
    done = asyncio.Event()

    async def endpoint(request):
        if await request.body():
            return JSONResponse(seen_user(), background=BackgroundTask(done.wait))
        user_id = seen_user()
        done.set()
        return JSONResponse(user_id)

    with serve(service(endpoint, keyring=keyring, required=False)) as url, httpx.Client(base_url=url) as client:
        first = client.post("/", content=b"x" * 1_000_000, headers=signed_headers(keyring, user_id="alice"))
        assert (first.json(), client.get("/").json()) == ("alice", None)


@pytest.mark.parametrize("base_middleware", ["none", "inside", "outside"])
def test_the_token_is_present_wherever_fastapi_runs_code(keyring, base_middleware, caplog):
    app, in_background = FastAPI(), []

    @app.get("/def")
    def in_thread(from_dependency=Depends(seen_user)):  # noqa: B008
        return [seen_user(), from_dependency]

    @app.get("/stream")
    async def stream():
        async def body():
            yield seen_user()

        return StreamingResponse(body())

    @app.get("/sync-stream")
    async def sync_stream():
        return StreamingResponse(seen_user() for _ in range(2))

    @app.get("/background")
    async def background(tasks: BackgroundTasks):
        tasks.add_task(lambda: in_background.append(seen_user()))

    async def pass_on(request, call_next):
        return await call_next(request)

    for position in ("inside", "ctxwire", "outside"):
        if position == "ctxwire":
            app.add_middleware(ContextMiddleware, keyring=keyring)
        elif position == base_middleware:
            app.add_middleware(BaseHTTPMiddleware, dispatch=pass_on)

    with serve(app) as url, httpx.Client(base_url=url, headers=signed_headers(keyring, user_id="alice")) as client:
        assert client.get("/def").json() == ["alice", "alice"]
        assert client.get("/stream").text == "alice"
        assert client.get("/sync-stream").text == "alicealice"
        client.get("/background")
    assert in_background == ["alice"]
    assert not caplog.records


def test_a_websocket_has_the_token_and_a_bad_one_is_refused_at_the_handshake(keyring):
    app = FastAPI()
    app.add_middleware(ContextMiddleware, keyring=keyring)

    @app.websocket("/")
    async def socket(websocket: WebSocket):
        await websocket.accept()
        await websocket.send_text(f"{await websocket.receive_text()} {seen_user()}")
        await websocket.close()

    with serve(app) as url:
        url = url.replace("http", "ws")
        with connect(url, additional_headers=signed_headers(keyring, user_id="alice"), proxy=None) as websocket:
            websocket.send("hello")
            assert websocket.recv() == "hello alice"
        with pytest.raises(InvalidStatus, match="401"), connect(url, additional_headers=unsigned(LEGACY), proxy=None):
            pass


def test_an_error_closes_an_open_websocket_with_its_status(keyring):
    app = FastAPI()
    app.add_middleware(ContextMiddleware, keyring=keyring)

    @app.websocket("/")
    async def socket(websocket: WebSocket):
        await websocket.accept()
        raise ctxwire.ConversationBusy("why")

    with (
        serve(app) as url,
        connect(url.replace("http", "ws"), additional_headers=signed_headers(keyring), proxy=None) as websocket,
        pytest.raises(ConnectionClosed) as closed,
    ):
        websocket.recv()
    assert (closed.value.rcvd.code, closed.value.rcvd.reason) == (4409, "urn:ctxwire:conversation-busy")


async def test_a_server_without_denial_responses_gets_a_close(keyring):
    sent = []

    async def send(message):
        sent.append(message)

    scope = {"type": "websocket", "path": "/", "headers": []}
    await ContextMiddleware(None, keyring=keyring, required=True)(scope, None, send)
    assert sent == [{"type": "websocket.close", "code": 1008}]


@pytest.mark.parametrize(
    ("error", "status", "kind"),
    [
        (ctxwire.InvalidInput("why"), 400, "invalid-input"),
        (ctxwire.ConversationNotFound("why"), 404, "conversation-not-found"),
        (ctxwire.ConversationBusy("why"), 409, "conversation-busy"),
        (ctxwire.TurnLost("why"), 409, "turn-lost"),
        (ctxwire.VersionConflict("why"), 409, "version-conflict"),
        (ctxwire.LimitExceeded("why"), 413, "limit-exceeded"),
        (ctxwire.IdempotencyConflict("why"), 422, "idempotency-conflict"),
        (ctxwire.BudgetTooSmall(10, 20), 422, "budget-too-small"),
        (ctxwire.StoreUnavailable("redis.internal is down"), 503, "store-unavailable"),
    ],
)
async def test_errors_become_problem_json(keyring, error, status, kind):
    async def endpoint(request):
        raise error

    response = await request(service(endpoint, keyring=keyring), signed_headers(keyring))
    assert_problem(response, status, kind)
    assert (response.json()["detail"] == str(error)) is (status < 500)
    assert ("retry-after" in response.headers) is (kind in ("conversation-busy", "store-unavailable"))


def test_errors_keep_their_status_when_the_middleware_wraps_a_whole_app(keyring):
    app = FastAPI()
    app.get("/")(lambda: current_conversation())
    with TestClient(ContextMiddleware(app, keyring=keyring, required=False)) as client:
        assert_problem(client.get("/"), 400, "no-context")


async def test_other_errors_are_left_to_the_application(keyring):
    with pytest.raises(ZeroDivisionError):
        await request(service(lambda request: 1 / 0, keyring=keyring), signed_headers(keyring))


async def test_an_error_from_a_task_group_keeps_its_status_unless_another_is_beside_it(keyring):
    errors = [ctxwire.ConversationBusy("why")]

    async def endpoint(request):
        raise ExceptionGroup("tasks", [ExceptionGroup("inner tasks", errors)])

    assert_problem(await request(service(endpoint, keyring=keyring), signed_headers(keyring)), 409, "conversation-busy")
    errors.append(ZeroDivisionError())
    with pytest.raises(ExceptionGroup):
        await request(service(endpoint, keyring=keyring), signed_headers(keyring))


async def test_an_applications_own_error_handler_has_the_last_word(keyring):
    app = service(lambda request: current_conversation(), keyring=keyring, required=False)
    app.add_exception_handler(ctxwire.CtxwireError, lambda request, error: JSONResponse("mine", 500))
    response = await request(app)
    assert (response.status_code, response.json()) == (500, "mine")
