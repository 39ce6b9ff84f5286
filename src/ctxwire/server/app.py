"""Puts the context server together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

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
from ctxwire.telemetry.exporting import flush_exports


def build(store: Store, keyring: Keyring, audience: str | None, grpc_listen: str | None, metrics: Metrics) -> ASGIApp:
    if not isinstance(store, Store):
        raise InvalidConfig("The context server takes a Store, such as Store.from_url(url).")
    queue = None
    # On SQLite there is none.
    with suppress(InvalidConfig):
        queue = ResultQueue(store)
    protos = grpc_listen and rpc.load_protos()

    @asynccontextmanager
    async def lifespan(_app: Starlette) -> AsyncIterator[None]:
        async with store, metrics.listening(), AsyncExitStack() as stack:
            if queue:
                stack.push_async_callback(_stop, asyncio.create_task(queue.work(keyring, audience=audience)))
            if grpc_listen:
                serving = rpc.serving(protos, grpc_listen, queue, keyring=keyring, store=store, audience=audience)
                await stack.enter_async_context(serving)
            yield
        await asyncio.to_thread(flush_exports)

    open_routes: dict[str, ASGIApp] = {
        "/healthz": PlainTextResponse("ok"),
        "/openapi.json": JSONResponse(openapi.document()),
        METRICS_PATH: metrics,
    }
    routes = [*http.routes(queue), *(Route(path, answer, methods=["GET"]) for path, answer in open_routes.items())]
    app = Starlette(routes=routes, lifespan=lifespan, exception_handlers={HTTPException: _as_problem})
    app.router.redirect_slashes = False
    return ContextMiddleware(
        http.Shortcuts(app), keyring=keyring, store=store, required=True, audience=audience, exempt=open_routes
    )


async def _as_problem(_request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return response_for(error)


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
