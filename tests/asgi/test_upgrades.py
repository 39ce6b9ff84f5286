import asyncio
from contextlib import asynccontextmanager

import pytest
import uvicorn
from starlette.requests import Request
from starlette.responses import Response
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState
from websockets.asyncio.client import connect

from ctxwire.asgi.upgrades import DecliningUpgrades
from tests.support.servers import PATIENCE

USED_OF_UVICORN = [
    "handle_websocket_upgrade",
    "headers",
    "parser",
    "send_400_response",
    "timeout_keep_alive_task",
    "url",
    "ws_protocol_class",
]
OFFER = b"POST / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 5\r\n\r\nhello"
LAST = b"POST / HTTP/1.1\r\nConnection: close\r\nContent-Length: 4\r\n\r\nlast"


async def echo(scope, receive, send):
    if scope["type"] == "websocket":
        await send({"type": "websocket.accept"})
        await send({"type": "websocket.send", "text": "open"})
    else:
        await Response(b"<%b>" % await Request(scope, receive).body())(scope, receive, send)


def protocol_of(kind):
    return kind(uvicorn.Config(echo, ws="websockets-sansio", log_config=None), ServerState(), {})


@asynccontextmanager
async def serving(protocol):
    server = await asyncio.get_running_loop().create_server(lambda: protocol, "127.0.0.1", 0)
    async with asyncio.timeout(PATIENCE), server:
        yield server.sockets[0].getsockname()[1]


async def answer_to(*pieces):
    async with serving(protocol_of(DecliningUpgrades)) as port:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for piece in pieces:
            writer.write(piece)
            await asyncio.sleep(0.001)
        answer = await reader.read()
        writer.close()
        await writer.wait_closed()
    return answer


async def test_uvicorn_still_has_what_the_subclass_uses():
    protocol = protocol_of(HttpToolsProtocol)
    protocol.on_message_begin()
    missing = [name for name in USED_OF_UVICORN if not hasattr(protocol, name)]
    assert not missing, f"uvicorn's HttpToolsProtocol has lost {missing}. Adapt asgi/upgrades.py."


def test_no_private_method_of_uvicorn_is_overridden():
    overridden = [name for name in vars(DecliningUpgrades) if hasattr(HttpToolsProtocol, name)]
    assert [name for name in overridden if name.startswith("_") and not name.endswith("__")] == []


async def test_offers_keep_their_bodies_and_the_request_behind_them():
    answer = await answer_to(OFFER + OFFER + LAST)
    assert answer.count(b"<hello>") == 2
    assert answer.endswith(b"<last>")


async def test_an_offer_may_arrive_byte_by_byte():
    assert b"<hello>" in await answer_to(*(bytes([byte]) for byte in OFFER), LAST)


async def test_connect_is_not_parsed_again():
    assert (await answer_to(b"CONNECT / HTTP/1.1\r\nConnection: close\r\n\r\n")).count(b"HTTP/1.1 ") == 1


@pytest.mark.parametrize("request_bytes", [b"nonsense\r\n\r\n", OFFER.replace(b": 5", b": five")])
async def test_what_is_no_http_is_a_400(request_bytes):
    assert (await answer_to(request_bytes)).startswith(b"HTTP/1.1 400")


async def test_a_websocket_is_still_upgraded():
    async with serving(protocol_of(DecliningUpgrades)) as port, connect(f"ws://127.0.0.1:{port}", proxy=None) as socket:
        assert await socket.recv() == "open"
