"""Shortens one line."""

import re

from ctxwire.compression.page import Page
from ctxwire.compression.query import Query

GAP = "…"
# Half of a number would read as another number.
_BROKEN_WORD = re.compile(r"[\w.,:-]*", re.ASCII)


def clip(text: str, tokens: float, query: Query, page: Page) -> str:
    """Its start, its end, and what surrounds the query's terms, in about that many tokens."""
    if len(text) <= tokens / 3 or page.fits(text, tokens):
        return text
    tokens = max(tokens, 1)
    sample = text[: int(tokens * 4) + 1]
    width = int(0.9 * tokens * len(sample) / page.cost(sample))
    lowered = text.lower()
    longest_first = sorted(query.terms, key=lambda term: -len(term.text) * term.weight)
    places = [found.start() for term in longest_first if (found := term.pattern.search(lowered, width // 2))][:2]
    share = width // (len(places) + 4)
    spans = sorted([(0, 3 * share), *((at - share // 4, at + share) for at in places), (len(text) - share, len(text))])

    merged = [spans[0]]
    for start, end in spans[1:]:
        if start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return GAP.join(_whole_words(text, start, end) for start, end in merged)


def _whole_words(text: str, start: int, end: int) -> str:
    part = text[start:end]
    if start > 0:
        part = _BROKEN_WORD.sub("", part, count=1)
    if end < len(text):
        part = _BROKEN_WORD.sub("", part[::-1], count=1)[::-1]
    return part
