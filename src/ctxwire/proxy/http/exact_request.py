"""Sends header values byte for byte, though aiohttp can write only UTF-8.

A value that is not UTF-8 goes to aiohttp with one character for each byte. The request's head is then turned back into
those bytes on its way to the socket. Any other request takes aiohttp's usual way.
"""

import asyncio
import re
from collections.abc import Iterable
from typing import Any, cast

import aiohttp
from aiohttp.connector import Connection

# What "surrogateescape" makes of a byte that is not UTF-8.
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


class ExactRequest(aiohttp.ClientRequest):
    """A request whose header values may have bytes that were decoded with "surrogateescape"."""

    async def send(self, conn: Connection) -> aiohttp.ClientResponse:
        values = "".join(self.headers.values())
        if values.isascii() or not _ESCAPED_BYTE.search(values):
            return await super().send(conn)

        given = list(self.headers.items())
        self.headers.clear()
        for name, value in given:
            self.headers.add(name, value.encode(errors="surrogateescape").decode("latin-1"))
        # Stand-ins, since the real connection goes back to the pool and must stay as it is.
        return await super().send(cast(Connection, _Connection(conn)))


class _StandIn:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _Connection(_StandIn):
    def __init__(self, real: Connection) -> None:
        super().__init__(real)
        self.protocol = _Protocol(real.protocol)


class _Protocol(_StandIn):
    has_sent_head = False

    @property
    def transport(self) -> "asyncio.Transport | _HeadTransport | None":
        real: asyncio.Transport | None = self._real.transport
        return real if real is None or self.has_sent_head else _HeadTransport(real, self)


class _HeadTransport(_StandIn):
    """Takes a request's first write, which has the whole head and may have the start of the body."""

    def __init__(self, real: asyncio.Transport, protocol: _Protocol) -> None:
        super().__init__(real)
        self._protocol = protocol

    def write(self, data: bytes) -> None:
        self._protocol.has_sent_head = True
        head, blank_line, body = bytes(data).partition(b"\r\n\r\n")
        request_line, line_end, fields = head.partition(b"\r\n")
        self._real.write(request_line + line_end + fields.decode().encode("latin-1") + blank_line + body)

    def writelines(self, pieces: Iterable[bytes]) -> None:
        self.write(b"".join(pieces))
