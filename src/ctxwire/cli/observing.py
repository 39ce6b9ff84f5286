"""Telemetry for the commands that run for long and serve no HTTP of their own."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated

import typer

from ctxwire.conversation.store import Store
from ctxwire.telemetry.exporting import flush_exports, start_exporting

MetricsListen = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve /metrics here.")]


@asynccontextmanager
async def observed(service: str, store: Store, metrics_listen: str | None) -> AsyncIterator[None]:
    start_exporting(service)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(asyncio.to_thread, flush_exports)
        if metrics_listen:
            from prometheus_client import start_http_server

            from ctxwire.asgi.running import free_address
            from ctxwire.telemetry.prometheus import Exposition

            (host, port), loop = free_address("--metrics-listen", metrics_listen), asyncio.get_running_loop()
            exposition = Exposition(lambda: asyncio.run_coroutine_threadsafe(store._backlogs.read(), loop).result())
            server, _ = start_http_server(port, host, exposition.registry())
            stack.callback(server.server_close)
            stack.push_async_callback(asyncio.to_thread, server.shutdown)
        yield
