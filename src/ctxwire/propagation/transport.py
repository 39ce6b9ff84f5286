"""Transports that send the current context on, for httpx and httpx2."""

import importlib
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

import httpx

from ctxwire.propagation.allowlist import AllowList
from ctxwire.propagation.calls import Call
from ctxwire.propagation.httpx_internals import wrap_transports

if TYPE_CHECKING:
    # The two libraries share no base class, and Any satisfies a type checker for both.
    _SyncBase = Any
    _AsyncBase = Any
else:
    _SyncBase = httpx.BaseTransport
    _AsyncBase = httpx.AsyncBaseTransport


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

    def _call(self, request: Any, send: Any) -> Call:
        url = request.url
        is_allowed = self.allow_list.allows(url.scheme, url.raw_host.decode(), url.port)
        return Call(is_allowed=is_allowed, is_instrumented=_is_instrumented(send))


def _is_instrumented(send: Any) -> bool:
    """OpenTelemetry either wraps a transport's method, or brings a transport of its own."""
    return hasattr(send, "__wrapped__") or getattr(send, "__module__", None) == "opentelemetry.instrumentation.httpx"


def _with_headers(request: Any, call: Call) -> Any:
    given = request.headers.raw
    headers = call.headers(given)
    if headers == given:
        return request
    # A copy, because the client builds a redirect from the headers of the original.
    return type(request)(
        request.method, request.url, headers=headers, stream=request.stream, extensions=request.extensions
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
        send = self._inner_for(request).handle_request
        with self._call(request, send) as call:
            return send(_with_headers(request, call))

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
        send = self._inner_for(request).handle_async_request
        with self._call(request, send) as call:
            return await send(_with_headers(request, call))

    async def __aenter__(self) -> Any:
        if self._inner is not None:
            await self._inner.__aenter__()
        return self

    async def aclose(self) -> None:
        """Closes the inner transport."""
        if self._inner is not None:
            await self._inner.aclose()


def propagate_httpx(client: object, allow_list: AllowList) -> None:
    """Wraps each of the client's transports, or gives the new list to one that is wrapped already."""
    wrapper = AsyncPropagatingTransport if hasattr(client, "aclose") else PropagatingTransport

    def wrap(transport: object) -> _Propagator:
        wrapped = transport if isinstance(transport, _Propagator) else wrapper(transport, allow=())
        wrapped.allow_list = allow_list
        return wrapped

    wrap_transports(client, wrap)
