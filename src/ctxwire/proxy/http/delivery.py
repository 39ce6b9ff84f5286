"""Cuts off a caller who has stopped reading, and who would otherwise hold a turn and an upstream without end."""

import asyncio
import logging
import socket
import struct
import sys
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ctxwire.proxy.errors import CallerLeft

logger = logging.getLogger("ctxwire")

_DELIVERY = "ctxwire.delivery"
# A server takes a body of any size in one send, which would hide how far the caller has come.
_LARGEST_PIECE = 2**18
_FEWEST_LOOKS = 10
_MOST_BETWEEN_LOOKS = 1
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


async def deliver(app: ASGIApp, scope: Scope, receive: Receive, send: Send, patience: float) -> None:
    """Runs `app`. Its sends raise `CallerLeft` once the caller has taken nothing for `patience` seconds."""
    delivery = Delivery(send, _transport_of(scope, receive), patience)
    scope[_DELIVERY] = delivery
    try:
        await app(scope, receive, delivery.send)
    except CallerLeft:
        return
    finally:
        delivery.finish()


def set_patience(scope: Scope, patience: float) -> None:
    """Replaces the gateway's timeout with an endpoint's own, for this response."""
    scope[_DELIVERY].patience = patience


class Delivery:
    """What is on its way to one caller. A send only leaves a mark, which one timer looks at now and then."""

    def __init__(self, send: Send, transport: asyncio.Transport | None, patience: float) -> None:
        self.patience = patience
        self._send = send
        self._transport = transport
        self._sender: asyncio.Task[object] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._has_sent = False
        self._unread = 0
        self._stalled_for = 0.0
        self._is_cut = False

    async def send(self, message: Message) -> None:
        if self._is_cut:
            raise CallerLeft
        if len(message.get("body", b"")) > _LARGEST_PIECE:
            await self._send_in_pieces(message)
            return
        if self._timer is None:
            self._look_later()
        sender = asyncio.current_task()
        self._sender = sender
        try:
            await self._send(message)
        except asyncio.CancelledError:
            # A cancellation from elsewhere, such as a shutdown's, goes on.
            if self._is_cut and sender and sender.uncancel() == 0:
                raise CallerLeft from None
            raise
        finally:
            self._sender = None
        self._has_sent = True

    def finish(self) -> None:
        """Stops looking, unless the server still holds a part of the response, for which it would wait for good."""
        if self._timer and not self._buffered():
            self._timer.cancel()
            self._timer = None

    async def _send_in_pieces(self, message: Message) -> None:
        body = message["body"]
        for start in range(0, len(body), _LARGEST_PIECE):
            end = start + _LARGEST_PIECE
            has_more = end < len(body) or message.get("more_body", False)
            await self.send({**message, "body": body[start:end], "more_body": has_more})

    def _look_later(self) -> None:
        pause = min(self.patience / _FEWEST_LOOKS, _MOST_BETWEEN_LOOKS)
        self._timer = asyncio.get_running_loop().call_later(pause, self._look, pause)

    def _look(self, pause: float) -> None:
        self._timer = None
        buffered = self._buffered()
        if not (self._sender or buffered):
            return
        unread = buffered + _queued_in_kernel(self._transport)
        if self._has_sent or unread < self._unread:
            self._stalled_for = 0
        else:
            # The pause and not the clock, so that a gateway which stood still does not blame its callers.
            self._stalled_for += pause
        self._has_sent = False
        self._unread = unread
        if self._stalled_for < self.patience:
            self._look_later()
        else:
            self._cut()

    def _buffered(self) -> int:
        if self._transport is None:
            return 0
        try:
            return self._transport.get_write_buffer_size()
        except AttributeError:
            # A TLS transport lets go of its parts when it closes.
            return 0

    def _cut(self) -> None:
        logger.warning("A caller read nothing for %g seconds, and was cut off.", self.patience)
        self._is_cut = True
        if self._transport:
            # After a plain close, both the server and the kernel would go on waiting to send the rest.
            connection = self._transport.get_extra_info("socket")
            if connection:
                with suppress(OSError):
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            self._transport.abort()
        if self._sender:
            self._sender.cancel()


def _transport_of(scope: Scope, receive: Receive) -> asyncio.Transport | None:
    """ASGI has no way to drop a connection, but uvicorn's `receive` is a method of an object that has the transport.

    With no transport the request still ends, and closing the connection is left to the server.
    """
    if scope.get("http_version", "1.1") not in ("1.0", "1.1"):
        # Other requests share the connection.
        return None
    owner = getattr(receive, "__self__", None)
    transport = getattr(owner, "transport", None)
    return transport if hasattr(transport, "get_write_buffer_size") else None


def _queued_in_kernel(transport: asyncio.Transport | None) -> int:
    """The kernel holds megabytes, and takes more only when a third has gone. A slow reader shows here much sooner."""
    connection = transport.get_extra_info("socket") if transport else None
    if sys.platform == "linux" and connection:
        import fcntl
        import termios

        with suppress(OSError, ValueError):
            answer = fcntl.ioctl(connection.fileno(), termios.TIOCOUTQ, bytes(4))
            return int.from_bytes(answer, sys.byteorder)
    return 0
