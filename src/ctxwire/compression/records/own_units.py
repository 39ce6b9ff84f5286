"""Finds the columns in which records name their own currency or unit. Amounts add up only within one of those."""

import re
from collections.abc import Sequence
from functools import cached_property

from ctxwire.compression.readers.values import dump
from ctxwire.compression.records.notations import is_currency
from ctxwire.compression.records.tables import Column, Table
from ctxwire.compression.units import UNITS

_NAMES_UNIT = re.compile(r"(?:currency(?:.?code)?|(?:\b|_)(?:units?|uom|ccy)|币种|单位)$", re.IGNORECASE).search
# These are not money, whatever currency their record has.
_NOT_MONEY = re.compile(r"qty|quantity|(?<![a-z])(?:count|age|days|items|rating|stock|weight)(?![a-z])", re.I).search
_MEASURES = "kg g mg t lb lbs oz km m cm mm mi ft in l ml gal h hr d w kw wh kwh mwh °c °f pcs"
_UNITS = frozenset([*UNITS, *_MEASURES.split()])
# A bank may give each amount its sign in a column of its own, which divides the amounts as a unit does.
_SIDES = [{"d", "c"}, {"dr", "cr"}, {"debit", "credit"}, {"dbit", "crdt"}, {"s", "h"}, {"af", "bij"}, {"+", "-"}]

# The name of a column of units ends within this many characters, and a unit has no more than that many.
_NAME_LENGTH = 20
_LONGEST_UNIT = 7


class OwnUnits:
    """This says which unit each row of a table has, by a column of its own or of a record that holds it."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._columns = [column for holder in table.lineage for column in holder.columns if _has_units(column)]

    def apply_to(self, column: Column) -> bool:
        """Returns whether the column's amounts may be in different units."""
        if not self._columns or not column.is_summable or column.is_derived:
            return False
        are_currencies = all(one.is_mostly(_is_currency) for one in self._columns)
        return not (are_currencies and _NOT_MONEY(column.name))

    @cached_property
    def groups(self) -> dict[tuple[str, ...], set[int]]:
        """The rows that have each unit, under the conditions that say so. Rows that name none are in no group."""
        conditions = zip(*map(self._conditions, self._columns), strict=True)
        groups: dict[tuple[str, ...], set[int]] = {}
        for row, condition in enumerate(conditions):
            if all(condition):
                groups.setdefault(condition, set()).add(row)
        return groups

    def _conditions(self, column: Column) -> Sequence[str]:
        """Returns a condition such as `ccy="EUR"` for each row, or "" for a row with no unit."""
        name = column.name if column.table is self._table else f"{column.table.path or 'records'}.{column.name}"
        texts = {unit: f"{name}={dump(unit)}" for unit in column.counts}
        by_row = dict(zip(column.rows, map(texts.__getitem__, column.values), strict=True))
        conditions = [by_row.get(row, "") for row in range(len(column.table.records))]
        for inner in self._table.lineage[len(column.table.lineage) :]:
            conditions = [conditions[holder] for holder in inner.parent_rows]
        return conditions


def _has_units(column: Column) -> bool:
    if column.is_derived or len(column.counts) < 2:
        return False
    if {value.lower() for value in column.sample} in _SIDES:
        return True
    if _NAMES_UNIT(column.name[-_NAME_LENGTH:]):
        return not column.amounts
    return len(column.values[0]) <= _LONGEST_UNIT and (column.is_mostly(_is_currency) or column.is_mostly(_is_unit))


def _is_currency(value: str) -> bool:
    return not any(map(str.isdigit, value)) and (is_currency(value) or is_currency(value.upper()))


def _is_unit(value: str) -> bool:
    # A capital alone is more likely a size of clothes or a grade.
    return value.lower() in _UNITS and not (len(value) == 1 and value.isupper())
