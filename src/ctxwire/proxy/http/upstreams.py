"""The gateway's HTTP client, which adds nothing to a request and keeps nothing from a response."""

import asyncio
import weakref
from functools import cached_property

import aiohttp
from yarl import URL

from ctxwire.proxy.errors import BadGateway, GatewayTimeout
from ctxwire.proxy.http.exact_request import ExactRequest

# Less than the five seconds of uvicorn and Node.js, so that no request takes a connection as it closes.
_KEEP_ALIVE = 4
# aiohttp's own limit of 8 KiB is too little for a large cookie or content security policy.
_LONGEST_HEADER = 64 * 2**10
# The seconds between two looks for a malformed chunk, which is how late a broken stream can be noticed.
_BETWEEN_LOOKS = 1


class Upstreams:
    """The gateway's client sessions. Each opens at its first use, since it needs a running event loop."""

    def __init__(self, connect_timeout: float) -> None:
        self._connect_timeout = connect_timeout

    @cached_property
    def http(self) -> aiohttp.ClientSession:
        return _open_session()

    @cached_property
    def websocket(self) -> aiohttp.ClientSession:
        return _open_session(_refuse_redirects)

    def timeout(self, silence: float) -> aiohttp.ClientTimeout:
        """Limits the seconds between two reads, and not the whole, since a stream may last for hours."""
        return aiohttp.ClientTimeout(connect=self._connect_timeout, sock_read=silence)

    async def close(self) -> None:
        for name in ("http", "websocket"):
            # A cached property is among the instance's variables once it has been used.
            session = vars(self).pop(name, None)
            if session is not None:
                await session.close()


class translating_errors:
    """A block that translates aiohttp's errors. Their repr and their URL can hold credentials, so neither is kept."""

    def __init__(self, upstream: URL) -> None:
        self._upstream = upstream

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is None:
            return
        origin = self._upstream.origin()
        if isinstance(error, TimeoutError):
            raise GatewayTimeout(f"{origin} did not answer in time.") from None
        if isinstance(error, aiohttp.ClientError | aiohttp.http.HttpProcessingError):
            cause = error.message if isinstance(error, aiohttp.ClientResponseError) else error
            raise BadGateway(f"{origin} failed with {type(error).__name__}: {cause}") from None


def check_response(response: aiohttp.ClientResponse) -> None:
    """Raises BadGateway for a status that HTTP does not have, and makes a malformed body fail its reader."""
    if not 200 <= response.status < 600:
        # The gateway's server cannot send it.
        response.close()
        raise BadGateway(f"{response.url.origin()} answered with the status {response.status}.")
    if not response.content.is_eof():
        _watch_framing(response)


def _watch_framing(response: aiohttp.ClientResponse) -> None:
    """Looks for a malformed chunk now and then, for as long as the response has its connection.

    After one, aiohttp closes the connection and stops its timeout, but leaves the reader waiting.
    """
    connection = response.connection
    if connection is None or connection.protocol is None:
        return
    error = connection.protocol.exception()
    if isinstance(error, aiohttp.http.HttpProcessingError):
        response.content.set_exception(error)
    else:
        asyncio.get_running_loop().call_later(_BETWEEN_LOOKS, _look_again, weakref.ref(response))


def _look_again(reference: weakref.ref[aiohttp.ClientResponse]) -> None:
    response = reference()
    if response is not None:
        _watch_framing(response)


def _open_session(*middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        max_field_size=_LONGEST_HEADER,
        middlewares=middlewares,
        request_class=ExactRequest,
    )


async def _refuse_redirects(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Keeps ws_connect(), which has no option for this, from taking the context token to another host."""
    response = await send(request)
    if 300 <= response.status < 400:
        response.close()
        raise BadGateway(f"{request.url.origin()} redirected a WebSocket.")
    return response
