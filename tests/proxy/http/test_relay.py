import asyncio
import gzip
import json
import queue
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from starlette.responses import RedirectResponse, Response, StreamingResponse

from ctxwire import create_gateway
from tests.proxy.support import ALICE, AUTH, KEYRING, connect, gateway, raw, token_in
from tests.support.loops import StillLoop
from tests.support.servers import PATIENCE, serve, wait_until

LOGIN = "Authorization: Bearer alice-key"
MEGABYTE = bytes(2**20)


def count_when_held_up(proxy, sent):
    """Returns how many pieces were sent, once the gateway and the service have answered 20 requests and moved none."""
    wait_until(lambda: sent)
    count = 0
    with httpx.Client(base_url=proxy, timeout=PATIENCE) as other:
        while count != len(sent):
            count = len(sent)
            for _ in range(20):
                other.get("/open").raise_for_status()
    return count


def test_hop_by_hop_headers_stop_and_cannot_take_the_token_with_them(proxy, service):
    _, body = raw(
        proxy,
        "/orders",
        *(LOGIN, "X-Conversation-Id: c1", "Connection: x-private, X-AI-Context-Token, x-forwarded-for"),
        *("X-Private: 1", "Keep-Alive: 5", "TE: trailers", "Proxy-Authorization: x", "X-Kept: 中"),
        *("X-Forwarded-For: 10.1.1.1", "X_Forwarded_Proto: https", "Forwarded: for=10.1.1.1", "X-Real-IP: 10.1.1.1"),
    )
    seen = json.loads(body)["headers"]
    assert token_in(seen).user_id == "alice"
    assert {
        name: value for name, value in seen.items() if not name.startswith(("x-ai", "trace")) and "-id" not in name
    } == {
        "host": service.url.removeprefix("http://"),
        "x-kept": "中".encode().decode("latin-1"),
        "x-forwarded-for": "127.0.0.1",
        "x-forwarded-proto": "http",
        "x-forwarded-host": "gateway",
        "via": "1.1 ctxwire",
    }


def test_a_trusted_proxy_is_believed(service):
    config = {"routes": [{"prefix": "/", "upstream": service.url}], "trusted_proxies": ["127.0.0.0/8"]}
    with gateway(config) as url:
        seen = httpx.get(url, headers=ALICE | {"x-forwarded-for": "10.1.1.1", "x-forwarded-proto": "https"}).json()
    assert seen["headers"].items() >= {"x-forwarded-for": "10.1.1.1, 127.0.0.1", "x-forwarded-proto": "https"}.items()


def test_a_response_keeps_its_own_headers_and_its_cookies_reach_nobody_else(proxy, client, service):
    async def answer(request):
        response = Response(headers={"connection": "x-hop", "x-hop": "1", "x-ai-context-token": "leak"})
        response.set_cookie("a", "1")
        response.set_cookie("b", "2")
        return response

    service.answer = answer
    headers = client.get("/orders").headers
    assert [len(headers.get_list(name)) for name in ("set-cookie", "date", "x-hop", "x-ai-context-token")] == [
        2,
        1,
        0,
        0,
    ]
    service.answer = None
    assert "cookie" not in httpx.get(f"{proxy}/open").json()["headers"]
    assert client.get("/orders").json()["headers"]["cookie"] == "a=1; b=2"


@pytest.mark.parametrize("size", [0, 10, 3_000_000])
@pytest.mark.parametrize("chunked", [False, True])
def test_bodies_pass_unaltered(client, service, size, chunked):
    async def echo(request):
        assert "content-type" not in request.headers
        return Response(await request.body(), headers={"content-encoding": request.headers["content-encoding"]})

    service.answer, body = echo, gzip.compress(random.Random(0).randbytes(size), 1)
    content = iter([body[:5], body[5:]]) if chunked else body
    with client.stream("PUT", "/orders", content=content, headers={"content-encoding": "gzip"}) as response:
        assert b"".join(response.iter_raw()) == body


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 204), ("GET", 304)])
def test_a_response_with_no_body_ends(client, service, method, status):
    async def answer(request):
        return Response(b"12345" if method == "HEAD" else None, status)

    service.answer = answer
    response = client.request(method, "/orders")
    assert (response.status_code, response.headers.get("content-length")) == (status, "5" if method == "HEAD" else None)


@pytest.mark.parametrize(
    ("location", "passed"),
    [("{}/orders/?a=1", "/orders/?a=1"), ("https://shop.example/", "https://shop.example/"), ("{}//x", "{}//x")],
)
def test_a_redirect_is_the_callers_to_follow(client, service, location, passed):
    async def answer(request):
        return RedirectResponse(location.format(service.url))

    service.answer = answer
    assert client.get("/orders").headers["location"] == passed.format(service.url)


def test_each_event_arrives_at_once_and_leaving_cancels_the_upstream(client, service):
    cancelled = threading.Event()

    async def events():
        try:
            yield "data: 1\n\n"
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async def answer(request):
        return StreamingResponse(events(), media_type="text/event-stream")

    service.answer = answer
    with client.stream("GET", "/orders") as response:
        assert next(response.iter_raw()) == b"data: 1\n\n"
    assert cancelled.wait(PATIENCE)


def test_a_slow_reader_holds_the_upstream_back(proxy, client, service):
    sent = []

    async def pieces():
        for _ in range(200):
            sent.append(1)
            yield MEGABYTE

    async def answer(request):
        return Response() if request.url.path == "/open" else StreamingResponse(pieces())

    service.answer = answer
    with client.stream("GET", "/orders") as response:
        assert count_when_held_up(proxy, sent) < 60
        assert sum(map(len, response.iter_raw())) == 200 * len(MEGABYTE)


def test_a_slow_upstream_holds_the_sender_back(proxy, client, service):
    sent = []
    may_read = threading.Event()

    async def answer(request):
        if request.method == "POST":
            await asyncio.to_thread(may_read.wait)
        return Response(str(len(await request.body())))

    def pieces():
        for _ in range(60):
            sent.append(1)
            yield MEGABYTE

    service.answer = answer
    with ThreadPoolExecutor() as pool:
        posting = pool.submit(client.post, "/orders", content=pieces(), timeout=PATIENCE)
        try:
            assert count_when_held_up(proxy, sent) < 40
        finally:
            may_read.set()
        assert posting.result().json() == 60 * len(MEGABYTE)


def test_a_body_past_the_limit_is_refused_and_never_arrives_whole(service):
    whole = []

    async def answer(request):
        with suppress(Exception):
            whole.append(await request.body())
        return Response()

    service.answer = answer
    with gateway({"routes": [{"prefix": "/", "upstream": service.url}], "body_limit": 200_000}) as url:
        assert raw(url, "/", LOGIN, "Content-Length: 200001")[0] == 413
        response = httpx.put(url, headers=ALICE, content=iter([bytes(50_000)] * 8))
        assert (response.status_code, "200,000" in response.json()["detail"], whole) == (413, True, [])
        assert httpx.put(url, headers=ALICE, content=bytes(200_000)).status_code == 200


def test_a_dead_upstream_is_502_and_a_silent_one_504(client, service):
    async def answer(request):
        await request.body()
        await request.receive()
        return Response()

    service.answer = answer
    for path, status in ("/dead", 502), ("/hasty", 504):
        response = client.get(path, headers={"x-conversation-id": "c1"})
        assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
        assert "127.0.0.1" not in response.text


def test_a_body_that_stalls_is_408_and_an_upstream_that_never_reads_504(proxy, client, service):
    release = threading.Event()

    async def answer(request):
        await asyncio.to_thread(release.wait)
        return Response()

    service.answer = answer
    try:
        with connect(proxy) as connection:
            connection.sendall(f"POST /hasty HTTP/1.1\r\nHost: g\r\n{LOGIN}\r\nContent-Length: 9\r\n\r\nabc".encode())
            assert connection.recv(12) == b"HTTP/1.1 408"
        assert client.post("/hasty", content=iter([MEGABYTE] * 40)).status_code == 504
    finally:
        release.set()


def test_a_stream_may_outlast_the_timeout(service):
    coming = queue.SimpleQueue()

    async def answer(request):
        return StreamingResponse(iter(coming.get, None))

    service.answer = answer
    loop = StillLoop()
    config = {"auth": AUTH, "routes": [{"prefix": "/", "upstream": service.url, "timeout": 10}]}
    with (
        serve(create_gateway(config, keyring=KEYRING), loop) as url,
        httpx.stream("GET", url, headers=ALICE, timeout=PATIENCE) as response,
    ):
        pieces = response.iter_raw()
        try:
            for _ in range(5):
                coming.put("x")
                assert next(pieces) == b"x"
                loop.advance(8)
        finally:
            coming.put(None)
        assert list(pieces) == []


def test_a_stream_that_breaks_is_seen_to(client, service):
    async def pieces():
        yield "x"
        raise ConnectionError

    async def answer(request):
        return StreamingResponse(pieces())

    service.answer = answer
    with pytest.raises(httpx.RemoteProtocolError):
        client.get("/orders")


def test_a_caller_who_leaves_before_the_first_byte_cancels_the_upstream(proxy, service):
    arrived = threading.Event()
    left = []

    async def answer(request):
        await request.body()
        arrived.set()
        left.append((await request.receive())["type"])
        return Response()

    service.answer = answer
    with connect(proxy) as connection:
        connection.sendall(f"POST /orders HTTP/1.1\r\nHost: g\r\n{LOGIN}\r\nContent-Length: 1\r\n\r\nx".encode())
        assert arrived.wait(PATIENCE)
    wait_until(lambda: left == ["http.disconnect"])


def test_cors_needs_no_login_and_exposes_the_conversation_id(proxy, client, service):
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "x-conversation-id"}
    ours, theirs = {"origin": "https://app.example"}, {"origin": "https://other.example"}
    assert httpx.options(f"{proxy}/orders", headers=ours | asking).status_code == 200
    assert httpx.options(f"{proxy}/orders", headers=theirs | asking).status_code == 400
    refused = httpx.get(f"{proxy}/orders", headers=ours).headers
    assert refused["access-control-allow-origin"] == ours["origin"]
    assert "X-Conversation-Id" in refused["access-control-expose-headers"]

    async def answer(request):
        return Response(headers={"access-control-allow-origin": "*"})

    service.answer = answer
    assert "access-control-allow-origin" not in client.get("/orders", headers=theirs).headers
