"""Serves a small ASGI app on a second address, in the event loop of a program that runs already."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp

from ctxwire.asgi.listener import bind

# The seconds that an open request may hold up the program's exit.
_SHUTDOWN_TIMEOUT = 5


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves the signals to the program."""
        yield


@asynccontextmanager
async def serving(app: ASGIApp, option: str, address: str, *, is_shared: bool) -> AsyncIterator[None]:
    """Serves `app` for the whole of a block. With `is_shared`, other processes may listen on the address too."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        # The program has set up its logging, and uvicorn's loggers are global.
        log_config=None,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT,
    )
    server = _Server(config)
    with bind(option, address, is_shared=is_shared) as listener:
        # Connections wait in the queue until the task has started.
        listener.listen()
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield
        finally:
            server.should_exit = True
            await task
            # A server that is told to exit while it starts does not close what it has opened.
            for opened in server.servers:
                opened.close()
