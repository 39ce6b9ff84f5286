import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from uvicorn.config import HTTP_PROTOCOLS

from ctxwire.asgi.upgrades import DecliningUpgrades
from ctxwire.proxy.http import upstreams
from tests.proxy.support import ALICE, gateway
from tests.support.servers import PATIENCE


@contextmanager
def before_an_upstream_that_sends(first, later=b""):
    """Yields the gateway's URL, and the event after which `later` is sent."""

    def answer():
        with listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(first)
            if later and go_on.wait(PATIENCE):
                connection.sendall(later)

    go_on = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(PATIENCE)
        pool.submit(answer)
        with gateway({"routes": [{"prefix": "/", "upstream": f"http://127.0.0.1:{listener.getsockname()[1]}"}]}) as url:
            yield url, go_on


def test_a_status_that_http_does_not_have_is_a_502():
    with before_an_upstream_that_sends(b"HTTP/1.1 999 Denied\r\nContent-Length: 0\r\n\r\n") as (url, _):
        assert httpx.get(url, headers=ALICE).json()["status"] == 502


def test_an_error_page_in_the_middle_of_a_stream_ends_it(monkeypatch):
    monkeypatch.setattr(upstreams, "_BETWEEN_LOOKS", 0.01)
    start = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n"
    with (
        before_an_upstream_that_sends(start, b"HTTP/1.1 500 Oops\r\n\r\n") as (url, go_on),
        httpx.stream("GET", url, headers=ALICE) as response,
    ):
        go_on.set()
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()


def test_a_request_that_offers_http2_keeps_its_body(service, monkeypatch):
    monkeypatch.setitem(HTTP_PROTOCOLS, "auto", DecliningUpgrades)
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAMAAABk"}
    with (
        gateway({"routes": [{"prefix": "/", "upstream": service.url}]}) as url,
        httpx.Client(headers=ALICE | offer) as client,
    ):
        bodies = [b"", b"hello", iter([b"hel", b"lo"]), bytes(10**6)]
        assert [client.post(url, content=body).json()["size"] for body in bodies] == [0, 5, 5, 10**6]
