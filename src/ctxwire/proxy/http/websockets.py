"""Relays a WebSocket, for as long as its caller's login and its context token last."""

import asyncio
import math
import time
from contextlib import suppress

import aiohttp
from aiohttp import WSMsgType
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope, Send
from yarl import URL

from ctxwire.asgi.identifiers import LOGIN_EXPIRY
from ctxwire.asgi.problems import closing_message
from ctxwire.errors import InvalidToken
from ctxwire.propagation.context import current_credential
from ctxwire.proxy.errors import BadGateway, CallerLeft
from ctxwire.proxy.http.delivery import set_patience
from ctxwire.proxy.http.headers import as_text
from ctxwire.proxy.http.upstreams import translating_errors

Upstream = aiohttp.ClientWebSocketResponse

_NORMAL, _GOING_AWAY = 1000, 1001
# "No code" and "broken" are reported, but may not be sent.
_SENDABLE = {1005: _NORMAL, 1006: _GOING_AWAY}


async def relay_websocket(
    session: aiohttp.ClientSession, url: URL, scope: Scope, receive: Receive, send: Send, limit: int, patience: float
) -> None:
    set_patience(scope, patience)
    await receive()
    headers = as_text(header for header in scope["headers"] if not header[0].startswith(b"sec-websocket-"))
    with translating_errors(url):
        try:
            async with asyncio.timeout(patience):
                upstream = await session.ws_connect(
                    url, headers=headers, protocols=scope.get("subprotocols", ()), max_msg_size=limit + 1
                )
        except aiohttp.WSServerHandshakeError as refusal:
            if not 400 <= refusal.status < 600:
                raise
            raise HTTPException(refusal.status, "The upstream refused the WebSocket.") from None

    closing: Message = {"code": _GOING_AWAY}
    try:
        await send({"type": "websocket.accept", "subprotocol": upstream.protocol})
        closing = await _until_one_ends(upstream, receive, send, _expiry(scope) - time.time())
        if closing["type"] == "websocket.close":
            # The caller may have left at the same moment.
            with suppress(OSError, RuntimeError):
                await send(closing)
    finally:
        code: int = closing["code"]
        await upstream.close(code=_SENDABLE.get(code, code), message=(closing.get("reason") or "").encode())


async def _until_one_ends(upstream: Upstream, receive: Receive, send: Send, seconds: float) -> Message:
    pumps = [asyncio.create_task(_inward(upstream, receive)), asyncio.create_task(_outward(upstream, send))]
    try:
        timeout = None if seconds == math.inf else seconds
        done, _ = await asyncio.wait(pumps, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for pump in pumps:
            pump.cancel()
        await asyncio.wait(pumps)
    return next((pump.result() for pump in pumps if pump in done), closing_message(InvalidToken()))


async def _inward(upstream: Upstream, receive: Receive) -> Message:
    while (message := await receive())["type"] == "websocket.receive":
        # The other pump sees why the upstream has gone.
        with suppress(OSError, aiohttp.ClientError):
            if message.get("text") is None:
                await upstream.send_bytes(message["bytes"])
            else:
                await upstream.send_str(message["text"])
    return message


async def _outward(upstream: Upstream, send: Send) -> Message:
    while (frame := await upstream.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
        try:
            await send({"type": "websocket.send", "text" if frame.type is WSMsgType.TEXT else "bytes": frame.data})
        except (OSError, CallerLeft):
            return {"type": "websocket.disconnect", "code": _GOING_AWAY}
    if frame.type is not WSMsgType.CLOSE:
        return closing_message(BadGateway("The upstream's WebSocket broke off."))
    return {"type": "websocket.close", "code": frame.data or _NORMAL, "reason": frame.extra}


def _expiry(scope: Scope) -> float:
    credential = current_credential()
    return float(min(scope.get(LOGIN_EXPIRY, math.inf), (credential and credential.exp) or math.inf))
