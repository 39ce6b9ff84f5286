"""The client's interceptors. A channel has one target, so the channels that get these are the allow list."""

from collections.abc import Callable
from typing import Any, NamedTuple

import grpc

from ctxwire.propagation.context import outgoing_headers
from ctxwire.propagation.token import CONTEXT_HEADER_PREFIX


class _Details(NamedTuple):
    method: Any
    timeout: Any
    metadata: Any
    credentials: Any
    wait_for_ready: Any
    compression: Any


def _with_context(given: Any) -> list[tuple[str, Any]]:
    added = {name.lower(): value for name, value in outgoing_headers().items()}
    if not added:
        return list(given or ())
    kept = [
        (name, value) for name, value in given or () if not name.startswith(CONTEXT_HEADER_PREFIX) and name not in added
    ]
    return [*kept, *added.items()]


class ClientInterceptor(
    grpc.UnaryUnaryClientInterceptor,  # type: ignore[misc]
    grpc.UnaryStreamClientInterceptor,  # type: ignore[misc]
    grpc.StreamUnaryClientInterceptor,  # type: ignore[misc]
    grpc.StreamStreamClientInterceptor,  # type: ignore[misc]
):
    """Sends the current context with every call on a blocking channel.

    Use it as `grpc.intercept_channel(channel, ClientInterceptor())`, and only for channels to your own services.
    """

    def _intercept(self, continuation: Callable[..., Any], details: Any, request: Any) -> Any:
        """Makes the call with the current context in its metadata."""
        copy = _Details(*(getattr(details, name, None) for name in _Details._fields))
        return continuation(copy._replace(metadata=_with_context(details.metadata)), request)

    intercept_unary_unary = _intercept
    intercept_unary_stream = _intercept
    intercept_stream_unary = _intercept
    intercept_stream_stream = _intercept


async def _intercept_async(_self: object, continuation: Callable[..., Any], details: Any, request: Any) -> Any:
    metadata = grpc.aio.Metadata(*_with_context(details.metadata))
    return await continuation(details._replace(metadata=metadata), request)


# A class for each kind of call, since an asyncio channel uses an interceptor for only the first kind that it finds.
class _UnaryUnary(grpc.aio.UnaryUnaryClientInterceptor):  # type: ignore[misc]
    intercept_unary_unary = _intercept_async


class _UnaryStream(grpc.aio.UnaryStreamClientInterceptor):  # type: ignore[misc]
    intercept_unary_stream = _intercept_async


class _StreamUnary(grpc.aio.StreamUnaryClientInterceptor):  # type: ignore[misc]
    intercept_stream_unary = _intercept_async


class _StreamStream(grpc.aio.StreamStreamClientInterceptor):  # type: ignore[misc]
    intercept_stream_stream = _intercept_async


def async_client_interceptors() -> list[Any]:
    """Returns the interceptors that send the current context with every call on a `grpc.aio` channel.

    Pass them as the channel's `interceptors`, and only for channels to your own services.
    """
    return [_UnaryUnary(), _UnaryStream(), _StreamUnary(), _StreamStream()]
