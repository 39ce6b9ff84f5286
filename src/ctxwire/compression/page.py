"""Spends a budget on the lines that a digest offers."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from ctxwire.compression.hints import Hints, Outline
from ctxwire.counting import TokenCounter

# Lines by their place in the output. An offer is taken whole or not at all, and a line is paid for once.
Lines = dict[tuple[int, ...], str]

# A queue is given up after this many offers in a row that do not fit.
_PATIENCE = 12


class Queue(NamedTuple):
    """Offers, the best first. Queues share the room by weight, and what one leaves goes to the others."""

    weight: float
    offers: Iterator[Lines]
    # It begins as if it had already spent this much, so that a small budget goes to the others.
    handicap: int = 0


class Page:
    def __init__(self, room: int, counter: TokenCounter) -> None:
        self.room = self.left = room
        self.lines: Lines = {}
        self._counter = counter

    def cost(self, text: str) -> int:
        return self._counter.text(encodable(text))

    def fits(self, text: str, tokens: float) -> bool:
        # The first test spares counting a huge text. Hardly any token is that long.
        return len(text) <= 16 * tokens and self.cost(text) <= tokens

    def fill(self, queues: list[Queue], gaps: bool) -> None:
        """The turn goes to the queue that is furthest behind its share, and among equals to the first."""
        turns = sorted((queue.handicap / queue.weight, number, 0) for number, queue in enumerate(queues))
        while turns and self.left > 2:
            progress, number, misses = heapq.heappop(turns)
            weight, offers, _ = queues[number]
            if (offer := next(offers, None)) is None:
                continue
            new = {place: line for place, line in offer.items() if place not in self.lines}
            cost = sum(map(self.cost, new.values())) + len(new)
            if gaps:
                cost += sum((at - 1,) not in self.lines and (at - 1,) not in new for (at,) in new)
            if cost <= self.left:
                self.lines |= new
                self.left -= cost
                heapq.heappush(turns, (progress + cost / weight, number, 0 if new else misses))
            elif misses < _PATIENCE:
                heapq.heappush(turns, (progress, number, misses + 1))


class Digest(Protocol):
    """A payload that has been read and scored against a query."""

    def outline(self) -> Outline: ...

    def fill(self, page: Page, hints: Hints) -> None: ...

    def render(self, lines: Lines) -> str: ...

    def omitted(self, lines: Lines) -> str:
        """What is missing, such as "3 of 9 lines". Longest when there are no lines."""


def encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot. It goes back to that spelling."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
