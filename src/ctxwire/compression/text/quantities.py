"""Finds the lines of a log that hold its largest and smallest measurements."""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterator

from ctxwire.compression.query import Query
from ctxwire.compression.units import UNITS

_NUMBER = r"\d{1,15}(?:\.\d{1,15})?"
_GROUPED = r"\d{1,15}(?:,\d{3}){0,4}(?:\.\d{1,15})?"
# Go and the shell's `time` print 2m30s.
_MINUTES = r"(?:(\d{1,4})h)?(\d\d?)m(?=\d)"
_UNIT = "|".join(sorted(UNITS, key=len, reverse=True))
_WITH_UNIT = re.compile(rf"[ (=:\[\t](?=\d)(?:{_MINUTES})?({_GROUPED}) ?({_UNIT})(?![\w/])")
_BARE = re.compile(rf"[ =:](-?{_NUMBER})(?![^\s,;)}}])")
_LABEL = re.compile(r"([^\W\d]\w*)\"? ?[=:]? ?$")
_PLACES = 5


def extreme_lines(lowered: list[str], query: Query, relevance: dict[int, float]) -> Iterator[int]:
    """By kind of measurement: the winners first, then the runners-up. Among matching lines, and among all."""
    series: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for at, line in enumerate(lowered):
        for hours, minutes, number, unit in _WITH_UNIT.findall(line):
            kind, _, factor = UNITS[unit]
            seconds = 3600 * int(hours or 0) + 60 * int(minutes or 0)
            series[kind].append((seconds + float(number.replace(",", "")) * float(factor), at))
    if not any(query.name_score(kind) and len(found) > 2 for kind, found in series.items()):
        series |= _bare_numbers(lowered)

    kinds = sorted(series, key=lambda kind: (-query.name_score(kind), -len(series[kind])))[:8]
    pick = heapq.nsmallest if query.wants_low else heapq.nlargest
    rankings, near = [], 0.6 * max(relevance.values(), default=0)
    for kind in kinds:
        matching = [found for found in series[kind] if relevance.get(found[1], 0) > near]
        rankings += [pick(_PLACES, series[kind]), pick(_PLACES, matching)]
    for place in range(_PLACES):
        yield from (ranking[place][1] for ranking in rankings if place < len(ranking))


def _bare_numbers(lowered: list[str]) -> dict[str, list[tuple[float, int]]]:
    """By the word before them, or else by their place in the line."""
    series = defaultdict(list)
    for at, line in enumerate(lowered):
        for place, found in enumerate(_BARE.finditer(line)):
            label = _LABEL.search(line[max(found.start(1) - 24, 0) : found.start(1)])
            series[label[1] if label else f"#{place}"].append((float(found[1]), at))
    return {kind: found for kind, found in series.items() if len(found) > 2}
