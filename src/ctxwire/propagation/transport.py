"""Transports that send the current context on, for httpx and httpx2."""

import importlib
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import httpx

from ctxwire.errors import InvalidConfig
from ctxwire.propagation.allowlist import AllowList
from ctxwire.propagation.context import outgoing_headers
from ctxwire.propagation.httpx_internals import has_transports, wrap_transports
from ctxwire.propagation.token import CONTEXT_HEADER_PREFIX

if TYPE_CHECKING:
    # The two libraries share no base class, and Any satisfies a type checker for both.
    _SyncBase = Any
    _AsyncBase = Any
else:
    _SyncBase = httpx.BaseTransport
    _AsyncBase = httpx.AsyncBaseTransport

ClientT = TypeVar("ClientT")
_PREFIX = CONTEXT_HEADER_PREFIX.encode()


class _Propagator:
    _default_transport: ClassVar[str]

    def __init__(self, transport: Any = None, *, allow: Iterable[str]) -> None:
        # `propagate` replaces it.
        self.allow_list = AllowList(allow)
        self._inner = transport
        self._lock = threading.Lock()

    def _inner_for(self, request: Any) -> Any:
        # The inner transport must come from the client's own library, which only a request reveals.
        if self._inner is None:
            library = httpx if isinstance(request, httpx.Request) else importlib.import_module("httpx2")
            with self._lock:
                self._inner = self._inner or getattr(library, self._default_transport)()
        return self._inner

    def _with_context_headers(self, request: Any) -> Any:
        is_allowed = request.url in self.allow_list
        added = outgoing_headers() if is_allowed else {}
        if is_allowed and not added:
            return request
        replaced = {name.lower().encode() for name in added}
        given = request.headers.raw
        kept = []
        for name, value in given:
            lowered = name.lower()
            if not lowered.startswith(_PREFIX) and lowered not in replaced:
                kept.append((name, value))
        if not added and len(kept) == len(given):
            return request
        # A copy, because the client builds a redirect from the headers of the original.
        return type(request)(
            request.method,
            request.url,
            headers=[*kept, *added.items()],
            stream=request.stream,
            extensions=request.extensions,
        )


class PropagatingTransport(_Propagator, _SyncBase):  # type: ignore[misc]
    """An httpx or httpx2 transport that sends the current context to the allowed origins.

    It removes the context headers from requests to all others. To change a client that exists already, use `propagate`.

    Args:
        transport: The transport that sends the requests. It defaults to the library's `HTTPTransport`.
        allow: Origins such as "http://rag:8000". A leading "*." in the host stands for one label.

    Raises:
        InvalidConfig: `allow` is not a list of origins.
    """

    _default_transport = "HTTPTransport"

    def handle_request(self, request: Any) -> Any:
        """Sends the request, with the context headers only if its origin is allowed."""
        return self._inner_for(request).handle_request(self._with_context_headers(request))

    def __enter__(self) -> Any:
        if self._inner is not None:
            self._inner.__enter__()
        return self

    def close(self) -> None:
        """Closes the inner transport."""
        if self._inner is not None:
            self._inner.close()


class AsyncPropagatingTransport(_Propagator, _AsyncBase):  # type: ignore[misc]
    """A transport that does for an async client what `PropagatingTransport` does for a blocking one.

    Args:
        transport: The transport that sends the requests. It defaults to the library's `AsyncHTTPTransport`.
        allow: Origins such as "http://rag:8000". A leading "*." in the host stands for one label.

    Raises:
        InvalidConfig: `allow` is not a list of origins.
    """

    _default_transport = "AsyncHTTPTransport"

    async def handle_async_request(self, request: Any) -> Any:
        """Sends the request, with the context headers only if its origin is allowed."""
        return await self._inner_for(request).handle_async_request(self._with_context_headers(request))

    async def __aenter__(self) -> Any:
        if self._inner is not None:
            await self._inner.__aenter__()
        return self

    async def aclose(self) -> None:
        """Closes the inner transport."""
        if self._inner is not None:
            await self._inner.aclose()


def propagate(client: ClientT, *, allow: Iterable[str]) -> ClientT:
    """Makes a client send the current context to the allowed origins, and returns the same client.

    Args:
        client: An httpx or httpx2 client, blocking or async.
        allow: Origins such as "http://rag:8000". A leading "*." in the host stands for one label.
            A second call replaces the list.

    Raises:
        InvalidConfig: `client` is of another kind, or `allow` is not a list of origins.
    """
    if not has_transports(client):
        raise InvalidConfig(
            f"propagate() takes an httpx or httpx2 client, not {type(client).__name__}. "
            "For an SDK, pass it http_client=propagate(client, allow=...)."
        )
    allow_list = AllowList(allow)
    wrapper = AsyncPropagatingTransport if hasattr(client, "aclose") else PropagatingTransport

    def wrap(transport: object) -> _Propagator:
        wrapped = transport if isinstance(transport, _Propagator) else wrapper(transport, allow=())
        wrapped.allow_list = allow_list
        return wrapped

    wrap_transports(client, wrap)
    return client
