"""Finds terms in many short texts. They are searched as one string, so that the regex engine does the looping."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

from ctxwire.compression.query import ALNUM, Query, Term
from ctxwire.ranking import rarity

_IS_ALNUM = re.compile(ALNUM).match
_PARTIAL = 0.5


class Index:
    def __init__(self, texts: Iterable[str]) -> None:
        self.lowered = list(map(str.lower, texts))
        self._joined = "\n" + "\n\n".join(self.lowered) + "\n"
        self._ends = list(accumulate([len(text) + 2 for text in self.lowered]))

    def holding(self, pattern: re.Pattern[str]) -> list[int]:
        """The texts that match. Each stands between two line breaks."""
        found, position = [], 0
        while match := pattern.search(self._joined, position):
            found.append(at := bisect_right(self._ends, match.start()))
            if at == len(self._ends):
                return found[:-1]
            position = self._ends[at]
        return found

    def hits(self, term: Term, query: Query) -> dict[int, float]:
        """The texts that hold the term: 1 for the word in any form, and less for a part of another word."""
        if term.stem is None:
            return dict.fromkeys(self.holding(term.pattern), 1.0)
        joined, found, position = self._joined, {}, 0
        while match := term.pattern.search(joined, position):
            start, position = match.span()
            at = bisect_right(self._ends, start)
            if not _IS_ALNUM(joined, start - 1) and query.stem(match[0]) == term.stem:
                found[at], position = 1.0, self._ends[at]
            else:
                found[at] = _PARTIAL
        return found

    def weighted_hits(self, query: Query) -> list[dict[int, float]]:
        """For each term, what it adds to the score of each text that holds it."""
        weighted = []
        for term in query.terms:
            if found := self.hits(term, query):
                weight = term.weight * rarity(sum(found.values()), len(self.lowered))
                weighted.append({at: strength * weight for at, strength in found.items()})
        return weighted


def summed(scores: Iterable[dict[int, float]]) -> dict[int, float]:
    total: dict[int, float] = defaultdict(float)
    for score in scores:
        for at, value in score.items():
            total[at] += value
    return dict(total)


def best_first(scores: dict[int, float]) -> list[int]:
    """Of equals, the earlier comes first."""
    return sorted(sorted(scores), key=scores.__getitem__, reverse=True)


def scaled(scores: dict[int, float], at_least: float = 0) -> dict[int, float]:
    """So that the best is 1, if it is at least that good."""
    best = max(max(scores.values(), default=0), at_least) or 1
    return {at: score / best for at, score in scores.items()}


def spread(count: int) -> Iterable[int]:
    """Every index below `count`: both ends, then ever finer steps, so that any prefix is an even sample."""
    yield from dict.fromkeys([0, count - 1][:count])
    step = 1 << count.bit_length()
    while step > 1:
        yield from range(step // 2, count - 1, step)
        step //= 2
