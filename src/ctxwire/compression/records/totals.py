"""Finds the rows that are not records but sum up others. Their arithmetic gives them away, in any language."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal, localcontext
from itertools import compress, filterfalse, pairwise
from typing import NamedTuple

from ctxwire.compression.doubts import Doubt
from ctxwire.compression.readers.values import has_digit, is_missing
from ctxwire.compression.records.amounts import EXACT, may_be_amount, read_amounts
from ctxwire.compression.records.tables import NEARLY_UNIQUE, Column, Table

# The total of a result that is only one page of a longer one does not add up, so its label is all that can tell.
_SAYS_TOTAL = re.compile(r"(?:^\W*|\s)(?:(?:sub[ -]?)?totals?|sum|[合总小]计)(?: ?\(.{0,40}\))?\W{0,3}$", re.I).search

# These bound the time.
_MOST_COLUMNS = 40
_MOST_LABEL_COLUMNS = 6
# A total may be followed by a mean and the like, up to so many rows in all.
_LONGEST_FOOTER = 5
# Fewer amounts may add up to another by chance. So may small ones, unless the other is at an end of the table.
_MANY_TERMS = 8
_LARGE_IN_STEPS = 1000
# Rounding errors grow with the root of their number. This many steps for each of that root is about five deviations.
_ROUNDING_STEPS = 1.5
_FLOAT_NOISE = 1e-12
# Subtotals, and totals of those, add up to the records once for each level.
_LEVELS = (1, 2, 3)
# Most records have a column with more coverage than this.
_USUAL = 0.6


class Totals(NamedTuple):
    """These `rows` are surely not records. `doubt` covers the facts that any others might make false."""

    rows: frozenset[int] = frozenset()
    doubt: Doubt = Doubt.NONE
    # The decimal mark under which they add up, if that says anything.
    mark: str = ""


def find_totals(table: Table) -> Totals:
    """Returns the first totals that show. Without those rows, the table may show more."""
    columns = [column for column in table.columns[:_MOST_COLUMNS] if not column.is_derived and not column.is_list]
    readings = [reading for column in columns if len(column.counts) > 1 for reading in _readings(column)]
    if not readings:
        return Totals()
    looks = _Looks(table, columns, [reading.column for reading in readings])
    doubt = Doubt.NONE
    for reading in readings:
        for found in reading.totals(looks):
            if found.rows:
                return found._replace(mark=reading.mark)
            doubt |= found.doubt
    misfits = looks.misfits()
    return Totals(misfits) if misfits else Totals(doubt=doubt)


def is_running_total(column: Column) -> bool:
    """Returns whether the first amounts step by those of other columns, as a balance does."""
    rows = column.rows[:_MANY_TERMS]
    amounts = [_amount_at(column, row) for row in rows]
    steps = [abs(later - earlier) for earlier, later in pairwise(amounts)]
    # A counter steps by one, which another column may hold by chance.
    if len(set(steps)) <= 2:
        return False
    others = [other for other in column.table.columns[:_MOST_COLUMNS] if other is not column]
    # The rows may be in either order of time.
    return all(
        any(abs(_amount_at(other, row)) == step for other in others for row in pair)
        for step, pair in zip(steps, pairwise(rows), strict=True)
    )


def _amount_at(column: Column, row: int) -> Decimal:
    values = column.values_at(row)
    return column.amounts.by_value.get(values[0], Decimal(0)) if values and column.amounts else Decimal(0)


def _readings(column: Column) -> list["_Reading"]:
    """Returns each way to read the column. One that is too unsure to give facts may still give a total away."""
    # A "number" is mostly an id, but may be how many there are.
    is_label = column.is_label and not column.name.lower().endswith(("num", "number"))
    if is_label or not column.is_mostly(may_be_amount):
        return []
    if column.amounts:
        return [_Reading(column, column.amounts.by_value, column.amounts.mark)]
    values = list(filter(has_digit, column.counts))
    by_mark = {mark: read_amounts(values, mark) for mark in ".,"}
    return [_Reading(column, amounts.by_value, mark) for mark, amounts in by_mark.items() if amounts]


class _Looks:
    """This finds the rows that do not look like the others: they lack a usual cell, or have no id."""

    def __init__(self, table: Table, columns: list[Column], amounts: list[Column]) -> None:
        self._count = len(table.records)
        self._amounts = amounts
        self.labels = [column for column in columns if column not in amounts][:_MOST_LABEL_COLUMNS]
        usual = [column for column in columns if column.coverage > _USUAL]
        self._lacking = [rows for rows in map(self._rows_lacking, usual) if rows]
        self._unnumbered = [rows for rows in map(self._rows_without_digits, self.labels) if rows]
        self.groups = [rows for rows in self._lacking + self._unnumbered if len(rows) <= self._count / 3 + 1]

    def stands_out(self, row: int) -> bool:
        is_nearly_alone = any(row in rows and len(rows) <= _LONGEST_FOOTER for rows in self.groups)
        return is_nearly_alone or self.says_total(row)

    def is_alone(self, row: int) -> bool:
        """Returns whether it is the only row that lacks some cell, or the only one with no id."""
        return {row} in self.groups

    def says_total(self, row: int) -> bool:
        return any(_SAYS_TOTAL(value[-80:]) for column in self.labels for value in column.values_at(row))

    def misfits(self) -> frozenset[int]:
        """Returns the rows with an amount that differ from records in two ways, and so need not add up."""
        lacking = set().union(*self._lacking)
        found = set(filter(self.says_total, lacking))
        last = self._count - 1
        if last in lacking and any(rows == {last} for rows in self._unnumbered):
            found.add(last)
        return frozenset(row for row in found if any(column.values_at(row) for column in self._amounts))

    def _rows_lacking(self, column: Column) -> set[int]:
        if len(column.rows) < self._count:
            return set(range(self._count)).difference(column.rows)
        last = column.values[-1]
        return column.rows_with({last}) if is_missing(last) else set()

    def _rows_without_digits(self, column: Column) -> set[int]:
        if column.variety < _USUAL or not column.is_mostly(has_digit):
            return set()
        return column.rows_with(set(filterfalse(has_digit, column.counts)))


class _Reading:
    """These are one column's amounts, among which some may be the sums of others."""

    def __init__(self, column: Column, by_value: Mapping[str, Decimal], mark: str) -> None:
        self.column = column
        self.mark = mark
        self._rows, self._exact = column.read_by(by_value)
        self._values = list(map(float, self._exact))
        self._sum = math.fsum(self._values)
        self._top = self._values.index(max(self._values))
        self._step = float(Decimal(1).scaleb(int(self._exact[self._top].as_tuple().exponent)))
        self._terms = len(self._values) - self._values.count(0)

    def totals(self, looks: _Looks) -> Iterator[Totals]:
        # A total needs two amounts to add.
        if self._terms > 2:
            yield from self._groups(looks)
            yield from self._grand_totals(looks)
            yield next(self._categories(looks), None) or self._subtotals()
            yield self._other_footer(looks)
        # The total of all pages, or of amounts that could not be read, does not add up.
        top = self._rows[self._top]
        if self._terms > _MANY_TERMS and self._top in (0, len(self._rows) - 1) and looks.is_alone(top):
            yield Totals(doubt=Doubt.ALL)

    def _groups(self, looks: _Looks) -> Iterator[Totals]:
        """Yields the rows that look different, if together they add up to the rest."""
        for rows in looks.groups:
            part = math.fsum(compress(self._values, map(rows.__contains__, self._rows)))
            is_telling = self._terms - len(rows) >= _MANY_TERMS
            if len(rows) > 1 and is_telling and any(self._is_near(part / n, self._sum - part) for n in _LEVELS):
                yield Totals(frozenset(rows))

    def _grand_totals(self, looks: _Looks) -> Iterator[Totals]:
        """Yields a row that is the sum of all others, or one near the end that is the sum of all above it."""
        values = self._values
        last = len(values) - 1
        footer = range(last, max(last - _LONGEST_FOOTER, 1), -1)
        for at in dict.fromkeys([*footer, 0, self._top]):
            summing = range(at, last + 1) if at in footer else range(at, at + 1)
            others = self._sum - math.fsum(values[summing.start : summing.stop])
            if self._is_near(values[at], others):
                yield self._judge(at, summing, others, looks)

    def _judge(self, at: int, summing: range, others: float, looks: _Looks) -> Totals:
        """Decides whether an amount that is near the sum of the others is so by chance."""
        value = self._values[at]
        is_exact = math.isclose(value, others, rel_tol=_FLOAT_NOISE)
        is_at_an_end = at in (0, len(self._values) - 1)
        is_large = abs(value) >= _LARGE_IN_STEPS * self._step
        has_many_terms = self._terms - len(summing) >= _MANY_TERMS
        is_telling = has_many_terms and (is_large or (is_exact and is_at_an_end))
        if is_telling or (looks.stands_out(self._rows[at]) and (is_exact or is_large)):
            return Totals(frozenset(self._rows[place] for place in summing))
        return Totals(doubt=Doubt.ALL) if is_at_an_end and (is_exact or has_many_terms) else Totals()

    def _subtotals(self) -> Totals:
        """Returns the rows that each sum up the run before them, or each the run after them."""
        places = range(len(self._values))
        orders = [places, places[::-1]]
        # A grand total beside subtotals is a third of all that there is.
        for end, others in [(0, places[1:]), (-1, places[:-1])]:
            if self._is_near(3 * self._values[end], self._sum):
                orders += [others, others[::-1]]
        for order in orders:
            ends = _ends_of_runs(self._exact, order)
            if 1 < len(ends) <= self._terms / 3 + 1:
                rows = frozenset(self._rows[at] for at in ends)
                return Totals(rows) if self._terms >= _MANY_TERMS else Totals(doubt=Doubt.ALL)
        return Totals()

    def _categories(self, looks: _Looks) -> Iterator[Totals]:
        """Yields the rows that share a label with the greatest amount and add up to the rest, or that hold others."""
        for column in looks.labels:
            label = column.values_at(self._rows[self._top])
            if label and 1 < column.counts[label[0]] <= len(self._values) / 3 + 1:
                rows = column.rows_with(set(label))
                part = math.fsum(compress(self._values, map(rows.__contains__, self._rows)))
                if self._is_near(part, self._sum - part):
                    # Beside "men" and "women", "all" is a category like them, and its rows may be meant as records.
                    is_category = len(column.counts) < NEARLY_UNIQUE * (len(column.rows) - len(rows))
                    yield Totals(doubt=Doubt.ALL) if is_category else Totals(frozenset(rows))
            if column.is_mostly(_is_path) and self._has_folders(column):
                yield Totals(doubt=Doubt.SUMS)

    def _has_folders(self, paths: Column) -> bool:
        """Returns whether some rows are the folders of others and no smaller, as they are in the output of `du`."""
        amount_of = dict(zip(self._rows, self._values, strict=True))
        sizes = {path.rstrip("/"): amount_of.get(row, 0) for row, path in zip(paths.rows, paths.values, strict=True)}
        pairs = [(size, sizes.get(path.rpartition("/")[0])) for path, size in sizes.items() if path]
        held = [size <= folder for size, folder in pairs if folder is not None]
        return bool(held) and all(held)

    def _other_footer(self, looks: _Looks) -> Totals:
        """Returns the last row if it is the mean of the others, or is the greatest and is called a total."""
        *others, value = self._values
        row = self._rows[-1]
        if value >= self._values[self._top] and looks.says_total(row):
            return Totals(frozenset([row]))
        if abs(value - (self._sum - value) / len(others)) > self._step / 2:
            return Totals()
        if looks.stands_out(row) and len(others) >= _MANY_TERMS:
            return Totals(frozenset([row]))
        is_by_chance = max(others) - min(others) < _LARGE_IN_STEPS * self._step
        return Totals() if is_by_chance else Totals(doubt=Doubt.ALL)

    def _is_near(self, total: float, added: float) -> bool:
        """Returns whether the two differ by no more than rounding each amount could have made them."""
        rounding = _ROUNDING_STEPS * self._step * math.sqrt(self._terms)
        # Where rounding could explain a large part of the total, it explains nothing.
        allowed = rounding if rounding < abs(total) / 100 else 0
        return bool(total) and math.isclose(total, added, rel_tol=_FLOAT_NOISE, abs_tol=allowed)


def _ends_of_runs(amounts: Sequence[Decimal], order: range) -> list[int]:
    """Divides the amounts into runs that each end in their own sum. Returns those ends, or none if that fails."""
    # By the sum of all that precedes it, each place where a run may begin: the last run's end, and where that began.
    starts: dict[Decimal, tuple[int, Decimal]] = {}
    reach = max(max(amounts), -min(amounts))
    passed = Decimal(0)
    latest_start = passed
    last_run = None
    with localcontext(EXACT):
        for at in order:
            start = passed - amounts[at]
            last_run = (at, start) if amounts[at] and (not start or start in starts) else None
            passed += amounts[at]
            if last_run:
                starts.setdefault(passed, last_run)
                latest_start = passed
            elif abs(passed - latest_start) > 2 * reach:
                return []
    ends = []
    while last_run:
        end, start = last_run
        ends.append(end)
        last_run = starts[start] if start else None
    return ends


def _is_path(value: str) -> bool:
    return "/" in value and "://" not in value and not value[0].isdigit()
