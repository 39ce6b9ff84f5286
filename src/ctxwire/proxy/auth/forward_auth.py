"""Mints for another proxy, which copies these headers into the request that it is holding."""

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ctxwire.propagation.context import outgoing_headers

# The key under which the scope holds the context headers, on their way from `grant` to ForwardAuth.
_GRANTED = "ctxwire.granted"
# nginx takes any other status for a fault of its own.
_KNOWN_TO_NGINX = (200, 401, 403)


async def grant(scope: Scope, receive: Receive, send: Send) -> None:
    """Answers a caller whom the entrance has admitted, and leaves the minted headers for ForwardAuth."""
    scope[_GRANTED].update(outgoing_headers())
    await Response()(scope, receive, send)


class ForwardAuth:
    """Adds the minted headers to the response. It stands outside the entrance, which lets no context header out."""

    def __init__(self, entrance: ASGIApp) -> None:
        self._entrance = entrance

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        granted: dict[str, str] = {}
        scope[_GRANTED] = granted

        async def send_with_grant(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = _start_for_proxy(message, granted)
            await send(message)

        await self._entrance(scope, receive, send_with_grant)


def _start_for_proxy(start: Message, granted: dict[str, str]) -> Message:
    headers = {name.lower().encode(): value.encode() for name, value in granted.items()}
    headers.update(start["headers"])
    headers[b"cache-control"] = b"no-store"
    status = start["status"]
    if status not in _KNOWN_TO_NGINX:
        headers[b"x-ctxwire-status"] = b"%d" % status
    if status == 400:
        # The caller's mistake must reach the proxy as a refusal.
        status = 403
    return {**start, "status": status, "headers": list(headers.items())}
