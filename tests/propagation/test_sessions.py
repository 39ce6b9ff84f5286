"""`propagate` with requests and aiohttp, on real sockets."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp
import pytest
import requests
from requests.adapters import HTTPAdapter, Retry
from requests.auth import HTTPDigestAuth
from starlette.responses import JSONResponse, RedirectResponse, Response
from yarl import URL

from ctxwire import InvalidConfig, current_conversation, propagate, use_token
from ctxwire.testing import temporary_store
from tests.propagation.test_transport import CONTEXT, CORRELATION
from tests.support.apps import service
from tests.support.servers import free_port, serve

EVERYTHING = CONTEXT | CORRELATION


@pytest.fixture
def token(keyring):
    return keyring.mint("c1", user_id="alice")


@pytest.fixture(scope="module")
def hosts():
    """Two origins that echo a request, redirect it, challenge it, or fail the first time."""
    failed = set()

    async def endpoint(request):
        query = request.query_params
        if "to" in query:
            return RedirectResponse(query["to"], 307)
        if "challenge" in query and "authorization" not in request.headers:
            return Response(None, 401, {"www-authenticate": 'Digest realm="r", nonce="n", qop="auth"'})
        if "flaky" in query and query["flaky"] not in failed:
            failed.add(query["flaky"])
            return Response(None, 503)
        return JSONResponse({"headers": dict(request.headers), "body": (await request.body()).decode()})

    with (
        serve(service(endpoint, allow_unsigned=True, required=False)) as inside,
        serve(service(endpoint, allow_unsigned=True, required=False)) as outside,
    ):
        yield inside, outside


@asynccontextmanager
async def with_requests(*allow_lists):
    with requests.Session() as session:
        for allow in allow_lists:
            assert propagate(session, allow=allow) is session

        async def post(url, **options):
            return (await asyncio.to_thread(session.post, url, **options)).json()

        yield post


@asynccontextmanager
async def with_aiohttp(*allow_lists):
    async with aiohttp.ClientSession() as session:
        for allow in allow_lists:
            assert propagate(session, allow=allow) is session

        async def post(url, **options):
            return await (await session.post(url, **options)).json()

        yield post


@pytest.fixture(params=[with_requests, with_aiohttp])
def poster(request):
    return request.param


def carried(echoed):
    return set(echoed["headers"]) & EVERYTHING


async def test_only_the_allowed_origin_gets_the_context_and_only_while_it_lasts(poster, hosts, token):
    inside, outside = hosts
    async with poster([inside]) as post:
        with use_token(token):
            assert carried(await post(inside)) == EVERYTHING
            assert carried(await post(outside)) == set()
        assert carried(await post(inside)) == set()


async def test_each_redirect_is_matched_by_itself(poster, hosts, token):
    inside, outside = hosts
    async with poster([inside]) as post:
        with use_token(token):
            away = await post(inside, params={"to": outside}, data="kept")
            back = await post(outside, params={"to": inside})
    assert (carried(away), away["body"]) == (set(), "kept")
    assert carried(back) == EVERYTHING


async def test_headers_set_by_hand_stay_within_the_list_and_yield_to_the_current_token(poster, hosts, token, keyring):
    inside, outside = hosts
    stale = keyring.mint("c2", user_id="bob").headers | {"X-AI-Context-Turn": "0" * 32}
    async with poster([inside]) as post:
        assert carried(await post(inside, headers=stale)) == CONTEXT
        assert carried(await post(inside, headers=stale, params={"to": outside})) == set()
        with use_token(token):
            seen = (await post(inside, headers=stale))["headers"]
    assert seen["x-ai-context-token"] == token.headers["X-AI-Context-Token"]
    assert "x-ai-context-turn" not in seen


async def test_the_turn_goes_along(poster, hosts, token):
    inside, outside = hosts
    async with temporary_store() as store, poster([inside]) as post:
        with use_token(token, store=store):
            async with current_conversation().turn():
                assert "x-ai-context-turn" in (await post(inside))["headers"]
                assert "x-ai-context-turn" not in (await post(inside, params={"to": outside}))["headers"]


async def test_propagating_again_replaces_the_list(poster, hosts, token):
    first, second = hosts
    async with poster([first], [second]) as post:
        with use_token(token):
            assert carried(await post(first)) == set()
            assert carried(await post(second)) == EVERYTHING


async def test_userinfo_does_not_pass_for_the_host(poster, hosts, token):
    inside, outside = hosts
    async with poster([inside]) as post:
        with use_token(token):
            echoed = await post(inside, params={"to": f"{inside}@{outside.removeprefix('http://')}/"})
    assert echoed["headers"]["host"] == outside.removeprefix("http://")
    assert carried(echoed) == set()


async def test_a_wrong_list_is_refused(poster):
    with pytest.raises(InvalidConfig, match="takes a list"):
        async with poster("http://rag"):
            pass


def test_an_adapter_that_is_mounted_or_changed_later_keeps_its_retries(hosts, token):
    inside, _ = hosts
    with propagate(requests.Session(), allow=[inside]) as session, use_token(token):
        session.get_adapter(inside).max_retries = Retry(1, status_forcelist=[503])
        assert carried(session.get(inside, params={"flaky": "changed"}).json()) == EVERYTHING
        session.mount(inside, HTTPAdapter(max_retries=Retry(2, status_forcelist=[503])))
        assert session.get_adapter(inside).max_retries.total == 2
        assert carried(session.get(inside, params={"flaky": "mounted"}).json()) == EVERYTHING


def test_the_answer_to_a_challenge_has_the_context_too(hosts, token):
    inside, _ = hosts
    with propagate(requests.Session(), allow=[inside]) as session, use_token(token):
        response = session.get(f"{inside}?challenge", auth=HTTPDigestAuth("me", "secret"))
    assert carried(response.json()) == EVERYTHING
    assert "x-ai-context-token" not in response.request.headers


def test_a_request_that_is_kept_for_later_has_no_token(hosts, token):
    inside, outside = hosts
    with propagate(requests.Session(), allow=[inside]) as session, use_token(token):
        redirect = session.get(inside, params={"to": outside}, allow_redirects=False).next
        dead = f"http://127.0.0.1:{free_port()}"
        with pytest.raises(requests.ConnectionError) as raised:
            propagate(session, allow=[dead]).get(dead)
    assert "x-ai-context-token" not in redirect.headers
    assert "x-ai-context-token" not in raised.value.request.headers


def marking(name):
    async def middleware(request, send):
        request.headers["x-mark"] = name
        return await send(request)

    return middleware


async def test_the_middlewares_of_a_session_and_of_a_request_still_run(hosts, token):
    inside, _ = hosts
    async with propagate(aiohttp.ClientSession(inside, middlewares=[marking("session")]), allow=[inside]) as session:
        with use_token(token):
            choices = [None, [marking("request")], ()]
            echoes = [await (await session.get("/", middlewares=chosen)).json() for chosen in choices]
    assert [echoed["headers"].get("x-mark") for echoed in echoes] == ["session", "request", None]
    assert [carried(echoed) for echoed in echoes] == [EVERYTHING] * 3


async def test_a_middleware_that_retries_elsewhere_takes_no_context_there(hosts, token):
    inside, outside = hosts

    async def fall_back(request, send):
        (await send(request)).release()
        request.url = URL(outside)
        return await send(request)

    async with propagate(aiohttp.ClientSession(middlewares=[fall_back]), allow=[inside]) as session:
        with use_token(token):
            assert carried(await (await session.get(inside)).json()) == set()


async def test_an_error_of_aiohttp_does_not_show_the_token(hosts, token):
    inside, _ = hosts
    async with propagate(aiohttp.ClientSession(raise_for_status=True), allow=[inside]) as session:
        with use_token(token), pytest.raises(aiohttp.ClientResponseError) as raised:
            await session.get(f"{inside}?challenge")
    assert token.headers["X-AI-Context-Token"] not in repr(raised.value)


async def test_a_websocket_of_aiohttp_has_the_context(token):
    async def app(scope, receive, send):
        if scope["type"] == "websocket":
            await send({"type": "websocket.accept"})
            await send({"type": "websocket.send", "bytes": dict(scope["headers"])[b"x-ai-context-token"]})

    with serve(app) as url, use_token(token):
        origin = url.replace("http", "ws")
        async with propagate(aiohttp.ClientSession(), allow=[origin]) as session, session.ws_connect(origin) as socket:
            assert (await socket.receive_bytes()).decode() == token.headers["X-AI-Context-Token"]
