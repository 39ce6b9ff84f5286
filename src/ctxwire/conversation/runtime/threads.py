"""Keeps work on large values off the event loop. On small ones, a thread would cost more than the work."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Redacting or compressing this many bytes takes about 10 ms, which is long for an event loop.
LARGE = 32 * 2**10
LARGE_TOKENS = LARGE // 8
_PER_VALUE = 8


async def run(work: Callable[[], T], *, in_thread: bool) -> T:
    return await asyncio.to_thread(work) if in_thread else work()


def is_large(value: object) -> bool:
    """Whether it has about LARGE bytes as JSON. Looks at no more of it than that."""
    left, pending = LARGE, [value]
    while pending and left > 0:
        part = pending.pop()
        if isinstance(part, (str, bytes, bytearray)):
            left -= len(part)
        elif isinstance(part, (dict, list, tuple)) and (left := left - _PER_VALUE * len(part)) > 0:
            pending += part.values() if isinstance(part, dict) else part
    return left <= 0
