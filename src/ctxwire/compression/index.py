"""An index that finds terms in many short texts."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

from ctxwire.compression.query import Query
from ctxwire.compression.terms import ALNUM, LETTER, SHORTEST_ROOT, Term
from ctxwire.ranking import rarity

# How strongly a text holds a term: as a word in any of its forms, or only as a part of another word.
WHOLE_WORD = 1.0
_PART_OF_A_WORD = 0.5

_IS_ALNUM = re.compile(ALNUM).match
# A word is found by its root and these, since compiling a pattern for it takes longer than searching a page does.
_ASCII_ENDING = re.compile("[a-z]{0,20}").match
_ENDING = re.compile(f"{LETTER}{{0,20}}").match


class Index:
    """An index searches its texts in lower case and as one string, so that the regex engine does the looping."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.lowered = list(map(str.lower, texts))
        # Each text stands between two line breaks of its own, on which a pattern may anchor.
        self._joined = "\n" + "\n\n".join(self.lowered) + "\n"
        self._ends = list(accumulate([len(text) + 2 for text in self.lowered]))

    def holding(self, pattern: re.Pattern[str]) -> list[int]:
        """Returns the numbers of the texts in which the pattern matches."""
        found = []
        position = 0
        while match := pattern.search(self._joined, position):
            at = bisect_right(self._ends, match.start())
            if at == len(self._ends):
                break
            found.append(at)
            position = self._ends[at]
        return found

    def hits(self, term: Term, query: Query) -> dict[int, float]:
        """Returns the texts that hold the term, and how strongly each does."""
        if not term.may_be_in(self._joined):
            return {}
        if term.stem is None:
            return dict.fromkeys(self.holding(term.pattern), WHOLE_WORD)
        joined = self._joined
        [root] = term.parts
        rest_of_word = _ASCII_ENDING if term.text.isascii() else _ENDING
        found = {}
        start = joined.find(root)
        while start >= 0:
            at = bisect_right(self._ends, start)
            position = rest_of_word(joined, start + len(root)).end()  # type: ignore[union-attr]
            if not _IS_ALNUM(joined, start - 1) and query.stem(joined[start:position]) == term.stem:
                found[at] = WHOLE_WORD
                position = self._ends[at]
            elif len(root) > SHORTEST_ROOT or not rest_of_word(joined, start - 1, start)[0]:  # type: ignore[index]
                found[at] = _PART_OF_A_WORD
            start = joined.find(root, position)
        return found

    def weighted_hits(self, query: Query) -> list[dict[int, float]]:
        """Returns, for each term, what it adds to the score of each text that holds it."""
        weighted = []
        for term in query.terms:
            found = self.hits(term, query)
            if found:
                weight = term.weight * rarity(sum(found.values()), len(self.lowered))
                weighted.append({at: strength * weight for at, strength in found.items()})
        return weighted
