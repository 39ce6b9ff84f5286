"""A stream of server-sent events that may be silent for long."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from ctxwire.conversation.runtime.shield import once_shielded

# The second is for an nginx in front.
_HEADERS = {"cache-control": "no-store", "x-accel-buffering": "no"}
# A proxy cuts off a response that is silent for much longer than so many seconds.
_LONGEST_SILENCE = 15
_COMMENT = b":\n\n"


class KeptAlive(StreamingResponse):
    """Sends `pieces`, each of whole events, with a comment in each silence. It closes them when the client leaves."""

    def __init__(self, pieces: AsyncGenerator[bytes, None], headers: Mapping[str, str] | None = None) -> None:
        self._pieces = pieces
        self._reading: asyncio.Future[bytes | None] | None = None
        super().__init__(self._body(), headers={**_HEADERS, **(headers or {})}, media_type="text/event-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Sends the response, until its events end or the client leaves."""
        # Starlette listens for a client's leaving only under the older protocol.
        older = {**scope, "asgi": {**scope.get("asgi", {}), "spec_version": "2.3"}}
        try:
            await super().__call__(older, receive, send)
        finally:
            await once_shielded(self._leave)()

    async def _body(self) -> AsyncIterator[bytes]:
        # Some servers and proxies hold the headers back until there is a body.
        piece: bytes | None = _COMMENT
        while piece is not None:
            yield piece
            self._reading = asyncio.ensure_future(anext(self._pieces, None))
            while not (await asyncio.wait([self._reading], timeout=_LONGEST_SILENCE))[0]:
                yield _COMMENT
            piece = self._reading.result()

    async def _leave(self) -> None:
        if self._reading:
            self._reading.cancel()
            await asyncio.gather(self._reading, return_exceptions=True)
        await self._pieces.aclose()
