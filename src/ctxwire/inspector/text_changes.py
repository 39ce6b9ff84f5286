"""What differs between the texts of two prompts."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from ctxwire.assembly.prompt import Prompt
from ctxwire.errors import InvalidInput
from ctxwire.formats.neutral import Body, Format
from ctxwire.inspector.prompt_forms import FORMAT_NAMES, body_of, lines_of, outline

Kind = Literal["same", "removed", "added", "moved"]

# A long line is compared by its records or sentences, so that a change far into it can be seen.
_LONG_LINE = 300
_BREAKS = re.compile(r"(?<=\},)|(?<=[.!?] )|(?<=。)")
_LONGEST_PIECE = 1000
# So many lines are shown at each end of a run, so that one large result does not bury the other changes.
_SHOWN_AT_AN_END: dict[Kind, int] = {"same": 1, "removed": 20, "added": 20, "moved": 2}


class Line(NamedTuple):
    speaker: str
    text: str


class Stretch(NamedTuple):
    """Lines of one kind: the first of them, the last, and how many lie between."""

    kind: Kind
    head: list[Line]
    skipped: int
    tail: list[Line]


class Changes(NamedTuple):
    format: Format
    stretches: list[Stretch]


def changes_between(sent: Prompt, other: Prompt) -> Changes | None:
    """Returns the changes in the first format that has any. Some reasoning, for one, is only in its own format."""
    for format in FORMAT_NAMES:
        try:
            before = body_of(sent, format)
            after = body_of(other, format)
        except InvalidInput:
            continue
        if before != after:
            steps = _with_moves(list(align(_lines(before), _lines(after))))
            runs = groupby(steps, key=lambda step: step[0])
            return Changes(format, [_stretch(kind, [line for _, line in run]) for kind, run in runs])
    return None


def align(before: list[Line], after: list[Line]) -> Iterator[tuple[Kind, Line]]:
    """Yields steps that turn one list into the other. Unlike difflib's, its time is linear also if lines repeat."""
    left_before = Counter(before)
    left_after = Counter(after)
    old = 0
    new = 0
    while old < len(before) and new < len(after):
        is_same = before[old] == after[new]
        is_gone = not left_after[before[old]]
        is_surplus = left_after[after[new]] > left_before[after[new]]
        if is_same:
            yield "same", before[old]
            left_before[before[old]] -= 1
            left_after[after[new]] -= 1
            old += 1
            new += 1
        elif is_surplus and not is_gone:
            yield "added", after[new]
            left_after[after[new]] -= 1
            new += 1
        else:
            yield "removed", before[old]
            left_before[before[old]] -= 1
            old += 1
    yield from (("removed", line) for line in before[old:])
    yield from (("added", line) for line in after[new:])


def _with_moves(steps: list[tuple[Kind, Line]]) -> Iterator[tuple[Kind, Line]]:
    """A line that is removed here and added there is in both prompts. It is shown once, in its new place."""
    removed = Counter(line for kind, line in steps if kind == "removed")
    added = Counter(line for kind, line in steps if kind == "added")
    moves = {"removed": removed & added, "added": removed & added}
    for kind, line in steps:
        if kind == "same" or not moves[kind][line]:
            yield kind, line
            continue
        moves[kind][line] -= 1
        if kind == "added":
            yield "moved", line


def _lines(body: Body) -> list[Line]:
    return [Line(one.name, piece) for one in outline(body) for line in lines_of(one) for piece in _pieces(line)]


def _pieces(line: str) -> Iterator[str]:
    if len(line) <= _LONG_LINE:
        yield line
        return
    for piece in _BREAKS.split(line):
        for start in range(0, len(piece), _LONGEST_PIECE):
            yield piece[start : start + _LONGEST_PIECE]


def _stretch(kind: Kind, lines: list[Line]) -> Stretch:
    shown = _SHOWN_AT_AN_END[kind]
    skipped = len(lines) - 2 * shown
    if skipped <= 1:
        return Stretch(kind, lines, 0, [])
    return Stretch(kind, lines[:shown], skipped, lines[-shown:])
