"""Runs each handler under its call's context, and turns ctxwire's errors into statuses."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing, asynccontextmanager, closing, contextmanager
from typing import Any

import grpc
from grpc import StatusCode

from ctxwire.asgi.problems import own_error, problem_of
from ctxwire.conversation.blocking import BlockingStore
from ctxwire.conversation.store import Store
from ctxwire.errors import CtxwireError
from ctxwire.guard import Guard
from ctxwire.propagation.arrivals import Arrival, context_headers
from ctxwire.propagation.context import RequestContext, trace_for
from ctxwire.propagation.keyring import Keyring
from ctxwire.propagation.visits import Visit

Behaviour = Callable[[Any, Any], Any]
Arrive = Callable[[], Arrival | None]

_CODES = {
    400: StatusCode.INVALID_ARGUMENT,
    401: StatusCode.UNAUTHENTICATED,
    404: StatusCode.NOT_FOUND,
    409: StatusCode.ABORTED,
    410: StatusCode.DATA_LOSS,
    413: StatusCode.RESOURCE_EXHAUSTED,
    422: StatusCode.FAILED_PRECONDITION,
    423: StatusCode.FAILED_PRECONDITION,
    429: StatusCode.RESOURCE_EXHAUSTED,
    503: StatusCode.UNAVAILABLE,
}


class _Interceptor:
    def __init__(
        self,
        *,
        keyring: Keyring | None = None,
        store: Store | BlockingStore | None = None,
        required: bool | None = None,
        audience: str | None = None,
        exempt: Iterable[str] = (),
    ) -> None:
        self._guard = Guard("grpc", keyring, store, required, audience, exempt)

    def _wrap(self, handler: Any, call: Any) -> Any:
        if handler is None:
            return None

        def arrive() -> Arrival | None:
            return self._guard.admit(call.method, context_headers(call.invocation_metadata or ()))

        requests = "stream" if handler.request_streaming else "unary"
        responses = "stream" if handler.response_streaming else "unary"
        kind = f"{requests}_{responses}"
        behaviour = getattr(handler, kind)
        # grpc.aio tells the four forms of a handler apart in this way too.
        if inspect.isasyncgenfunction(behaviour):
            guarded = _guarded_async_generator(behaviour, arrive, self._guard.store)
        elif inspect.iscoroutinefunction(behaviour):
            guarded = _guarded_coroutine(behaviour, arrive, self._guard.store)
        elif handler.response_streaming:
            guarded = _guarded_generator(behaviour, arrive, self._guard.store)
        else:
            guarded = _guarded_function(behaviour, arrive, self._guard.store)
        make_handler = getattr(grpc, f"{kind}_rpc_method_handler")
        return make_handler(guarded, handler.request_deserializer, handler.response_serializer)


class ServerInterceptor(_Interceptor, grpc.ServerInterceptor):  # type: ignore[misc]
    """Does for a `grpc.server` what `ContextMiddleware` does for HTTP. ctxwire's errors become gRPC statuses.

    Args:
        keyring: It defaults to `Keyring.from_env()`.
        store: The store that `current_conversation()` uses.
        required: With None a call must have a context token or a signed identity, with True a context token, and with
            False neither.
        audience: The audience that credentials must name.
        exempt: The methods that are not checked, such as "/grpc.health.v1.Health/Check".

    Raises:
        InvalidConfig: A setting is missing or has the wrong form.
    """

    def intercept_service(self, continuation: Callable[..., Any], handler_call_details: Any) -> Any:
        """Returns the call's handler, wrapped so that it runs under the call's context."""
        return self._wrap(continuation(handler_call_details), handler_call_details)


class AsyncServerInterceptor(_Interceptor, grpc.aio.ServerInterceptor):  # type: ignore[misc]
    """Does for a `grpc.aio.server` what `ContextMiddleware` does for HTTP. ctxwire's errors become gRPC statuses.

    The arguments and errors are those of `ServerInterceptor`. A turn from `hold_turn()` lasts until the handler ends.
    """

    async def intercept_service(self, continuation: Callable[..., Any], handler_call_details: Any) -> Any:
        """Returns the call's handler, wrapped so that it runs under the call's context."""
        return self._wrap(await continuation(handler_call_details), handler_call_details)


def _guarded_function(behaviour: Behaviour, arrive: Arrive, store: Store | None) -> Behaviour:
    def handle(request: Any, call: Any) -> Any:
        with _visiting(arrive, store, call) as visit:
            return visit.run(behaviour, request, call)

    return handle


def _guarded_generator(behaviour: Behaviour, arrive: Arrive, store: Store | None) -> Behaviour:
    def handle(request: Any, call: Any) -> Iterator[Any]:
        with _visiting(arrive, store, call) as visit:
            yield from visit.closing(visit.run(behaviour, request, call))

    return handle


def _guarded_coroutine(behaviour: Behaviour, arrive: Arrive, store: Store | None) -> Behaviour:
    async def handle(request: Any, call: Any) -> Any:
        async with _serving(arrive, store, call):
            return await behaviour(request, call)

    return handle


def _guarded_async_generator(behaviour: Behaviour, arrive: Arrive, store: Store | None) -> Behaviour:
    # Writes rather than yields, since grpc would drop a generator unfinished when its caller leaves.
    async def handle(request: Any, call: Any) -> AsyncIterator[Any]:
        async with _serving(arrive, store, call), aclosing(behaviour(request, call)) as responses:
            async for response in responses:
                await call.write(response)
        # Still a generator, since an interceptor around this one, such as OpenTelemetry's, iterates over it.
        for response in ():
            yield response

    return handle


@contextmanager
def _visiting(arrive: Arrive, store: Store | None, call: Any) -> Iterator[Visit]:
    try:
        with closing(Visit(arrive(), store)) as visit:
            yield visit
    except Exception as raised:
        error = own_error(raised)
        if error:
            call.abort(*_status(error, call))
        # On an asyncio server, abort() returns.
        raise


@asynccontextmanager
async def _serving(arrive: Arrive, store: Store | None, call: Any) -> AsyncIterator[None]:
    try:
        arrival = arrive()
        credential, parent, turn = arrival or (None, None, None)
        # An exempt method has no arrival, and gets no trace.
        with trace_for(credential, parent, serving=arrival is not None) as trace:
            context = RequestContext(credential, store, trace, turn)
            with context:
                try:
                    yield
                finally:
                    await context.finish()
    except Exception as raised:
        error = own_error(raised)
        if error:
            await call.abort(*_status(error, call))
        raise


def _status(error: CtxwireError, call: Any) -> tuple[Any, str]:
    """Returns the error's gRPC code and text, and puts its type into the call's trailing metadata."""
    problem = problem_of(error)
    call.set_trailing_metadata((("x-ctxwire-error", problem["type"]),))
    return _CODES.get(error.status, StatusCode.INTERNAL), str(problem["detail"])
