"""Scores the lines of a tree against a query. A line matches with the lines over it and with the block around it."""

import heapq
import re
from collections import defaultdict
from functools import cache

from ctxwire.compression.index import WHOLE_WORD, Index
from ctxwire.compression.nested.tree import NO_LINE, Tree
from ctxwire.compression.query import Query
from ctxwire.compression.scores import best_first, scale_scores
from ctxwire.compression.terms import TOPICAL_WEIGHT, WORD_PART, is_function_word
from ctxwire.ranking import rarity

# What a line defines or sets: the name after a keyword, or else before its first bracket, colon or equals sign.
_NAME = re.compile(
    r"\b(?:def|class|function\*?|fn|func(?: \([^)]*\))?|struct|enum|interface|trait|type|module|define) +(\w+)"
    r"|^\s*(?:#+ (?! *define )|\[+)([^\]]+)"
    r"|^(?!\s*(?:if|elif|else|for|while|with|return|switch|try|except|catch)\b)[^(=:]*?([\w./-]+)[\"']? ?[(=:]"
).search
_NAME_WIDTH = 160

# A term counts once for a line, by the greatest of these shares that applies.
_FROM_ABOVE = 0.9
_IN_PART_OF_A_WORD = 0.65
_FROM_BLOCK = 0.8
_FROM_NEIGHBOUR = 0.5
# A long block holds any word by chance. One of this many lines lends half as much.
_HALVING_LINES = 60
_LENDING_BLOCKS = 3
# A line gains up to this share where the query speaks of its name, and more if it opens a block.
_NAME_BONUS = 0.2
_BLOCK_NAME_BONUS = 0.5
# A line of this many characters scores half as much as a short one, since it holds more words by chance.
_HALVING_LENGTH = 2000
# Only so many lines are looked at closely, which bounds the time.
_MOST_CANDIDATES = 100
# A line is no candidate if its terms, and those over it, are worth less than this share of the best line's.
_LEAST_SHARE = 0.3


class LineScores:
    """This finds where a query matches a tree. A set of the query's terms is kept as the bits of a number.

    Attributes:
        scores: The score of each of the best lines, from 1 down.
        has_topic: Whether the text has any term that says what the query is about.
        named: The blocks whose very name is in the query, the likeliest first.
    """

    def __init__(self, lines: list[str], index: Index, tree: Tree, query: Query) -> None:
        self._lines = lines
        self._tree = tree
        self._query = query
        self._query_words = _words_of(query.text)
        self.has_topic = False
        self._weights: list[float] = []
        # By line: the terms that it has as words, those that it has at all, and those anywhere in its block.
        self._whole: dict[int, int] = defaultdict(int)
        self._own: dict[int, int] = defaultdict(int)
        self._within: dict[int, int] = defaultdict(int)
        self._above = {NO_LINE: 0}
        self._worth = cache(self._sum_weights)
        self._find_terms(index)
        self._lend_to_blocks()

        rough = {at: self._worth(terms) + self._worth(terms | self._passed_down(at)) for at, terms in self._own.items()}
        least = _LEAST_SHARE * max(rough.values(), default=0)
        rough = {at: worth for at, worth in rough.items() if worth >= least}
        openers = [at for at in rough if tree.opens_block(at)]
        # A definition must not be crowded out by the many lines that use it.
        candidates = [heapq.nlargest(_MOST_CANDIDATES, lines, key=rough.__getitem__) for lines in (rough, openers)]
        names = {at: _name_of(lines[at]) for at in {*candidates[0], *candidates[1]}}
        self.scores = scale_scores({at: self._score(at, name) for at, name in names.items()})
        self.named = [at for at in best_first(self.scores) if tree.opens_block(at) and self._is_spelled(names[at])]

    def _find_terms(self, index: Index) -> None:
        subjects = self._tree.subjects()
        for term in self._query.terms:
            hits = index.hits(term, self._query)
            if not hits:
                continue
            self.has_topic |= term.weight >= TOPICAL_WEIGHT
            bit = 1 << len(self._weights)
            self._weights.append(term.weight * rarity(sum(hits.values()), len(self._lines)))
            for at, strength in hits.items():
                for line in (at, subjects[at]) if at in subjects else (at,):
                    self._own[line] |= bit
                    if strength == WHOLE_WORD:
                        self._whole[line] |= bit

    def _lend_to_blocks(self) -> None:
        parents = self._tree.parents
        within = self._within
        for at, terms in self._own.items():
            while at != NO_LINE and terms & ~within[at]:
                within[at] |= terms
                at = parents[at]

    def _passed_down(self, at: int) -> int:
        """Returns the terms of the lines that this one stands under."""
        parent = self._tree.parents[at]
        if parent not in self._above:
            terms = 0
            for line in self._tree.ancestors(at):
                terms |= self._own.get(line, 0)
            self._above[parent] = terms
        return self._above[parent]

    def _score(self, at: int, name: str) -> float:
        tree = self._tree
        sources = [
            (1, self._whole.get(at, 0)),
            (_FROM_ABOVE, self._passed_down(at)),
            (_IN_PART_OF_A_WORD, self._own[at]),
            (_FROM_NEIGHBOUR, self._own.get(at - 1, 0) | self._own.get(at + 1, 0)),
        ]
        for block in [at, *tree.ancestors(at)][:_LENDING_BLOCKS]:
            size = tree.ends[block] - block
            sources.append((_FROM_BLOCK / (1 + size / _HALVING_LINES), self._within[block]))
        score = 0.0
        counted = 0
        for share, terms in sorted(sources, reverse=True):
            score += share * self._worth(terms & ~counted)
            counted |= terms
        if name:
            bonus = _BLOCK_NAME_BONUS if tree.opens_block(at) else _NAME_BONUS
            score *= 1 + bonus * self._query.name_score(name)
        return score / (1 + len(self._lines[at]) / _HALVING_LENGTH)

    def _is_spelled(self, name: str) -> bool:
        """Returns whether the query has the name, or has its parts as words in a row."""
        words = _words_of(name)
        return words in self._query_words and bool(words.strip()) and not is_function_word(words.strip())

    def _sum_weights(self, terms: int) -> float:
        return sum(weight for bit, weight in enumerate(self._weights) if terms >> bit & 1)


def _words_of(text: str) -> str:
    return f" {' '.join(WORD_PART.findall(text)).lower()} "


def _name_of(line: str) -> str:
    # The header of a hunk only quotes the definition that the hunk is in.
    found = None if line.startswith("@@") else _NAME(line[:_NAME_WIDTH])
    return found[found.lastindex or 0].strip() if found else ""
