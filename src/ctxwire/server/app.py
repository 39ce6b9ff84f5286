"""Puts the context server together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from ctxwire.asgi.context import ContextMiddleware
from ctxwire.asgi.metrics import PATH as METRICS_PATH
from ctxwire.asgi.metrics import Metrics
from ctxwire.asgi.problems import response_for
from ctxwire.conversation.queue.result_queue import ResultQueue
from ctxwire.conversation.store import Store
from ctxwire.errors import InvalidConfig
from ctxwire.propagation.keyring import Keyring
from ctxwire.server import http, openapi, rpc
from ctxwire.telemetry.exporters import flush_exports


def build_app(
    store: Store, keyring: Keyring, audience: str | None, grpc_listen: str | None, metrics: Metrics
) -> ASGIApp:
    """Returns the server's ASGI app. `create_context_server` describes the arguments."""
    if not isinstance(store, Store):
        raise InvalidConfig("The context server takes a Store, such as Store.from_url(url).")
    queue = _queue_of(store)
    protos = rpc.load_protos() if grpc_listen else None

    @asynccontextmanager
    async def lifespan(_app: Starlette) -> AsyncIterator[None]:
        async with store, metrics.listening(), AsyncExitStack() as stack:
            if queue:
                worker = asyncio.create_task(queue.work(keyring, audience=audience))
                stack.push_async_callback(_stop, worker)
            if grpc_listen:
                serving = rpc.serving(protos, grpc_listen, queue, keyring=keyring, store=store, audience=audience)
                await stack.enter_async_context(serving)
            yield
        await asyncio.to_thread(flush_exports)

    # These need no context token.
    open_routes: dict[str, ASGIApp] = {
        "/healthz": PlainTextResponse("ok"),
        "/openapi.json": JSONResponse(openapi.document()),
        METRICS_PATH: metrics,
    }
    routes = http.routes(queue)
    routes += [Route(path, endpoint, methods=["GET"]) for path, endpoint in open_routes.items()]
    app = Starlette(routes=routes, lifespan=lifespan, exception_handlers={HTTPException: _as_problem})
    app.router.redirect_slashes = False
    return ContextMiddleware(
        http.Shortcuts(app), keyring=keyring, store=store, required=True, audience=audience, exempt=open_routes
    )


def _queue_of(store: Store) -> ResultQueue | None:
    try:
        return ResultQueue(store)
    except InvalidConfig:
        # A store on SQLite has none.
        return None


async def _as_problem(_request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return response_for(error)


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
