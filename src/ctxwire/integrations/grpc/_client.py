"""The client's interceptors. A channel has one target, so the channels that get these are the allow list."""

from collections.abc import Callable
from typing import Any, NamedTuple

import grpc

from ctxwire.propagation.calls import Call


class _Details(NamedTuple):
    method: Any
    timeout: Any
    metadata: Any
    credentials: Any
    wait_for_ready: Any
    compression: Any


def _metadata(call: Call, details: Any) -> list[tuple[str, Any]]:
    return [(name.lower(), value) for name, value in call.headers(details.metadata or ())]


def _followed(call: Call, outcome: Any) -> Any:
    """Returns the outcome, which may still be under way. Another interceptor can have made it a plain value."""
    if hasattr(outcome, "add_done_callback"):
        call.last_until(outcome.add_done_callback)
    return outcome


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
        with Call(is_allowed=True) as call:
            outcome = continuation(copy._replace(metadata=_metadata(call, details)), request)
            return _followed(call, outcome)

    intercept_unary_unary = _intercept
    intercept_unary_stream = _intercept
    intercept_stream_unary = _intercept
    intercept_stream_stream = _intercept


async def _intercept_async(_self: object, continuation: Callable[..., Any], details: Any, request: Any) -> Any:
    with Call(is_allowed=True) as call:
        metadata = grpc.aio.Metadata(*_metadata(call, details))
        outcome = await continuation(details._replace(metadata=metadata), request)
        return _followed(call, outcome)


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
