"""Changes to a text, held as positions so that all around them stays as it was."""

from collections.abc import Iterable
from typing import NamedTuple

Span = tuple[int, int]


class Edit(NamedTuple):
    """An edit puts `new` in the place of `text[start:end]`."""

    start: int
    end: int
    new: str


def merged(edits: Iterable[Edit]) -> list[Edit]:
    """Returns the edits in order. Those that overlap become one, so that no end of either is left showing."""
    result: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if result and edit.start < result[-1].end:
            result[-1] = result[-1]._replace(end=max(edit.end, result[-1].end))
        else:
            result.append(edit)
    return result


def shifted(edits: Iterable[Edit], by: int) -> list[Edit]:
    """Returns the edits of a part of a text as edits of the whole, in which that part starts at `by`."""
    return [Edit(start + by, end + by, new) for start, end, new in edits]


def applied(text: str, edits: Iterable[Edit]) -> str:
    """Returns the text with the edits made. They must be in order and must not overlap."""
    pieces = []
    at = 0
    for start, end, new in edits:
        pieces += [text[at:start], new]
        at = end
    return "".join([*pieces, text[at:]])
