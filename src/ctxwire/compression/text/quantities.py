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

# A ranking has this many lines, and so many kinds of measurement are ranked.
_PLACES = 5
_MOST_KINDS = 8
# Fewer values are no series, and their greatest says nothing.
_FEWEST_VALUES = 3
# A line matches the query if it has more than this share of the best line's relevance.
_MATCHING_SHARE = 0.6
# A number's label is looked for in this many characters before it.
_LABEL_REACH = 24

# For each kind of measurement, its values and the lines that they are on.
_Series = dict[str, list[tuple[float, int]]]


def extreme_lines(lowered: list[str], query: Query, relevance: dict[int, float]) -> Iterator[int]:
    """Yields the line that wins in each kind of measurement, then the runners-up.

    Each kind is ranked twice: among all lines, and among those that match the query.
    """
    series = _numbers_with_units(lowered)
    if not any(query.name_score(kind) and len(values) >= _FEWEST_VALUES for kind, values in series.items()):
        series |= _bare_numbers(lowered)

    kinds = sorted(series, key=lambda kind: (-query.name_score(kind), -len(series[kind])))[:_MOST_KINDS]
    pick = heapq.nsmallest if query.wants_low else heapq.nlargest
    threshold = _MATCHING_SHARE * max(relevance.values(), default=0)
    rankings = []
    for kind in kinds:
        matching = [found for found in series[kind] if relevance.get(found[1], 0) > threshold]
        rankings += [pick(_PLACES, series[kind]), pick(_PLACES, matching)]
    for place in range(_PLACES):
        for ranking in rankings:
            if place < len(ranking):
                _, at = ranking[place]
                yield at


def _numbers_with_units(lowered: list[str]) -> _Series:
    """Returns the times, sizes and percentages, each in its base unit."""
    series = defaultdict(list)
    for at, line in enumerate(lowered):
        for hours, minutes, number, unit in _WITH_UNIT.findall(line):
            kind, _, factor = UNITS[unit]
            seconds = 3600 * int(hours or 0) + 60 * int(minutes or 0)
            series[kind].append((seconds + float(number.replace(",", "")) * float(factor), at))
    return series


def _bare_numbers(lowered: list[str]) -> _Series:
    """Returns the numbers that have no unit, grouped by the word before them or else by their place in the line."""
    series = defaultdict(list)
    for at, line in enumerate(lowered):
        for place, number in enumerate(_BARE.finditer(line)):
            start = number.start(1)
            label = _LABEL.search(line[max(start - _LABEL_REACH, 0) : start])
            kind = label[1] if label else f"#{place}"
            series[kind].append((float(number[1]), at))
    return {kind: values for kind, values in series.items() if len(values) >= _FEWEST_VALUES}
