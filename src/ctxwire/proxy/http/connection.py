"""The caller's TCP connection, which ASGI does not show. Only this file knows where a server keeps it."""

import asyncio
import socket
import struct
import sys
from contextlib import suppress

from starlette.types import Receive, Scope

# SO_LINGER switched on, with no seconds to linger for.
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def transport_of(scope: Scope, receive: Receive) -> asyncio.Transport | None:
    """Returns the connection's transport, if the server is uvicorn and this request has the connection to itself.

    uvicorn's `receive` is a method of an object that has the transport. That is no public API, so a test watches it.
    """
    if scope.get("http_version", "1.1") not in ("1.0", "1.1"):
        # Other requests share the connection.
        return None
    owner = getattr(receive, "__self__", None)
    transport = getattr(owner, "transport", None)
    return transport if hasattr(transport, "get_write_buffer_size") else None


def bytes_in_server(transport: asyncio.Transport | None) -> int:
    """Returns how many bytes the server has yet to hand to the kernel."""
    if transport is None:
        return 0
    try:
        return transport.get_write_buffer_size()
    except AttributeError:
        # A TLS transport lets go of its parts when it closes.
        return 0


def bytes_in_kernel(transport: asyncio.Transport | None) -> int:
    """Returns how many bytes the kernel has yet to deliver, or 0 where it cannot be asked.

    The kernel holds megabytes, and takes more only when a third has gone. So a slow reader shows here much sooner.
    """
    connection = transport.get_extra_info("socket") if transport else None
    if sys.platform == "linux" and connection:
        import fcntl
        import termios

        with suppress(OSError, ValueError):
            answer = fcntl.ioctl(connection.fileno(), termios.TIOCOUTQ, bytes(4))
            return int.from_bytes(answer, sys.byteorder)
    return 0


def reset(transport: asyncio.Transport) -> None:
    """Drops the connection. After a plain close, both the server and the kernel would wait to send the rest."""
    connection = transport.get_extra_info("socket")
    if connection:
        with suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
    transport.abort()
