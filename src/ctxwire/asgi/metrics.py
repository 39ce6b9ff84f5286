"""`GET /metrics`."""

import asyncio
import hmac

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ctxwire.asgi.problems import Unauthenticated, refuse
from ctxwire.conversation.store import Store
from ctxwire.telemetry import prometheus

PATH = "/metrics"


class MetricsEndpoint:
    """Making one starts the counting in this process. With a `key`, the scraper sends that as a bearer token."""

    def __init__(self, store: Store | None, key: str | None = None) -> None:
        prometheus.start_counting()
        self._store, self._key = store, key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") not in ("GET", "HEAD"):
            return await refuse(HTTPException(405, "This path takes GET.", {"allow": "GET"}), scope, receive, send)
        given = Headers(scope=scope).get("authorization", "")
        if self._key and not hmac.compare_digest(given.encode(), f"Bearer {self._key}".encode()):
            return await refuse(Unauthenticated('Send metrics_key as "Authorization: Bearer …".'), scope, receive, send)
        readings = await self._store._backlogs.read() if self._store else {}
        body = await asyncio.to_thread(prometheus.render, readings)
        return await Response(body, headers={"content-type": prometheus.CONTENT_TYPE})(scope, receive, send)
