"""Recognises what says that a result is partial, or how to get the rest. Without it, a true count would mislead."""

import re
from collections.abc import Sequence

_FIELD = re.compile(
    r"cursor|token|next|pag(?:e|in)|continu|marker|scroll|bookmark|evaluated.?key|offset|\bafter\b|links?\b"
    r"|total|count|found|remaining|more|truncat|partial|complete|timed.?out|limit|done"
    r"|err|warn|fail|success|\bok\b|status|message|notes|\bbefore\b",
    re.IGNORECASE,
)
_LINE = re.compile(
    r"truncated|\bmore (?:results|lines|rows|files|matches|items|entries)|\b(?:showing|first|top) \d|next.?page"
    r"|\b\d[\d,]* of \d|\boffset ?[=:] ?\d|\bcursor ?[=:]|permission denied",
    re.IGNORECASE,
)
# A tool puts its notice within so many lines of either end, and a longer line is not one.
_EDGE_LINES = 3
_LONGEST_LINE = 400


def is_notice_field(path: str) -> bool:
    """Returns whether a field of that name beside some records may speak of the result as a whole."""
    return bool(_FIELD.search(path))


def notices_among(lines: Sequence[str]) -> list[int]:
    """Returns the lines at either end of a text that say that there is more."""
    numbers = range(len(lines))
    edges = dict.fromkeys([*numbers[-_EDGE_LINES:], *numbers[:_EDGE_LINES]])
    return [at for at in edges if len(lines[at]) <= _LONGEST_LINE and _LINE.search(lines[at])]
