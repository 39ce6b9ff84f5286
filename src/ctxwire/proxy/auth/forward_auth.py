"""Mints for another proxy, which copies these headers into the request that it is holding."""

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ctxwire.propagation.context import outgoing_headers


async def grant(scope: Scope, receive: Receive, send: Send) -> None:
    scope["ctxwire.granted"].update(outgoing_headers())
    await Response()(scope, receive, send)


class ForwardAuth:
    """Goes around `grant`'s entrance, which lets no context header out."""

    def __init__(self, entrance: ASGIApp) -> None:
        self._entrance = entrance

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        granted = scope["ctxwire.granted"] = dict[str, str]()

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                added = {name.lower().encode(): value.encode() for name, value in granted.items()}
                headers = added | dict(message["headers"]) | {b"cache-control": b"no-store"}
                if (status := message["status"]) not in (200, 401, 403):
                    # nginx takes any other status for a fault of its own.
                    headers[b"x-ctxwire-status"] = b"%d" % status
                message = {**message, "headers": [*headers.items()], "status": 403 if status == 400 else status}
            await send(message)

        await self._entrance(scope, receive, answer)
