"""Cuts off a caller who has stopped reading, and who would otherwise hold a turn and an upstream without end."""

import asyncio
import logging

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ctxwire.proxy.errors import CallerLeft
from ctxwire.proxy.http.connection import bytes_in_kernel, bytes_in_server, reset, transport_of

logger = logging.getLogger("ctxwire")

# The key under which the scope holds its Delivery.
_DELIVERY = "ctxwire.delivery"
# A server takes a body of any size in one send, which would hide how far the caller has come.
_LARGEST_PIECE = 2**18
# The timer looks at least this often within the patience, so that a cut is at most a tenth late.
_FEWEST_LOOKS = 10
# It also looks once in this many seconds, so that a finished response is not held for long.
_LONGEST_PAUSE = 1


async def deliver(app: ASGIApp, scope: Scope, receive: Receive, send: Send, patience: float) -> None:
    """Runs `app`. Its sends raise `CallerLeft` once the caller has taken nothing for `patience` seconds."""
    delivery = Delivery(send, transport_of(scope, receive), patience)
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
    """Watches what is on its way to one caller. A send only leaves a mark, which one timer looks at now and then.

    With no transport a stalled request still ends, but closing its connection is left to the server.
    """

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
        if self._timer and not bytes_in_server(self._transport):
            self._timer.cancel()
            self._timer = None

    async def _send_in_pieces(self, message: Message) -> None:
        body = message["body"]
        for start in range(0, len(body), _LARGEST_PIECE):
            end = start + _LARGEST_PIECE
            has_more = end < len(body) or message.get("more_body", False)
            await self.send({**message, "body": body[start:end], "more_body": has_more})

    def _look_later(self) -> None:
        pause = min(self.patience / _FEWEST_LOOKS, _LONGEST_PAUSE)
        self._timer = asyncio.get_running_loop().call_later(pause, self._look, pause)

    def _look(self, pause: float) -> None:
        """Adds the pause to the stall, unless the caller has taken something since the last look."""
        self._timer = None
        buffered = bytes_in_server(self._transport)
        if not (self._sender or buffered):
            return
        unread = buffered + bytes_in_kernel(self._transport)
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

    def _cut(self) -> None:
        logger.warning("A caller read nothing for %g seconds, and was cut off.", self.patience)
        self._is_cut = True
        if self._transport:
            reset(self._transport)
        if self._sender:
            self._sender.cancel()
