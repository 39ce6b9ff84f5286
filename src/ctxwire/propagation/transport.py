"""Transports that send the current context on, for httpx and httpx2."""

import importlib
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import httpx

from ctxwire.errors import InvalidConfig
from ctxwire.propagation.allowlist import AllowList
from ctxwire.propagation.context import outgoing_headers
from ctxwire.propagation.token import CONTEXT_HEADER_PREFIX

if TYPE_CHECKING:
    # The two libraries share no base class, and Any satisfies a type checker for both.
    _SyncBase = Any
    _AsyncBase = Any
else:
    _SyncBase, _AsyncBase = httpx.BaseTransport, httpx.AsyncBaseTransport

ClientT = TypeVar("ClientT")
_PREFIX = CONTEXT_HEADER_PREFIX.encode()


class _Propagator:
    _default_transport: ClassVar[str]

    def __init__(self, transport: Any = None, *, allow: Iterable[str]) -> None:
        self._allow = AllowList(allow)
        self._inner = transport
        self._lock = threading.Lock()

    def _inner_for(self, request: Any) -> Any:
        # The inner transport must come from the client's own library, which only a request reveals.
        if self._inner is None:
            library = httpx if isinstance(request, httpx.Request) else importlib.import_module("httpx2")
            with self._lock:
                self._inner = self._inner or getattr(library, self._default_transport)()
        return self._inner

    def _prepare(self, request: Any) -> Any:
        allowed = request.url in self._allow
        added = outgoing_headers() if allowed else {}
        if allowed and not added:
            return request
        replaced = {name.lower().encode() for name in added}
        given = request.headers.raw
        kept = [
            (name, value)
            for name, value in given
            if not (lowered := name.lower()).startswith(_PREFIX) and lowered not in replaced
        ]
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
    """Adds the context headers to requests for allowed origins, and removes them from all others."""

    _default_transport = "HTTPTransport"

    def handle_request(self, request: Any) -> Any:
        return self._inner_for(request).handle_request(self._prepare(request))

    def __enter__(self) -> Any:
        if self._inner is not None:
            self._inner.__enter__()
        return self

    def close(self) -> None:
        if self._inner is not None:
            self._inner.close()


class AsyncPropagatingTransport(_Propagator, _AsyncBase):  # type: ignore[misc]
    """`PropagatingTransport` for an async client."""

    _default_transport = "AsyncHTTPTransport"

    async def handle_async_request(self, request: Any) -> Any:
        return await self._inner_for(request).handle_async_request(self._prepare(request))

    async def __aenter__(self) -> Any:
        if self._inner is not None:
            await self._inner.__aenter__()
        return self

    async def aclose(self) -> None:
        if self._inner is not None:
            await self._inner.aclose()


def propagate(client: ClientT, *, allow: Iterable[str]) -> ClientT:
    """Makes an httpx or httpx2 client, sync or async, send the context on. Returns the same client.

    A second call replaces the allow list.
    """
    # Neither library has a public way to reach a client's transports. OpenTelemetry uses these names too.
    internals: Any = client
    if not (hasattr(client, "_transport") and hasattr(client, "_mounts")):
        raise InvalidConfig(
            f"propagate() takes an httpx or httpx2 client, not {type(client).__name__}. "
            "For an SDK, pass it http_client=propagate(client, allow=...)."
        )
    allow_list = AllowList(allow)
    wrapper = AsyncPropagatingTransport if hasattr(client, "aclose") else PropagatingTransport

    def wrap(transport: object) -> _Propagator:
        wrapped = transport if isinstance(transport, _Propagator) else wrapper(transport, allow=())
        wrapped._allow = allow_list
        return wrapped

    internals._transport = wrap(internals._transport)
    internals._mounts = {pattern: mounted and wrap(mounted) for pattern, mounted in internals._mounts.items()}
    return client
