"""Finds a search's matches in a text, and cuts the text around them."""

import re
from collections.abc import Iterator

_CHARACTERS_AROUND = 160


def pattern_for(search: str) -> re.Pattern[str]:
    return re.compile(re.escape(search), re.IGNORECASE)


def around(text: str, search: str) -> str | None:
    """Returns the first match with the words around it, or None if there is no match."""
    match = pattern_for(search).search(text) if search else None
    if match is None:
        return None
    start = max(match.start() - _CHARACTERS_AROUND, 0)
    end = match.end() + _CHARACTERS_AROUND
    opening = "…" if start else ""
    closing = "…" if end < len(text) else ""
    return f"{opening}{text[start:end]}{closing}"


def split(text: str, search: str) -> Iterator[tuple[str, str]]:
    """Yields the text as pairs: what comes before a match, and the match. The last pair's match is empty."""
    start = 0
    for match in pattern_for(search).finditer(text) if search else ():
        yield text[start : match.start()], match[0]
        start = match.end()
    yield text[start:], ""
