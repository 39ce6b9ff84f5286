"""Lays out a text of any length for reading: JSON on several lines, and a long text in parts."""

import json
import re
from bisect import bisect_right
from typing import NamedTuple

from ctxwire.inspector.excerpts import pattern_for

PART_CHARACTERS = 200_000
# Shorter JSON reads well on one line.
_INDENTED_FROM = 120
# Without a bound, the indentation of deep JSON would grow with the square of its length.
_MOST_LEVELS = 12
# A string, an empty list or object, or punctuation, with the space around it.
_JSON_TOKEN = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")|[ \t\r]*+(\[ *+\]|\{ *+\}|[\[\]{},:])[ \t\r]*+')


class Part(NamedTuple):
    """One part of a text. `number` counts from 1 to `total`, and `matches` are those in all parts."""

    text: str
    number: int
    total: int
    is_indented: bool
    matches: int
    parts_with_matches: list[int]


def part_of(text: str, number: int | None, search: str, *, may_indent: bool) -> Part:
    """Returns the part with this number, or else the one with the first match, or else the first."""
    shown = indented(text) if may_indent else text
    pattern = pattern_for(search)
    if search and not pattern.search(shown) and pattern.search(text):
        # The search spans a place where a line break was added.
        shown = text
    matches = [match.span() for match in pattern.finditer(shown)] if search else []
    starts = _part_starts(shown, matches)
    with_matches = sorted({bisect_right(starts, start) for start, _ in matches})
    if not number:
        number = with_matches[0] if with_matches else 1
    number = min(number, len(starts))
    end = starts[number] if number < len(starts) else len(shown)
    return Part(shown[starts[number - 1] : end], number, len(starts), shown != text, len(matches), with_matches)


def indented(text: str) -> str:
    """Returns one-line JSON on several lines, and any other text as it is.

    Only white space changes. Parsing and writing it again would round numbers and drop repeated keys.
    """
    if len(text) < _INDENTED_FROM or "\n" in text.strip() or not _is_json_container(text):
        return text
    depth = 0

    def line_break() -> str:
        return "\n" + "  " * min(depth, _MOST_LEVELS)

    def laid_out(token: re.Match[str]) -> str:
        nonlocal depth
        string, mark = token.groups()
        if mark in ("[", "{"):
            depth += 1
            return f"{mark}{line_break()}"
        if mark in ("]", "}"):
            depth -= 1
            return f"{line_break()}{mark}"
        if mark == ",":
            return f",{line_break()}"
        return ": " if mark == ":" else str(string or mark)

    return _JSON_TOKEN.sub(laid_out, text)


def _is_json_container(text: str) -> bool:
    try:
        return isinstance(json.loads(text, parse_int=str), list | dict)
    except (ValueError, RecursionError):
        return False


def _part_starts(text: str, matches: list[tuple[int, int]]) -> list[int]:
    """A part ends with a line where it can, and never within a match."""
    starts = [0]
    while len(text) - starts[-1] > PART_CHARACTERS:
        limit = starts[-1] + PART_CHARACTERS
        cut = text.rfind("\n", limit - PART_CHARACTERS // 10, limit) + 1 or limit
        begun = bisect_right(matches, (cut, cut))
        if begun:
            cut = max(cut, matches[begun - 1][1])
        if cut == len(text):
            break
        starts.append(cut)
    return starts
