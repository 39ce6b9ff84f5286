"""Finds the records that say the same but for their ids, times and numbers."""

from collections import Counter
from collections.abc import Hashable, Sequence

from ctxwire.compression.records.tables import KEY, Column, Table
from ctxwire.compression.templates import template

_MOST_COLUMNS = 12


class Alike:
    def __init__(self, table: Table, same_as: dict[int, int]) -> None:
        self.kinds: list[Hashable] = list(range(len(table.records)))
        if columns := _telling(table):
            self.kinds = list(zip(*(_by_row(column) for column in columns), strict=True))
        for row, first in same_as.items():
            self.kinds[row] = self.kinds[first]
        self.sizes = Counter(self.kinds)


def _telling(table: Table) -> list[Column]:
    """The columns that must agree. None where records have names of their own, or too many fields to compare."""
    varying = [column for column in table.columns if not column.is_constant and not column.is_derived]
    wording = [column for column in varying if column.is_wording and column.fill > 0.5]
    if wording:
        categories = [column for column in varying if len(column.counts) <= 20 and column.variety < 0.3]
        return [*wording, *(column for column in categories if not column.measure)][:_MOST_COLUMNS]
    if len(varying) > _MOST_COLUMNS or table.parent or any(column.name == KEY for column in varying):
        return []
    # Without wording, only a record's id and time may differ.
    others = [column for column in varying if not (column.variety > 0.9 and (column.is_id or _is_time(column)))]
    return others if len(others) > 1 and all(column.variety < 0.5 for column in others) else []


def _is_time(column: Column) -> bool:
    return bool(column.measure and column.measure.is_time)


def _by_row(column: Column) -> Sequence[Hashable]:
    values: Sequence[Hashable] = column.values
    if column.is_wording:
        values = list(map({value: template(value) for value in column.counts}.__getitem__, column.values))
    if isinstance(column.rows, range):
        return values
    return list(map(dict(zip(column.rows, values, strict=True)).get, range(len(column.table.records))))
