"""Server-sent events, as chat completions use them."""

import re
from collections.abc import AsyncGenerator
from typing import Any

import aiohttp

from ctxwire.model.values import to_json
from ctxwire.proxy.errors import BadGateway

DONE = b"data: [DONE]\n\n"
HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    # For an nginx in front.
    (b"x-accel-buffering", b"no"),
]

_BLANK_LINE = re.compile(rb"\n\r?\n|\r\r")


def event(data: dict[str, Any]) -> bytes:
    return b"data: %b\n\n" % to_json(data, checked=False)


def data_of(event: bytes) -> bytes:
    return b"\n".join([line[5:] for line in event.splitlines() if line.startswith(b"data:")]).strip()


async def read_events(content: aiohttp.StreamReader, limit: int) -> AsyncGenerator[list[bytes], None]:
    """Those that have arrived whole, each with its blank line."""
    rest = bytearray()
    while piece := await content.readany():
        searched, start, events = max(len(rest) - 2, 0), 0, []
        rest += piece
        for end in [blank.end() for blank in _BLANK_LINE.finditer(rest, searched)]:
            events.append(bytes(rest[start:end]))
            start = end
        del rest[:start]
        if len(rest) > limit:
            raise BadGateway(f"The model sent an event of more than {limit:,} bytes.")
        yield events
    if rest.strip():
        yield [bytes(rest.rstrip()) + b"\n\n"]
