"""How long to wait between attempts."""

import random
from collections.abc import Iterator


def pauses(first: float = 0.02, longest: float = 0.4) -> Iterator[float]:
    """Yields seconds that double from `first` up to `longest`. They vary by chance, so that callers spread out."""
    pause = first
    while True:
        yield random.uniform(pause / 2, pause)
        pause = min(pause * 2, longest)


def reconnection_pauses() -> Iterator[float]:
    """Yields no pause at first, since a connection that broke while idle needs none."""
    yield 0
    yield from pauses()
