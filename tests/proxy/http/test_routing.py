import json
import posixpath
from urllib.parse import unquote

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxwire import CtxwireError, Identity, Store
from ctxwire.proxy.http.routes import Routes
from ctxwire.testing import signed_headers
from tests.proxy.support import ALICE, KEYRING, gateway, identity_in, raw, token_in

NAMED = {"x-conversation-id": "c1"}


def test_a_request_that_names_a_conversation_gets_a_token_and_loses_its_login(client):
    response = client.get("/orders/7", headers=NAMED | {"x-ai-context-turn": "f" * 32})
    seen = response.json()["headers"]
    token = token_in(seen)
    assert (token.user_id, token.tenant_id, token.conversation_id, token.app_id) == ("alice", "acme", "c1", None)
    assert not {"authorization", "x-ai-context-turn"} & seen.keys()
    assert (response.headers["x-conversation-id"], response.headers["x-request-id"]) == ("c1", token.request_id)


def test_the_longest_prefix_wins_and_names_its_app_and_scenario(client):
    token = token_in(client.get("/orders/admin/", headers=NAMED).json()["headers"], "inner")
    assert (token.app_id, token.scenario_id) == ("admin", "refund")
    assert token_in(client.get("/orders/administer", headers=NAMED).json()["headers"]).app_id is None


@pytest.mark.parametrize("path", ["/", "/ordersx", "/order", "/Orders"])
def test_a_prefix_matches_whole_segments(client, path):
    response = client.get(path)
    assert (response.status_code, response.headers["content-type"]) == (404, "application/problem+json")


@pytest.mark.parametrize("headers", [{}, NAMED, {"authorization": "Bearer wrong"}, {"authorization": "alice-key"}])
@pytest.mark.parametrize("path", ["/orders", "/plain", "/open/secret/x"])
def test_every_route_needs_a_login_unless_it_is_public(proxy, path, headers):
    response = httpx.get(proxy + path, headers=headers)
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")


def test_a_public_route_mints_only_for_a_known_caller(proxy, client):
    forged = NAMED | {"x-ai-context-token": "e30", "authorization": "Basic b3du"}
    seen = httpx.get(f"{proxy}/open", headers=forged).json()["headers"]
    assert (seen.get("x-ai-context-token"), seen["authorization"]) == (None, "Basic b3du")
    assert token_in(client.get("/open", headers=NAMED).json()["headers"]).user_id == "alice"
    assert httpx.get(f"{proxy}/healthz").text == "ok"


def test_a_stateless_route_mints_no_token_and_may_keep_the_login(client):
    seen = client.get("/plain", headers=NAMED).json()["headers"]
    assert (seen.get("x-ai-context-token"), seen["authorization"]) == (None, "Bearer alice-key")


@pytest.mark.parametrize(("path", "headers"), [("/orders", {}), ("/open", {}), ("/plain", NAMED)])
def test_with_no_conversation_the_upstream_learns_who_is_calling(client, path, headers):
    assert identity_in(client.get(path, headers=headers).json()["headers"]) == Identity("alice", "acme")


def test_a_signed_identity_has_its_routes_app_and_audience(client):
    seen = client.get("/orders/admin").json()["headers"]
    assert identity_in(seen, "inner") == Identity("alice", "acme", "admin", "refund")


def test_a_stranger_on_a_public_route_cannot_bring_an_identity(proxy, service):
    seen = httpx.get(f"{proxy}/open", headers=signed_headers(KEYRING, None)).json()["headers"]
    assert "x-ai-context-identity" not in seen


@pytest.mark.parametrize("conversation_id", ["c1", None])
def test_a_route_refuses_the_context_of_another_user(client, conversation_id):
    bobs = signed_headers(KEYRING, conversation_id, user_id="bob", tenant_id="acme")
    assert client.get("/orders", headers=NAMED | bobs).status_code == 403


def test_a_routes_path_can_name_the_conversation(client):
    assert token_in(client.get("/chats/c7/messages").json()["headers"]).conversation_id == "c7"
    assert client.get("/chats/c7/messages", headers=NAMED).status_code == 400


def test_a_wrong_conversation_id_is_refused(client):
    assert client.get("/orders", headers={"x-conversation-id": "a b"}).status_code == 400


@pytest.mark.parametrize(
    "path",
    [
        *(f"/open/{dots}/orders" for dots in ("..", "%2e%2E", ".%2e", "%252e%252e", "..;", "./..")),
        "/open/..%2forders",
        "/open/..\\orders",
        "/open/x%5c..%5c..%5corders",
        "/open//secret",
        "/open/secret%2Fx",
        "/open/%2fsecret",
        "/open/secret;v=1",
        "/open/SECRET",
    ],
)
def test_no_spelling_of_a_path_reaches_another_route(proxy, path):
    assert raw(proxy, path)[0] == 400


@pytest.mark.parametrize("target", ["/open/a%2Fb//c;d/.well-known/%E4%B8%AD?q=%2e%2e+%zz&&a=/../", "/%6fpen/X/"])
def test_a_path_that_is_not_in_doubt_passes_unchanged(proxy, service, target):
    assert json.loads(raw(proxy, target)[1])["target"] == target


@given(st.lists(st.sampled_from(["/", "/", "open", "admin", ".", "%2e", "%2f", "\\", "%61dmin", ";", "x"]), max_size=8))
def test_what_is_routed_as_public_is_public_once_it_is_normalised(pieces):
    routes, path = Routes(), "/" + "".join(pieces)
    routes.add("/", "public")
    routes.add("/admin", "guarded")
    try:
        found = routes.find(path)
    except CtxwireError:
        return
    first = posixpath.normpath(unquote(path).replace("\\", "/")).strip("/").partition("/")[0]
    assert (found == "guarded") == (first == "admin")


@pytest.mark.parametrize(("setting", "version"), [(True, 1), (False, 0)])
async def test_with_a_store_a_token_has_the_version_unless_that_is_switched_off(service, redis_url, setting, version):
    async with Store.from_url(redis_url) as store:
        await store.conversation("c1", user_id="alice", tenant_id="acme").append({"role": "user", "content": "hi"})
    routes = [{"prefix": "/", "upstream": service.url}]
    with gateway({"routes": routes, "store": redis_url, "token_versions": setting}) as url:
        assert token_in(httpx.get(url, headers=ALICE | NAMED).json()["headers"]).context_version == version
