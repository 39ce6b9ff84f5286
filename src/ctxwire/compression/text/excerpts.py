"""Shortens one line to excerpts of it."""

import re

from ctxwire.compression.index import Index
from ctxwire.compression.page import Page
from ctxwire.compression.query import Query
from ctxwire.compression.scores import best_first, sum_scores
from ctxwire.compression.text.sentences import split_sentences

GAP = "…"
# Half of a number would read as another number.
_BROKEN_WORD = re.compile(r"[\w.,:-]*", re.ASCII)

# A character takes at most about this many tokens, so a text that is short enough fits without being counted.
MOST_TOKENS_PER_CHARACTER = 3
# This usual figure only sizes a sample, on which the text's own is measured.
_CHARACTERS_PER_TOKEN = 4
# The rest of the text may be denser than the sample, so only this share of the tokens is planned for.
_PLANNED_SHARE = 0.9
# The width is divided into shares. The start says what the line is, and gets three. The end and each match get one.
_SHARES_OF_START = 3
_MOST_MATCHES = 2
# What follows a match usually says more than what precedes it, which gets only a quarter as much.
_LEAD_INS_PER_SHARE = 4


def clip(text: str, tokens: float, query: Query, page: Page) -> str:
    """Returns the text's start, its end, and what surrounds the query's terms, in about that many tokens."""
    if len(text) <= tokens / MOST_TOKENS_PER_CHARACTER or page.fits(text, tokens):
        return text
    tokens = max(tokens, 1)
    sample = text[: int(tokens * _CHARACTERS_PER_TOKEN) + 1]
    width = int(_PLANNED_SHARE * tokens * len(sample) / page.cost(sample))

    # A match within half the width is in the first excerpt anyway.
    matches = _term_positions(text, query, width // 2)[:_MOST_MATCHES]
    share = width // (_SHARES_OF_START + len(matches) + 1)
    lead_in = share // _LEAD_INS_PER_SHARE
    spans = [(0, _SHARES_OF_START * share), (len(text) - share, len(text))]
    spans += [(at - lead_in, at + share) for at in matches]
    return GAP.join(_whole_words(text, start, end) for start, end in _merge_overlaps(sorted(spans)))


def best_sentences(text: str, tokens: float, query: Query, page: Page) -> str:
    """Returns the sentences of a paragraph that have the most of the query, in about that many tokens."""
    sentences = split_sentences(text)
    scores = sum_scores(Index(sentences).weighted_hits(query))
    kept = []
    left = tokens
    for at in dict.fromkeys([*best_first(scores), *range(len(sentences))]):
        if page.fits(sentences[at], left):
            kept.append(at)
            left -= page.cost(sentences[at]) + 1
        elif not kept:
            return clip(text, tokens, query, page)
    parts = [sentences[at] if at == 0 or at - 1 in kept else f"{GAP} {sentences[at]}" for at in sorted(kept)]
    return "".join(parts) + ("" if len(sentences) - 1 in kept else GAP)


def _term_positions(text: str, query: Query, start: int) -> list[int]:
    """Returns where each of the query's terms is first found from `start` on, the most telling term first."""
    lowered = text.lower()
    terms = sorted(query.terms, key=lambda term: -len(term.text) * term.weight)
    matches = (term.pattern.search(lowered, start) for term in terms if term.may_be_in(lowered))
    return [match.start() for match in matches if match]


def _merge_overlaps(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged = [spans[0]]
    for start, end in spans[1:]:
        last_start, last_end = merged[-1]
        if start <= last_end:
            merged[-1] = (last_start, max(end, last_end))
        else:
            merged.append((start, end))
    return merged


def _whole_words(text: str, start: int, end: int) -> str:
    """Returns that part of the text, less any word that its edges cut."""
    part = text[start:end]
    if start > 0:
        part = _BROKEN_WORD.sub("", part, count=1)
    if end < len(text):
        part = _BROKEN_WORD.sub("", part[::-1], count=1)[::-1]
    return part
