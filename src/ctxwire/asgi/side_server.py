"""Serves a small ASGI app on a second address, in the event loop of a program that runs already."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp

from ctxwire.errors import InvalidConfig

_SHUTDOWN_TIMEOUT = 5


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves the signals to the program."""
        yield


@asynccontextmanager
async def serving(app: ASGIApp, option: str, address: str, *, is_shared: bool) -> AsyncIterator[None]:
    """The address accepts connections from the start of the block. With `is_shared`, other processes may listen too."""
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
    with _bind(option, address, is_shared) as listener:
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield
        finally:
            server.should_exit = True
            await task
            # A server that is told to exit while it starts does not close what it has opened.
            for opened in server.servers:
                opened.close()


def _bind(option: str, address: str, is_shared: bool) -> socket.socket:
    host, _, port = address.rpartition(":")
    try:
        # IPv4 first, where a name such as localhost has both.
        family, *_, found = min(socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM))
        return socket.create_server(found, family=family, reuse_port=is_shared)
    except OSError as error:
        raise InvalidConfig(f"Cannot listen on {address}. Give {option} a free host:port.") from error
