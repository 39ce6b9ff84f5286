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

# The close codes of RFC 6455, section 7.4.1.
_NORMAL = 1000
_GOING_AWAY = 1001
_NO_CODE = 1005
_BROKEN = 1006
# A server reports these two, but they may not be sent.
_SENT_INSTEAD = {_NO_CODE: _NORMAL, _BROKEN: _GOING_AWAY}


async def relay_websocket(
    session: aiohttp.ClientSession, url: URL, scope: Scope, receive: Receive, send: Send, limit: int, patience: float
) -> None:
    """Connects to the upstream, accepts the caller, and copies messages both ways until either side ends."""
    set_patience(scope, patience)
    # The first message only says that the caller wants to connect.
    await receive()
    headers = as_text((name, value) for name, value in scope["headers"] if not name.startswith(b"sec-websocket-"))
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
        closing = await _until_one_ends(upstream, receive, send, _seconds_until_expiry(scope))
        if closing["type"] == "websocket.close":
            # The caller may have left at the same moment.
            with suppress(OSError, RuntimeError):
                await send(closing)
    finally:
        code: int = closing["code"]
        reason = closing.get("reason") or ""
        await upstream.close(code=_SENT_INSTEAD.get(code, code), message=reason.encode())


async def _until_one_ends(upstream: Upstream, receive: Receive, send: Send, timeout: float | None) -> Message:
    """Copies both ways, and returns the ASGI message that says how it ended."""
    copiers = [
        asyncio.create_task(_copy_to_upstream(upstream, receive)),
        asyncio.create_task(_copy_to_caller(upstream, send)),
    ]
    try:
        done, _ = await asyncio.wait(copiers, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for copier in copiers:
            copier.cancel()
        await asyncio.wait(copiers)
    for copier in copiers:
        if copier in done:
            return copier.result()
    # Neither has ended, so the login or the context token has expired.
    return closing_message(InvalidToken())


async def _copy_to_upstream(upstream: Upstream, receive: Receive) -> Message:
    while True:
        message = await receive()
        if message["type"] != "websocket.receive":
            return message
        # The other direction sees why the upstream has gone.
        with suppress(OSError, aiohttp.ClientError):
            if message.get("text") is None:
                await upstream.send_bytes(message["bytes"])
            else:
                await upstream.send_str(message["text"])


async def _copy_to_caller(upstream: Upstream, send: Send) -> Message:
    while True:
        frame = await upstream.receive()
        if frame.type is WSMsgType.CLOSE:
            return {"type": "websocket.close", "code": frame.data or _NORMAL, "reason": frame.extra}
        if frame.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
            return closing_message(BadGateway("The upstream's WebSocket broke off."))
        field = "text" if frame.type is WSMsgType.TEXT else "bytes"
        try:
            await send({"type": "websocket.send", field: frame.data})
        except (OSError, CallerLeft):
            return {"type": "websocket.disconnect", "code": _GOING_AWAY}


def _seconds_until_expiry(scope: Scope) -> float | None:
    """Returns how long both the login and the context token still last, or None if neither expires."""
    expiry: float = scope.get(LOGIN_EXPIRY, math.inf)
    credential = current_credential()
    if credential and credential.exp:
        expiry = min(expiry, credential.exp)
    return None if expiry == math.inf else expiry - time.time()
