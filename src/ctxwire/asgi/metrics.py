"""`GET /metrics`, which is closed until it has a key or an address of its own."""

import asyncio
import hmac
import re
from contextlib import AbstractAsyncContextManager, nullcontext

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ctxwire.asgi.problems import Unauthenticated, refuse
from ctxwire.conversation.store import Store, tenants_of
from ctxwire.errors import InvalidConfig
from ctxwire.telemetry import prometheus

PATH = "/metrics"


class Metrics:
    """The ASGI app for `/metrics`. On a server's main address it answers only if it has a `key`.

    The scraper sends the key as a bearer token. `listen` is an address of its own, where it answers also with no key.
    Either one starts the counting in this process.
    """

    def __init__(self, store: Store | None, key: str | None, listen: str | None) -> None:
        if key is not None and not re.fullmatch("[!-~]+", key):
            raise InvalidConfig("metrics_key must be ASCII text with no spaces.")
        if key or listen:
            prometheus.start_counting()
        self._store = store
        self._key = key
        self._listen = listen

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._key is None:
            closed = HTTPException(404, "Metrics are served here only with a metrics_key, or else at metrics_listen.")
            return await refuse(closed, scope, receive, send)
        return await self._answer(scope, receive, send)

    def listening(self) -> AbstractAsyncContextManager[None]:
        """Returns a block in which its own address, if it has one, accepts connections."""
        if self._listen is None:
            return nullcontext()
        # Imported here, so that an app on another ASGI server does not load uvicorn in vain.
        from ctxwire.asgi.side_server import serving

        # Any of the processes that count together can answer for all, so they share the address.
        return serving(self._at_own_address, "metrics_listen", self._listen, is_shared=prometheus.is_shared())

    async def _at_own_address(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] != PATH:
            return await refuse(HTTPException(404, f"This address serves only {PATH}."), scope, receive, send)
        return await self._answer(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") not in ("GET", "HEAD"):
            return await refuse(HTTPException(405, "This path takes GET.", {"allow": "GET"}), scope, receive, send)
        given = Headers(scope=scope).get("authorization", "")
        if self._key and not hmac.compare_digest(given.encode(), f"Bearer {self._key}".encode()):
            return await refuse(Unauthenticated('Send metrics_key as "Authorization: Bearer …".'), scope, receive, send)
        readings = await tenants_of(self._store).backlogs.read() if self._store else {}
        body = await asyncio.to_thread(prometheus.render, readings)
        return await Response(body, headers={"content-type": prometheus.CONTENT_TYPE})(scope, receive, send)
