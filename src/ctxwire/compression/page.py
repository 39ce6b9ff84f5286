"""The page on which a budget is spent, and the queues of lines that compete for it."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from ctxwire.counting import TokenCounter

# Lines by their place in the output. An offer is taken whole or not at all, and a line is paid for once.
Lines = dict[tuple[int, ...], str]

# Fewer tokens than this hold no line worth reading.
LEAST_ROOM = 3
# A queue is given up after this many offers in a row that do not fit.
_MOST_MISSES = 8
# Hardly any token has more characters, so a text that would need such tokens is refused without being counted.
_LONGEST_TOKEN = 16


class Queue(NamedTuple):
    """A queue yields offers, the best first. Queues share the room by weight, and what one leaves goes to the rest."""

    weight: float
    offers: Iterator[Lines]
    # It begins as if it had already spent this many tokens, so that a small budget goes to the others.
    handicap: int = 0


class Page:
    """A page holds the lines chosen so far. It began with `room` tokens, of which `left` are unspent."""

    def __init__(self, room: int, counter: TokenCounter) -> None:
        self.room = room
        self.left = room
        self.lines: Lines = {}
        self._counter = counter

    def cost(self, text: str) -> int:
        """Returns the number of tokens that the text would take on the page."""
        return self._counter.text(encodable(text))

    def fits(self, text: str, tokens: float) -> bool:
        """Returns whether the text takes no more than that many tokens."""
        return len(text) <= _LONGEST_TOKEN * tokens and self.cost(text) <= tokens

    def fill(self, queues: list[Queue], *, gap_tokens: int = 0) -> None:
        """Takes offers from the queues until the page is full or they run out.

        Each turn goes to the queue that is furthest behind its share, and among equals to the first.
        A line that does not follow its predecessor also pays `gap_tokens`, for the mark that says so.
        """
        turns = sorted((queue.handicap / queue.weight, number, 0) for number, queue in enumerate(queues))
        while turns and self.left >= LEAST_ROOM:
            progress, number, misses = heapq.heappop(turns)
            queue = queues[number]
            offer = next(queue.offers, None)
            if offer is None:
                continue
            new = {place: line for place, line in offer.items() if place not in self.lines}
            cost = self.cost("\n".join(new.values())) + 1 if new else 0
            if gap_tokens:
                cost += gap_tokens * self._new_gaps(new)
            if cost <= self.left:
                self.lines |= new
                self.left -= cost
                heapq.heappush(turns, (progress + cost / queue.weight, number, 0 if new else misses))
            elif misses < _MOST_MISSES:
                heapq.heappush(turns, (progress, number, misses + 1))

    def _new_gaps(self, new: Lines) -> int:
        """Returns how many gaps the lines would open, less those that they would close."""
        opened = sum((at - 1,) not in self.lines and (at - 1,) not in new for (at,) in new if at > 0)
        closed = sum((at + 1,) in self.lines for (at,) in new if at >= 0)
        return opened - closed


def encodable(text: str) -> str:
    """Returns the text with each half of a surrogate pair escaped, since JSON can spell one and UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
