import httpx
import httpx2
import openai
import pytest
from starlette.responses import JSONResponse, RedirectResponse

from ctxwire import AsyncPropagatingTransport, InvalidConfig, PropagatingTransport, propagate, use_token
from tests.support.apps import echo, service
from tests.support.servers import serve

CORRELATION = {"x-request-id", "x-trace-id", "x-span-id", "traceparent"}
CONTEXT = {"x-ai-context-token", "x-ai-context-signature"}


@pytest.fixture(params=[httpx, httpx2], ids=["httpx", "httpx2"])
def library(request):
    return request.param


@pytest.fixture
def token(keyring):
    return keyring.mint("c1", user_id="alice")


@pytest.fixture(scope="module")
def hosts():
    """Two origins that echo the headers and the body, or redirect."""

    async def endpoint(request):
        if target := request.query_params.get("to"):
            return RedirectResponse(target, 307)
        return JSONResponse({"headers": dict(request.headers), "body": (await request.body()).decode()})

    with (
        serve(service(endpoint, allow_unsigned=True, required=False)) as inside,
        serve(service(endpoint, allow_unsigned=True, required=False)) as outside,
    ):
        yield inside, outside


def carried(response):
    return set(response.json()["headers"]) & (CONTEXT | CORRELATION)


def reaches(url, allow, token):
    seen = []
    inner = httpx.MockTransport(lambda request: seen.append(request) or httpx.Response(200))
    with httpx.Client(transport=PropagatingTransport(inner, allow=allow)) as client, use_token(token):
        client.get(url)
    return "x-ai-context-token" in seen[0].headers


@pytest.mark.parametrize("wrapped", [False, True])
def test_only_the_allowed_host_sees_context_headers(library, hosts, token, wrapped):
    inside, outside = hosts
    client = (
        propagate(library.Client(), allow=[inside])
        if wrapped
        else library.Client(transport=PropagatingTransport(allow=[inside]))
    )
    with client:
        with use_token(token):
            assert carried(client.get(inside)) == CONTEXT | CORRELATION
            assert carried(client.get(outside)) == set()
        assert carried(client.get(inside)) == set()


@pytest.mark.parametrize("wrapped", [False, True])
async def test_an_async_client_forwards_the_token_and_a_streamed_body(library, hosts, token, wrapped):
    inside, outside = hosts
    client = (
        propagate(library.AsyncClient(), allow=[inside])
        if wrapped
        else library.AsyncClient(transport=AsyncPropagatingTransport(allow=[inside]))
    )

    async def body():
        yield b"one "
        yield b"two"

    async with client:
        with use_token(token):
            echoed = (await client.post(inside, content=body())).json()
            assert carried(await client.get(outside)) == set()
    assert echoed["body"] == "one two"
    assert echoed["headers"].items() >= {name.lower(): value for name, value in token.headers.items()}.items()
    assert echoed["headers"]["x-request-id"] == token.request_id
    assert echoed["headers"]["traceparent"] == f"00-{token.trace_id}-{echoed['headers']['x-span-id']}-01"


async def test_a_redirect_to_another_origin_has_no_context_header(library, hosts, token):
    inside, outside = hosts
    async with propagate(library.AsyncClient(follow_redirects=True), allow=[inside]) as client:
        with use_token(token):
            away = await client.post(inside, params={"to": outside}, content="kept")
            within = await client.post(inside, params={"to": f"{inside}/moved"})
    assert (carried(away), away.json()["body"]) == (set(), "kept")
    assert carried(within) == CONTEXT | CORRELATION


def test_context_headers_set_by_hand_do_not_leave_the_allow_list_either(library, hosts, token):
    inside, outside = hosts
    with propagate(library.Client(headers=token.headers, follow_redirects=True), allow=[inside]) as client:
        assert carried(client.get(inside)) == CONTEXT
        assert carried(client.get(inside, params={"to": outside})) == set()


def test_the_current_token_replaces_a_stale_one(hosts, keyring, token):
    stale = {**keyring.mint("c2", user_id="bob").headers, "X-AI-Context-Turn": "0" * 32}
    with propagate(httpx.Client(headers=stale), allow=[hosts[0]]) as client, use_token(token):
        headers = client.get(hosts[0]).json()["headers"]
    assert headers["x-ai-context-token"] == token.headers["X-AI-Context-Token"]
    assert "x-ai-context-turn" not in headers


def test_the_clients_own_request_and_timeout_are_left_alone(library, token):
    seen = []
    inner = library.MockTransport(lambda request: seen.append(request) or library.Response(200))
    with propagate(library.Client(mounts={"http://rag": inner}, timeout=7), allow=["http://rag"]) as client:
        with use_token(token):
            response = client.get("http://rag/")
        assert "x-ai-context-token" in seen[0].headers
    assert "x-ai-context-token" not in response.request.headers
    assert seen[0].extensions["timeout"]["read"] == 7


def test_propagating_again_replaces_the_allow_list(hosts, token):
    first, second = hosts
    with propagate(propagate(httpx.Client(), allow=[first]), allow=[second]) as client, use_token(token):
        assert (carried(client.get(first)), carried(client.get(second))) == (set(), CONTEXT | CORRELATION)


async def test_the_openai_and_anthropic_sdks_accept_a_propagating_client(keyring, token, anthropic):
    with serve(service(echo, keyring=keyring)) as url, use_token(token):
        for sdk in (openai.AsyncOpenAI, anthropic.AsyncAnthropic):
            http_client = httpx2.AsyncClient(transport=AsyncPropagatingTransport(allow=[url]))
            async with sdk(base_url=url, api_key="unused", http_client=http_client) as client:
                assert (await client.post("/any", cast_to=object))["user"] == "alice"


@pytest.mark.parametrize(
    ("entry", "url", "allowed"),
    [
        ("http://rag:8000", "http://rag:8000/a?b", True),
        ("http://RAG/", "http://rag:80/", True),
        ("https://rag:443", "https://RAG/", True),
        ("http://my_service", "http://my_service/", True),
        ("http://[::1]:8000", "http://[::1]:8000/", True),
        ("http://bücher.test", "http://xn--bcher-kva.test/", True),
        ("http://*.svc.test", "http://rag.svc.test/", True),
        ("http://rag:8000", "https://rag:8000/", False),
        ("http://rag:8000", "http://rag:8001/", False),
        ("http://rag", "http://rag:8000/", False),
        ("http://rag", "http://rag.evil.test/", False),
        ("http://rag", "http://rag@evil.test/", False),
        ("http://rag", "http://evil.test/http://rag", False),
        ("http://*.svc.test", "http://svc.test/", False),
        ("http://*.svc.test", "http://a.b.svc.test/", False),
        ("http://*.svc.test", "http://evilsvc.test/", False),
    ],
)
def test_entries_match_the_parsed_origin(entry, url, allowed, token):
    assert reaches(url, [entry], token) is allowed


@pytest.mark.parametrize(
    "entry",
    [
        *("*", "http://*", "rag:8000", "http://", "ftp://rag", "http://rag/v1", "http://rag?x", "http://rag:99999"),
        *("http://me:hunter2@rag", "http://a.*.test", "http://*rag.test", "http://*.0.0.1", None),
    ],
)
def test_a_wrong_entry_fails_at_start_up(entry):
    with pytest.raises(InvalidConfig, match=r"scheme://host\[:port\]") as raised:
        AsyncPropagatingTransport(allow=[entry])
    assert "hunter2" not in str(raised.value)


def test_other_mistakes_are_named():
    with pytest.raises(InvalidConfig, match="takes a list"):
        PropagatingTransport(allow="http://rag")
    with pytest.raises(InvalidConfig, match="http_client="):
        propagate(object(), allow=[])
