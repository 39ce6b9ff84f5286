"""Telemetry for the commands that run for long and serve no HTTP of their own."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated

import typer

from ctxwire.conversation.store import Store
from ctxwire.telemetry.exporters import flush_exports, start_exporting

MetricsListen = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve /metrics here.")]
MetricsKey = Annotated[
    str | None,
    typer.Option(
        metavar="KEY", envvar="CTXWIRE_METRICS_KEY", help="Serve /metrics to those who send this bearer token."
    ),
]


@asynccontextmanager
async def observed(service: str, store: Store, metrics_listen: str | None) -> AsyncIterator[None]:
    """Exports the block's spans and metrics as `service`, and serves `/metrics` if it has an address."""
    start_exporting(service)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(asyncio.to_thread, flush_exports)
        if metrics_listen:
            from ctxwire.asgi.metrics import Metrics
            from ctxwire.asgi.server import free_address

            free_address("--metrics-listen", metrics_listen)
            await stack.enter_async_context(Metrics(store, None, metrics_listen).listening())
        yield
