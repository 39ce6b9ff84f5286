"""Keeps the lines and blocks that a query asks for, each as it is and under the lines that give it meaning."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, chain

from ctxwire.compression.hints import Hints, Outline, nearness, shortlist
from ctxwire.compression.index import Index
from ctxwire.compression.nested.dialects import NestedText
from ctxwire.compression.nested.file_list import partial_lists, whole_lists
from ctxwire.compression.nested.scores import LineScores
from ctxwire.compression.nested.tree import NO_LINE, Tree
from ctxwire.compression.notices import notices_among
from ctxwire.compression.page import Lines, Page, Queue
from ctxwire.compression.query import Query
from ctxwire.compression.scores import best_first, spread, sum_scores
from ctxwire.compression.text.excerpts import GAP, MOST_TOKENS_PER_CHARACTER, best_sentences, clip
from ctxwire.compression.text.line_counts import count_lines
from ctxwire.compression.text.quantities import extreme_lines
from ctxwire.compression.trouble import severities

# Computed lines stand above the text's own, whose places start at 0.
_PLACE_OF_FILES = (-3,)
_PLACE_OF_COUNTS = (-2,)

# The queues share the room by these weights.
_BLOCKS_WEIGHT = 3
_LINES_WEIGHT = 3
_EXTREMES_WEIGHT = 1.5
_TROUBLE_WEIGHT = 1
_OUTLINE_WEIGHT = 0.4
_OUTLINE_HANDICAP = 20

# A list of all files may take this share of the page if the query is about the whole, and that share in any case.
_ASKED_FILES_SHARE = 0.95
_UNASKED_FILES_SHARE = 0.2
# The best line comes with a block of up to this share of the page, and each further block has less.
_BLOCK_SHARE = 0.5
_MOST_BLOCKS = 20
# So many blocks that the query names come first, if each scores this share of the best line.
_MOST_NAMED = 3
_NAMED_SCORE = 0.6
# A file has a match of its own if a line of it scores this share of the best.
_CLOSE_SCORE = 0.85
# Where no block fits, a line comes with so many on either side of it.
_NEIGHBOURS = 2
# A line is cut only if it would take more than this share of the page, and more than so many tokens.
_LINE_SHARE = 0.4
_LEAST_LINE_TOKENS = 40
# These are the tokens of a gap's mark, without and with the number of the next line.
_GAP_TOKENS = 1
_NUMBERED_GAP_TOKENS = 5
# On a smaller page, the room is better spent on lines than on their numbers.
_ROOM_FOR_NUMBERS = 100
# Blocks are sized by this usual figure, and only those that are offered are counted.
_CHARACTERS_PER_TOKEN = 4


class Nested:
    """This is the `Digest` of text whose lines stand under one another."""

    def __init__(self, text: NestedText, query: Query) -> None:
        self._lines = text.lines
        self._bare = text.bare
        self._nesting = text.nesting
        self._query = query
        self._tree = Tree(text.bare, text.nesting)
        self._index = Index(text.bare)
        self._matches = LineScores(text.bare, self._index, self._tree, query)
        self._numbers_gaps = False

    def outline(self) -> Outline:
        """Returns the lines that a model should see."""
        return Outline({}, [self._bare[at].strip() or GAP for at in self._shortlist])

    def fill(self, page: Page, hints: Hints) -> None:
        """Gives the page what the query names, then shares the rest among matches, their blocks and an outline."""
        scores = self._matches.scores
        if hints.similarity:
            scores = sum_scores([scores, nearness(hints, self._shortlist)])
        ranked = best_first(scores)
        has_numbers = self._lines is not self._bare
        self._numbers_gaps = self._nesting.is_source and not has_numbers and page.room > _ROOM_FOR_NUMBERS
        gap = _NUMBERED_GAP_TOKENS if self._numbers_gaps else _GAP_TOKENS

        first = [self._singles(page, notices_among(self._lines)), self._computed(page)]
        if self._query.wants_overview and self._nesting.files:
            first.append(self._singles(page, self._best_of_each_file(scores)))
        first.append(self._singles(page, ranked[:1]))
        first += [self._named(page, at) for at in self._matches.named[:_MOST_NAMED] if scores[at] >= _NAMED_SCORE]
        page.fill([Queue(1, chain(*first))], gap_tokens=gap)

        queues = [
            Queue(_LINES_WEIGHT, self._singles(page, ranked)),
            Queue(_BLOCKS_WEIGHT, self._blocks(page, ranked)),
            Queue(_OUTLINE_WEIGHT, self._singles(page, self._breadth_first()), _OUTLINE_HANDICAP),
        ]
        if self._query.wants_extreme and self._nesting.has_entries:
            extremes = extreme_lines(self._index.lowered, self._query, scores)
            queues.insert(0, Queue(_EXTREMES_WEIGHT, self._singles(page, extremes)))
        if self._query.wants_trouble and self._nesting.may_be_state:
            queues.append(Queue(_TROUBLE_WEIGHT, self._singles(page, best_first(severities(self._index)))))
        page.fill(queues, gap_tokens=gap)

    def render(self, lines: Lines) -> str:
        """Joins the lines in their own order, with a mark wherever some are missing."""
        parts = []
        for (at,), line in sorted(lines.items()):
            if at > 0 and (at - 1,) not in lines:
                parts.append(f"{GAP} [line {at + 1}]" if self._numbers_gaps else GAP)
            parts.append(line)
        return "\n".join(parts)

    def omitted(self, lines: Lines) -> str:
        """Says how many lines are left out, and whether any that are shown are cut."""
        are_whole = [line == self._lines[at] for (at,), line in lines.items() if at >= 0]
        missing = f"{len(self._lines) - len(are_whole)} of {len(self._lines)} lines"
        return missing if all(are_whole) else f"{missing} and parts of others"

    @cached_property
    def _shortlist(self) -> list[int]:
        return shortlist(self._matches.scores, len(self._lines))

    @cached_property
    def _offsets(self) -> list[int]:
        return [0, *accumulate(map(len, self._lines))]

    def _size(self, at: int) -> float:
        """Estimates the tokens of the line's block."""
        end = self._tree.ends[at]
        return (self._offsets[end] - self._offsets[at]) / _CHARACTERS_PER_TOKEN + end - at

    def _computed(self, page: Page) -> Iterator[Lines]:
        """Offers the names of all files, and the counts that the query asks for."""
        files = self._nesting.files
        if len(files) > 1:
            is_asked = self._query.wants_overview or not self._matches.has_topic
            tokens = page.left * (_ASKED_FILES_SHARE if is_asked else _UNASKED_FILES_SHARE)
            # A part of the list is worth less than the files that match.
            lists = whole_lists(files) if self._matches.has_topic else chain(whole_lists(files), partial_lists(files))
            fitting = next((line for line in lists if page.fits(line, tokens)), None)
            if fitting:
                yield {_PLACE_OF_FILES: fitting}
        if self._query.wants_count and self._nesting.has_entries:
            counts = count_lines(self._bare, self._index, range(len(self._bare)), self._query)
            if counts:
                yield {_PLACE_OF_COUNTS: counts}

    def _singles(self, page: Page, order: Iterable[int]) -> Iterator[Lines]:
        for at in order:
            if (at,) not in page.lines and self._bare[at].strip():
                yield self._offer(page, at, ())

    def _best_of_each_file(self, scores: dict[int, float]) -> Iterable[int]:
        best: dict[str, int] = {}
        for at in best_first(scores):
            if scores[at] >= _CLOSE_SCORE:
                outermost = [at, *self._tree.ancestors(at)][-1]
                best.setdefault(self._bare[outermost].partition(":")[0], at)
        return best.values()

    def _named(self, page: Page, at: int) -> Iterator[Lines]:
        """Offers a block whole, or else the first lines of the blocks in it, such as a class's methods."""
        tree = self._tree
        if self._size(at) < 2 * page.left:
            yield self._offer(page, at, tree.block(at))
        inner = list(filter(tree.opens_block, tree.children(at)))
        offer = self._offer(page, at, inner)
        if page.fits("\n…\n".join(offer.values()), _BLOCK_SHARE * page.left):
            yield offer

    def _blocks(self, page: Page, ranked: list[int]) -> Iterator[Lines]:
        """Offers the largest block around each line that is worth its room, or else the line's neighbours."""
        tree = self._tree
        taken = 0
        for at in ranked[:_MOST_BLOCKS]:
            tokens = min(_BLOCK_SHARE * page.room / math.sqrt(1 + taken), page.left)
            around = filter(tree.opens_block, [at, *tree.ancestors(at)])
            fitting = [line for line in around if self._size(line) <= tokens]
            offers = (self._offer(page, line, tree.block(line)) for line in reversed(fitting))
            for offer in offers if fitting else [self._offer_around(page, at, tokens / 2)]:
                yield offer
                if offer.keys() <= page.lines.keys():
                    taken += bool(offer)
                    break

    def _offer_around(self, page: Page, at: int, tokens: float) -> Lines:
        """Offers a line's neighbours, and as much of the start of its block as that many tokens hold."""
        tree = self._tree
        end = at + 1
        while end < tree.ends[at] and self._offsets[end + 1] - self._offsets[at] < tokens * _CHARACTERS_PER_TOKEN:
            end += 1
        near = range(max(at - _NEIGHBOURS, 0), min(max(end, at + _NEIGHBOURS + 1), len(self._lines)))
        # A neighbour in another block would need that block's context too.
        parent = tree.parents[at]
        lines = [line for line in near if parent == NO_LINE or parent < line < tree.ends[parent]]
        edges = lines[: _NEIGHBOURS + 1] + lines[-1:]
        return self._offer(page, at, set(lines).union(*map(tree.context, edges)))

    def _offer(self, page: Page, at: int, others: Iterable[int]) -> Lines:
        """Returns the line, its context and the others. The order lets none outlast a line that it stands under."""
        wanted = sorted(self._tree.context(at).union(others))
        return {(line,): self._written(page, line) for line in wanted if (line,) not in page.lines}

    def _written(self, page: Page, at: int) -> str:
        """Returns the line as it is, unless it is too long for the page. Its start, with any sign or number, stays."""
        line = self._lines[at]
        tokens = max(_LINE_SHARE * page.room, _LEAST_LINE_TOKENS)
        if len(line) <= tokens / MOST_TOKENS_PER_CHARACTER or page.fits(line, tokens):
            return line
        shorten = best_sentences if self._nesting.is_prose else clip
        return shorten(line, tokens, self._query, page)

    def _breadth_first(self) -> Iterator[int]:
        """Yields the lines that open blocks, the outermost first, and then all others. Each level comes as a spread."""
        tree = self._tree
        level = tree.children(NO_LINE)
        while level:
            openers = list(filter(tree.opens_block, level))
            yield from (openers[place] for place in spread(len(openers)))
            level = [child for at in openers for child in tree.children(at)]
        yield from spread(len(self._lines))
