"""Computes what a sample cannot show: counts, totals, and the least and the greatest."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Context, Decimal, localcontext
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

from ctxwire.compression.records.amounts import EXACT
from ctxwire.compression.records.layout import cell
from ctxwire.compression.records.tables import Column, Record

# A ranking has this many places, and totals are listed for so many of the greatest groups.
PLACES = 5
_MOST_GROUPS = 10
# Counts of more values than this say nothing if each is 1.
_MOST_SINGLE_VALUES = 8
# A mean has this many digits, or as many as the total has with two decimals.
_MEAN_DIGITS = 6
_MEAN_DECIMALS = 2


class Fact(NamedTuple):
    """A fact is one computed statement about records."""

    text: str
    # The record that it is about, to be shown after the text, and the column that must be in it.
    record: Record | None = None
    column: Column | None = None


class Series:
    """A series is a column's values in some of its rows, or in all. `subject` is what its facts call those rows.

    Each method that computes a fact returns None if the fact would say nothing.
    """

    def __init__(self, column: Column, rows: set[int] | None, subject: str) -> None:
        self.column = column
        self._rows = rows
        self._subject = subject
        # The first places among the amounts, by whether the lowest lead.
        self._leaders: dict[bool, list[int]] = {}

    def counts(self, most: int) -> Fact | None:
        """Counts the records with each of the `most` commonest values. A value twice in one list counts once."""
        column = self.column
        rows, values = self._cells
        if column.is_list:
            values = [value for _, value in dict.fromkeys(zip(rows, values, strict=True))]
        counts = Counter(values)
        if not counts or (len(counts) == len(values) and len(values) > _MOST_SINGLE_VALUES):
            return None
        parts = [f"{cell(value, is_typed=False)}={count}" for value, count in counts.most_common(most)]
        if len(counts) > most:
            parts.append(f"… ({len(counts)} different values)")
        with_value = len(set(rows)) if column.is_list else len(rows)
        without_value = len(self._rows or column.table.records) - with_value
        if without_value:
            parts.append(f"(none)={without_value}")
        return Fact(f"count of {self._subject} by {column.name}: {', '.join(parts)}")

    def extreme(self, place: int, *, is_low: bool) -> Fact | None:
        """Finds the record with the greatest or the least value, or the one that is `place` places behind it."""
        rows, amounts = self._amounts
        if len(amounts) <= max(place, 1):
            return None
        if is_low not in self._leaders:
            pick = heapq.nsmallest if is_low else heapq.nlargest
            self._leaders[is_low] = pick(PLACES, range(len(amounts)), key=amounts.__getitem__)
        leaders = self._leaders[is_low]
        at = leaders[place]
        rank = f"#{place + 1} by " if place else ""
        text = f"{rank}{'min' if is_low else 'max'} {self.column.name} of {self._subject}"
        if sum(amounts[other] == amounts[at] for other in leaders) > 1:
            text += f" ({amounts.count(amounts[at])} tie)"
        return Fact(f"{text}:", Record(self.column.table, rows[at]), self.column)

    def total(self) -> Fact | None:
        """Computes the sum and the mean."""
        _, amounts = self._amounts
        if not amounts:
            return None
        total = _sum(amounts)
        numbers = f"sum={total:f}, mean={_mean(total, len(amounts))}, values={len(amounts)}"
        return Fact(f"{self._name} of {self._subject}: {numbers}")

    def totals_by(self, group: Column) -> Fact | None:
        """Computes the sum and the mean for each value of another column, the greatest sums first."""
        group_of = dict(zip(group.rows, group.values, strict=True))
        grouped = defaultdict(list)
        for row, amount in zip(*self._amounts, strict=True):
            if row in group_of:
                grouped[group_of[row]].append(amount)
        if len(grouped) <= 1:
            return None
        totals = heapq.nlargest(_MOST_GROUPS, ((_sum(amounts), name) for name, amounts in grouped.items()))
        parts = [
            f"{cell(name, is_typed=False)}={total:f} (mean {_mean(total, len(grouped[name]))})"
            for total, name in totals
        ]
        if len(grouped) > len(parts):
            parts.append(f"… ({len(grouped)} groups)")
        return Fact(f"sum of {self._name} of {self._subject} by {group.name}: {', '.join(parts)}")

    @property
    def _name(self) -> str:
        measure = self.column.measure
        return f"{self.column.name} in {measure.unit}" if measure and measure.unit else self.column.name

    @cached_property
    def _cells(self) -> tuple[Sequence[int], Sequence[str]]:
        return _cells_in(self.column, self._rows)

    @cached_property
    def _amounts(self) -> tuple[Sequence[int], list[Any]]:
        """The rows that have a value, and the amounts or moments that those stand for."""
        rows, values = self._cells
        known: dict[str, Any] = self.column.measure.by_value if self.column.measure else {}
        if len(known) < len(self.column.counts):
            is_known = list(map(known.__contains__, values))
            rows = list(compress(rows, is_known))
            values = list(compress(values, is_known))
        return rows, list(map(known.__getitem__, values))


def _cells_in(column: Column, rows: set[int] | None) -> tuple[Sequence[int], Sequence[str]]:
    """Returns the column's rows and values within those rows. None stands for all."""
    if rows is None:
        return column.rows, column.values
    if isinstance(column.rows, range):
        ordered = sorted(rows)
        return ordered, list(map(column.values.__getitem__, ordered))
    is_chosen = list(map(rows.__contains__, column.rows))
    return list(compress(column.rows, is_chosen)), list(compress(column.values, is_chosen))


def _sum(amounts: list[Decimal]) -> Decimal:
    with localcontext(EXACT):
        return sum(amounts, Decimal(0))


def _mean(total: Decimal, count: int) -> str:
    whole_digits = total.adjusted() + 1
    context = Context(prec=max(_MEAN_DIGITS, whole_digits + _MEAN_DECIMALS))
    return f"{context.divide(total, count):f}"
