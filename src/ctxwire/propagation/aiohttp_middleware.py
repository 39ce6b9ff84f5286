"""Sends the current context on from an `aiohttp.ClientSession`. It does not import aiohttp, which is slow to load.

aiohttp has no public way to give a middleware to a session that exists, so two of its private names are used here.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ctxwire.propagation.allowlist import AllowList
from ctxwire.propagation.calls import Call

if TYPE_CHECKING:
    from aiohttp import ClientHandlerType, ClientMiddlewareType, ClientRequest, ClientResponse, ClientSession


def propagate_aiohttp(session: "ClientSession", allow_list: AllowList) -> None:
    """Adds the middleware to each request, since a request's own `middlewares=` replaces those of the session."""
    request = session._request  # noqa: SLF001
    if isinstance(request, _Requester):
        request.allow_list = allow_list
    else:
        vars(session)["_request"] = _Requester(session, allow_list)


class _Requester:
    def __init__(self, session: "ClientSession", allow_list: AllowList) -> None:
        self._request = session._request  # noqa: SLF001
        self._usual_middlewares = session._middlewares or ()  # noqa: SLF001
        self.allow_list = allow_list

    async def __call__(
        self, *args: Any, middlewares: "Sequence[ClientMiddlewareType] | None" = None, **kwargs: Any
    ) -> "ClientResponse":
        own = self._usual_middlewares if middlewares is None else middlewares
        # Innermost, so that it sees each retry, and the URL that the others have settled on.
        return await self._request(*args, middlewares=(*own, self._send), **kwargs)

    async def _send(self, request: "ClientRequest", send: "ClientHandlerType") -> "ClientResponse":
        url = request.url
        headers = request.headers
        given = list(headers.items())
        with Call(is_allowed=self.allow_list.allows(url.scheme, url.raw_host or "", url.port)) as call:
            headers.clear()
            headers.extend(call.headers(given))
            try:
                return await send(request)
            finally:
                # A retry may take this request elsewhere, and the repr of an error shows these headers.
                headers.clear()
                headers.extend(given)
