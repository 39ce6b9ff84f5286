import httpx
import pytest
from starlette.responses import Response
from starlette.websockets import WebSocket
from websockets.sync.client import connect

from ctxwire.proxy.http.connection import transport_of
from tests.support.servers import serve

GONE = (
    "This uvicorn no longer has the transport at receive.__self__.transport, so the gateway cannot drop the "
    "connection of a caller who has stopped reading. Find it anew in transport_of() of proxy/http/connection.py."
)


@pytest.mark.parametrize("kind", ["http", "websocket"])
def test_uvicorn_still_shows_the_transport_of_a_request(kind):
    found = {}

    async def app(scope, receive, send):
        found[scope["type"]] = transport_of(scope, receive)
        if scope["type"] == "http":
            await Response()(scope, receive, send)
        elif scope["type"] == "websocket":
            connection = WebSocket(scope, receive, send)
            await connection.accept()
            await connection.close()

    with serve(app) as url:
        if kind == "http":
            httpx.get(url)
        else:
            with connect(url.replace("http", "ws", 1)):
                pass
    assert found[kind] is not None, GONE
