"""Passes a request to a route's upstream, and its response back, each as it arrives."""

import logging
from urllib.parse import quote

import aiohttp
from starlette.types import Receive, Scope, Send
from yarl import URL

from ctxwire.errors import CtxwireError
from ctxwire.proxy.config import Config, Route
from ctxwire.proxy.http.caller import Caller
from ctxwire.proxy.http.headers import RawHeaders, as_text, for_caller
from ctxwire.proxy.http.upstreams import Upstreams, check_response, translating_errors
from ctxwire.proxy.http.websockets import relay_websocket

logger = logging.getLogger("ctxwire")

_PRINTABLE = bytes(range(0x21, 0x7F))


class Relay:
    def __init__(self, route: Route, config: Config, upstreams: Upstreams) -> None:
        self._upstream = URL(str(route.upstream)).origin()
        self._origin = str(self._upstream)
        self._upstreams = upstreams
        self._limit, self._patience = config.body_limit, route.timeout or config.timeout
        self._timeout = upstreams.timeout(self._patience)
        self._owns_cors = bool(config.allowed_origins)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        query = scope["query_string"]
        target = raw_path(scope) + (f"?{quote(query, _PRINTABLE)}" if query else "")
        url = URL(self._origin + target, encoded=True)
        if scope["type"] == "websocket":
            session = self._upstreams.websocket
            return await relay_websocket(session, url, scope, receive, send, self._limit, self._patience)

        async with (caller := Caller(scope, receive, self._limit, self._patience)):
            body = await caller.body()
            with translating_errors(url):
                response = await self._upstreams.http.request(
                    scope["method"],
                    url,
                    headers=as_text(scope["headers"]),
                    data=body or None,
                    timeout=self._timeout,
                    allow_redirects=False,
                )
            check_response(response)
            return await pass_on(response, self._headers_of(response), send)

    def _headers_of(self, response: aiohttp.ClientResponse) -> RawHeaders:
        headers = for_caller(response.raw_headers)
        if self._owns_cors:
            headers = [header for header in headers if not header[0].startswith(b"access-control-allow-")]
        if "location" in response.headers:
            headers = [(name, self._relative(value) if name == b"location" else value) for name, value in headers]
        return headers

    def _relative(self, location: bytes) -> bytes:
        """An upstream that points to itself names a host which the caller cannot reach."""
        for scheme in ("http", "https"):
            path = location.removeprefix(f"{scheme}://{self._upstream.raw_authority}".encode())
            if path.startswith(b"/") and path[1:2] not in (b"/", b"\\"):
                return path
        return location


def raw_path(scope: Scope) -> str:
    return (scope.get("raw_path") or b"").decode("latin-1") or quote(scope["path"])


async def pass_on(response: aiohttp.ClientResponse, headers: RawHeaders, send: Send) -> None:
    """Reads no further than the caller does. If the upstream breaks off, so does this response."""
    if response.status in (204, 304):
        # uvicorn would expect a body of that length.
        headers = [header for header in headers if header[0] != b"content-length"]
    try:
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        has_more, content = True, response.content
        with translating_errors(response.url):
            while has_more:
                piece = await content.readany()
                has_more = not content.at_eof()
                await send({"type": "http.response.body", "body": piece, "more_body": has_more})
    except CtxwireError as error:
        # The server closes the connection of an unfinished response, which is how the caller learns of it.
        logger.error("A response broke off: %s", error)
    finally:
        response.release()
