"""A server's socket, which refuses connections until the server has started."""

import logging
import os
import re
import socket
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from ctxwire.errors import InvalidConfig

logger = logging.getLogger("ctxwire")

_HIGHEST_PORT = 65_535


class ReportingServer(uvicorn.Server):
    """A uvicorn server that calls `on_ready` once the app's lifespan has started and the sockets accept."""

    def __init__(self, config: uvicorn.Config, on_ready: Callable[[], object]) -> None:
        super().__init__(config)
        self._on_ready = on_ready
        self._has_failed = False

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        try:
            await super().startup(sockets)
            # uvloop says nothing when it cannot listen. On a socket that does listen, this changes nothing.
            for listener in sockets or ():
                listener.listen(self.config.backlog)
        except OSError:
            logger.error("The server cannot listen, since its address was taken during start-up. Give it another.")
            self._has_failed = True
            self.should_exit = True
        if self.started and not self.should_exit:
            self._on_ready()

    def run_until_stopped(self, sockets: list[socket.socket]) -> None:
        """Serves until a signal comes, and exits with an error if the server never started."""
        with suppress(KeyboardInterrupt):
            self.run(sockets)
        if self._has_failed or not self.started:
            raise SystemExit(1)


def bind(option: str, listen: str, *, dual_stack: bool = False, is_shared: bool = False) -> socket.socket:
    """Returns a socket that has the address, but does not listen yet.

    uvicorn listens after the lifespan has started, so an open port shows that the app's other listeners are open too.
    With `dual_stack`, the system decides whether an IPv6 socket takes IPv4 as well. With `is_shared`, other processes
    may listen on the address too. An error names `option` as the setting to change.
    """
    match = re.fullmatch(r"(?P<host>.+):(?P<port>[0-9]{1,5})", listen)
    if not match or int(match["port"]) > _HIGHEST_PORT:
        raise InvalidConfig(f"An address to listen on is host:port, such as 127.0.0.1:8080, and not {listen!r}.")
    try:
        return _bound_socket(match["host"].strip("[]"), match["port"], dual_stack, is_shared)
    except OSError as error:
        raise InvalidConfig(f"Cannot listen on {listen}: {error.strerror}. Give {option} another address.") from error


def _bound_socket(host: str, port: str, dual_stack: bool, is_shared: bool) -> socket.socket:
    # IPv4 first, where a name such as localhost has both.
    family, kind, protocol, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    bound = socket.socket(family, kind, protocol)
    try:
        # On Windows this option would let another process take the port.
        if os.name == "posix":
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if is_shared:
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        if family == socket.AF_INET6 and not dual_stack:
            bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        bound.bind(address)
    except OSError:
        bound.close()
        raise
    return bound
