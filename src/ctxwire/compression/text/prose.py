"""Keeps the sentences that bear on the query, with those around them."""

import re
from collections.abc import Iterator
from itertools import accumulate, chain

from ctxwire.compression.hints import Hints, Outline, nearness, repeats, shortlist
from ctxwire.compression.index import Index
from ctxwire.compression.notices import notices_among
from ctxwire.compression.page import Lines, Page, Queue
from ctxwire.compression.query import Query
from ctxwire.compression.scores import best_first, scale_scores, spread, sum_scores
from ctxwire.compression.text.excerpts import GAP, clip
from ctxwire.compression.text.sentences import split_sentences

_HEADING = re.compile(r"#{1,6} |[^\n]{1,80}(?<![.,;。])\s*\Z|[^\n]{1,80}\n[=~-]{3}")

# A sentence often names its subject by a pronoun, and leaves the query's words to its surroundings.
# A term lends these shares of its weight, by how many sentences after it the borrower stands.
_FROM_NEIGHBOURS = {-2: 0.25, -1: 0.45, 1: 0.6, 2: 0.4, 3: 0.25}
_FROM_PARAGRAPH = 0.35
# A new paragraph may have a new subject, so less is lent across the break, unless by a heading.
_ACROSS_PARAGRAPHS = 0.6
# Only the sentences this near to one of the best matches borrow anything, which bounds the time.
_MOST_SEEDS = 300
_AROUND_SEED = range(-3, 7)
# A sentence that fills the page leaves this many tokens for its line break and the mark of a gap.
_MARGIN = 3


class Prose:
    """This is the `Digest` of prose. It offers the best sentences, then the paragraphs' openings, then the rest."""

    def __init__(self, text: str, query: Query, *, also_omitted: str = "") -> None:
        self._query = query
        self._also_omitted = also_omitted
        self._sentences = split_sentences(text)
        ends_paragraph = [sentence.endswith("\n") for sentence in self._sentences]
        self._paragraph_of = [0, *accumulate(ends_paragraph)]
        self._scores = self._score_sentences(Index(self._sentences).weighted_hits(query))

    def outline(self) -> Outline:
        """Returns the sentences that a model should see."""
        listed = shortlist(self._scores, len(self._sentences))
        return Outline({}, [self._sentences[at].strip() for at in listed])

    def fill(self, page: Page, hints: Hints) -> None:
        """Offers the sentences to the page, the most useful first."""
        listed = shortlist(self._scores, len(self._sentences))
        scores = sum_scores([self._scores, nearness(hints, listed)])
        offers = self._offers(page, scores, set(repeats(hints, listed)))
        page.fill([Queue(1, offers)], gap_tokens=1)

    def render(self, lines: Lines) -> str:
        """Joins the sentences in their own order, with a mark wherever some are missing."""
        parts = []
        for (at,), sentence in sorted(lines.items()):
            follows_on = at == 0 or (at - 1,) in lines
            parts.append(sentence if follows_on else f"{GAP} {sentence}")
        return "".join(parts).rstrip()

    def omitted(self, lines: Lines) -> str:
        """Says how many sentences are left out, and whether any that are shown are clipped."""
        count = len(self._sentences)
        omitted = f"{count - len(lines)} of {count} sentences"
        if any(line != self._sentences[at] for (at,), line in lines.items()):
            omitted += " and parts of others"
        return omitted + self._also_omitted

    def _offers(self, page: Page, scores: dict[int, float], repeated: set[int]) -> Iterator[Lines]:
        count = len(self._sentences)
        openings = (at for at in spread(count) if at == 0 or self._paragraph_of[at] != self._paragraph_of[at - 1])
        seen = set()
        for at in chain(notices_among(self._sentences), best_first(scores), openings, range(count)):
            if at in repeated:
                continue
            sentence = self._sentences[at]
            text = sentence.strip()
            if text not in seen:
                seen.add(text)
                yield {(at,): clip(sentence, page.room - _MARGIN, self._query, page)}

    def _score_sentences(self, hits_by_term: list[dict[int, float]]) -> dict[int, float]:
        """Counts each term once for a sentence: fully if it is there, and in part if it is near."""
        scores = sum_scores(hits_by_term)
        seeds = best_first(scores)[:_MOST_SEEDS]
        near = {at + step for at in seeds for step in _AROUND_SEED}.intersection(range(len(self._sentences)))
        for hits in hits_by_term:
            paragraphs = {self._paragraph_of[at]: weight for at, weight in hits.items()}
            for at in near.difference(hits):
                lent = _FROM_PARAGRAPH * paragraphs.get(self._paragraph_of[at], 0)
                for step, share in _FROM_NEIGHBOURS.items():
                    lender = at - step
                    if lender in hits:
                        same_paragraph = self._paragraph_of[at] == self._paragraph_of[lender]
                        same_subject = same_paragraph or (step > 0 and _HEADING.match(self._sentences[lender]))
                        lent = max(lent, hits[lender] * share * (1 if same_subject else _ACROSS_PARAGRAPHS))
                scores[at] = scores.get(at, 0) + lent
        return scale_scores({at: score for at, score in scores.items() if score})
