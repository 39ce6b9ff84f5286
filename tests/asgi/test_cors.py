"""A browser's preflight has no login. It must be answered, and must run no route."""

import pytest
from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.testclient import TestClient

from ctxwire import ContextMiddleware, GatewayMiddleware
from tests.support.apps import identify

ORIGIN = "https://app.example"
PREFLIGHT = {"origin": ORIGIN, "access-control-request-method": "POST", "access-control-request-headers": "x-user"}
CORS = {"allow_origins": [ORIGIN], "allow_methods": ["POST"], "allow_headers": ["x-user"]}
LAYOUTS = ["outside", "inside", "in the wrapped app", "in a mounted app"]


@pytest.fixture
def ran():
    return []


@pytest.fixture(params=[GatewayMiddleware, ContextMiddleware])
def client_with(request, keyring, ran):
    """Gives a client of an app with a catch-all route, and with CORSMiddleware in the given place."""
    ours = request.param
    options = {"keyring": keyring} | ({"identify": identify} if ours is GatewayMiddleware else {})

    def build(cors):
        app = FastAPI()
        api = FastAPI()
        app.mount("/api", api)
        for one in api, app:
            one.api_route("/{path:path}", methods=["POST", "OPTIONS"])(lambda path: ran.append(path))
        if cors == "in a mounted app":
            api.add_middleware(CORSMiddleware, **CORS)
        if cors in ("inside", "in the wrapped app"):
            app.add_middleware(CORSMiddleware, **CORS)
        if cors == "in the wrapped app":
            return TestClient(ours(app, **options))
        app.add_middleware(ours, **options)
        if cors == "outside":
            app.add_middleware(CORSMiddleware, **CORS)
        return TestClient(app)

    return build


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_preflight_is_answered_by_the_apps_own_rules(client_with, layout, ran):
    client = client_with(layout)
    allowed = client.options("/api/chat", headers=PREFLIGHT)
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, ORIGIN)
    assert client.options("/api/chat", headers=PREFLIGHT | {"origin": "https://other.example"}).status_code == 400
    assert ran == []


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_page_can_read_its_401(client_with, layout):
    response = client_with(layout).post("/api/chat", headers={"origin": ORIGIN})
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (401, ORIGIN)


@pytest.mark.parametrize(
    ("layout", "headers"),
    [
        (None, PREFLIGHT),
        ("in a mounted app", PREFLIGHT),
        ("inside", {"origin": ORIGIN}),
        ("inside", {"access-control-request-method": "POST"}),
    ],
)
def test_an_options_request_that_no_cors_middleware_answers_needs_a_login(client_with, layout, headers, ran):
    assert (client_with(layout).options("/secret", headers=headers).status_code, ran) == (401, [])
