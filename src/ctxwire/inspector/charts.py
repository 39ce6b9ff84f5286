"""Turns figures into shares of a chart, in percent. The templates draw them as SVG."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median_high
from typing import NamedTuple

from ctxwire.assembly.prompt import Snapshot
from ctxwire.inspector.rows import Row

# In the order in which they are stacked.
PARTS = ("reserve", "tools", "system", "state", "summary", "retrieved", "recalled", "window")
_SPEAKERS = ("user", "assistant", "tool", "system")
# One large tool result would flatten all other columns. So a column above this many times the median does not set
# the scale, and is squeezed and labelled.
_OUTLIER = 10
_SPEAKER_OF = {"function": "tool", "developer": "system"}


class Segment(NamedTuple):
    name: str
    tokens: int
    start: float
    size: float


class Column(NamedTuple):
    version: int
    target: str
    tokens: Counter[str]


class Chart(NamedTuple):
    columns: list[Column]
    names: list[str]
    scale: int


def percent(tokens: float, scale: float) -> float:
    return round(min(100 * tokens / (scale or 1), 100), 2)


def stack(tokens: Mapping[str, int], scale: int, order: Sequence[str] = PARTS) -> list[Segment]:
    segments = []
    start = 0
    for name in order:
        count = tokens.get(name)
        if count:
            segments.append(Segment(name, count, percent(start, scale), percent(count, scale)))
            start += count
    return segments


def per_turn(rows: Iterable[Row]) -> Chart:
    """Returns a chart of what each user message, and all up to the next, added to the history."""
    turns: list[Column] = []
    for row in rows:
        if row.is_message:
            if row.label == "user" or not turns:
                turns.append(Column(row.version, f"#v{row.version}", Counter()))
            turns[-1].tokens[_SPEAKER_OF.get(row.label, row.label)] += row.tokens
    return _chart(turns, _SPEAKERS)


def per_call(snapshots: Iterable[Snapshot], target: Callable[[Snapshot], str]) -> Chart:
    return _chart([Column(one.version, target(one), Counter(one.tokens)) for one in snapshots], PARTS)


def _chart(columns: list[Column], order: Sequence[str]) -> Chart:
    names = [name for name in order if any(column.tokens[name] for column in columns)]
    totals = [column.tokens.total() for column in columns] or [0]
    ceiling = _OUTLIER * median_high(totals)
    return Chart(columns, names, max(total for total in totals if total <= ceiling))
