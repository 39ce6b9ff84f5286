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

# A query goes on as it came. Only the bytes that no request line can hold are escaped.
_PRINTABLE = bytes(range(0x21, 0x7F))


class Relay:
    """The ASGI endpoint for a route that has an upstream."""

    def __init__(self, route: Route, config: Config, upstreams: Upstreams) -> None:
        self._upstream = URL(str(route.upstream)).origin()
        self._origin = str(self._upstream)
        self._upstreams = upstreams
        self._limit = config.body_limit
        self._patience = route.timeout or config.timeout
        self._timeout = upstreams.timeout(self._patience)
        self._owns_cors = bool(config.allowed_origins)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        target = raw_path(scope)
        if scope["query_string"]:
            target += "?" + quote(scope["query_string"], _PRINTABLE)
        url = URL(self._origin + target, encoded=True)
        if scope["type"] == "websocket":
            session = self._upstreams.websocket
            return await relay_websocket(session, url, scope, receive, send, self._limit, self._patience)

        caller = Caller(scope, receive, self._limit, self._patience)
        async with caller:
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
            return await pass_on(response, self._returned_headers(response), send)

    def _returned_headers(self, response: aiohttp.ClientResponse) -> RawHeaders:
        headers = for_caller(response.raw_headers)
        if self._owns_cors:
            headers = [(name, value) for name, value in headers if not name.startswith(b"access-control-allow-")]
        if "location" in response.headers:
            headers = [
                (name, self._relative_if_own(value) if name == b"location" else value) for name, value in headers
            ]
        return headers

    def _relative_if_own(self, location: bytes) -> bytes:
        """Drops the upstream's own origin from a redirect, since the caller cannot reach that host."""
        for scheme in ("http", "https"):
            path = location.removeprefix(f"{scheme}://{self._upstream.raw_authority}".encode())
            # A browser would take what follows two slashes for a host.
            if path.startswith(b"/") and not path.startswith((b"//", b"/\\")):
                return path
        return location


def raw_path(scope: Scope) -> str:
    """Returns the path with its escapes as the caller sent them, if the server has kept that."""
    sent: bytes | None = scope.get("raw_path")
    return sent.decode("latin-1") if sent else quote(scope["path"])


async def pass_on(response: aiohttp.ClientResponse, headers: RawHeaders, send: Send) -> None:
    """Sends a response on, and reads no further than the caller does. If the upstream breaks off, so does this."""
    if response.status in (204, 304):
        # uvicorn would expect a body of that length.
        headers = [(name, value) for name, value in headers if name != b"content-length"]
    try:
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        content = response.content
        has_more = True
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
