import json
import time

import jwt
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from ctxwire import create_gateway
from tests.proxy.support import ALICE, KEYRING, SECRET, token_in
from tests.support.loops import StillLoop
from tests.support.servers import PATIENCE, serve, wait_until


def open_socket(url, path, **options):
    return connect(url.replace("http", "ws") + path, proxy=None, max_size=None, **options)


def closing_of(socket):
    with pytest.raises(ConnectionClosed) as closed:
        socket.recv(PATIENCE)
    return closed.value.rcvd.code, closed.value.rcvd.reason


def test_a_browser_logs_in_by_query_and_messages_pass_both_ways(proxy, service):
    path = "/orders/live?conversation_id=c1&access_token=alice-key&a=%20"
    with open_socket(proxy, path, origin="https://app.example", subprotocols=["v1", "v2"]) as socket:
        seen = json.loads(socket.recv())
        assert (seen["target"], socket.subprotocol) == ("/orders/live?conversation_id=c1&a=%20", "v2")
        assert token_in(seen["headers"]).conversation_id == "c1"
        for message in "你好", "", bytes(5 * 2**20):
            socket.send(message)
            assert socket.recv() == message
        socket.close(4002)
    wait_until(lambda: service.closes == [4002])


def test_the_upstreams_closing_reaches_the_caller(proxy, service):
    with open_socket(proxy, "/orders", additional_headers=ALICE, origin=proxy) as socket:
        socket.recv()
        socket.send("bye")
        assert closing_of(socket) == (4001, "as you wish")


@pytest.mark.parametrize(
    ("path", "origin", "status"),
    [
        ("/orders", None, 401),
        ("/open", "https://other.example", 403),
        ("/open", "null", 403),
        ("/open?refuse=429", None, 429),
        ("/open?refuse=307", None, 502),
        ("/dead?access_token=alice-key", None, 502),
    ],
)
def test_a_handshake_is_refused_with_a_status(proxy, service, path, origin, status):
    with pytest.raises(InvalidStatus) as refused:
        open_socket(proxy, path, origin=origin)
    assert refused.value.response.status_code == status


@pytest.mark.parametrize(("token_ttl", "login_ttl"), [(600, 6000), (6000, 600)])
def test_it_closes_when_the_context_token_or_the_login_expires(service, token_ttl, login_ttl):
    config = {"routes": [{"prefix": "/", "upstream": service.url}], "auth": {"jwt": {"secret": SECRET}}}
    loop = StillLoop()
    with serve(create_gateway(config | {"token_ttl": token_ttl}, keyring=KEYRING), loop) as url:
        login = jwt.encode({"sub": "alice", "exp": time.time() + login_ttl}, SECRET)
        with open_socket(url, f"/?conversation_id=c1&access_token={login}") as socket:
            socket.recv()
            loop.advance(400)
            socket.send("still open")
            assert socket.recv() == "still open"
            loop.advance(201)
            assert closing_of(socket) == (4401, "urn:ctxwire:invalid-token")
    wait_until(lambda: service.closes == [4401])
