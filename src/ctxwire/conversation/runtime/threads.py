"""Keeps work on large values off the event loop. On small ones, a thread would cost more than the work."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Redacting or compressing this many bytes takes about 10 ms, which is long for an event loop.
LARGE = 32 * 2**10
# This is the same size in tokens, for a text whose tokens are long.
LARGE_TOKENS = LARGE // 8
# Each member of a list or a dict is guessed to take so many bytes beside its text: a key, a number, punctuation.
_BYTES_PER_MEMBER = 8


async def run(work: Callable[[], T], *, in_thread: bool) -> T:
    return await asyncio.to_thread(work) if in_thread else work()


def is_large(value: object) -> bool:
    """Says whether the value has about LARGE bytes as JSON. It looks at no more of it than that."""
    size = 0
    unseen = [value]
    while unseen and size < LARGE:
        part = unseen.pop()
        if isinstance(part, (str, bytes, bytearray)):
            size += len(part)
        elif isinstance(part, (dict, list, tuple)):
            size += _BYTES_PER_MEMBER * len(part)
            if size < LARGE:
                unseen += part.values() if isinstance(part, dict) else part
    return size >= LARGE
