"""Finds the records that say the same but for their ids, times and numbers."""

from collections import Counter
from collections.abc import Hashable, Sequence

from ctxwire.compression.records.tables import KEY, NEARLY_UNIQUE, USUAL_COVERAGE, Column, Table
from ctxwire.compression.templates import template

# Records are compared on at most this many columns, which bounds the time.
_MOST_COLUMNS = 12
# Beside wording, a category such as a level must agree too. It has few values, which often repeat.
_MOST_CATEGORIES = 20
_CATEGORY_VARIETY = 0.3
# Without wording, records are alike only if each of their fields repeats its values, with less variety than this.
_REPETITIVE_VARIETY = 0.5
# Fewer records of one kind are not worth the tokens of saying how many there are.
_FEWEST_ALIKE = 3


class Likeness:
    """This sorts a table's records into kinds. Rows that say the same have equal items in `kinds`."""

    def __init__(self, table: Table, same_as: dict[int, int]) -> None:
        self.kinds: list[Hashable] = list(range(len(table.records)))
        columns = _columns_to_compare(table)
        if columns:
            self.kinds = list(zip(*map(_values_by_row, columns), strict=True))
        for row, first in same_as.items():
            self.kinds[row] = self.kinds[first]
        self._sizes = Counter(self.kinds)

    def mark(self, row: int) -> str:
        """Returns the note that says how many records the row stands for, or "" if they are few."""
        size = self._sizes[self.kinds[row]]
        return f" [1 of {size} alike]" if size >= _FEWEST_ALIKE else ""


def _columns_to_compare(table: Table) -> list[Column]:
    """Returns the columns that must agree, and none where records have names of their own or too many fields."""
    varying = [column for column in table.columns if not column.is_constant and not column.is_derived]
    wording = [column for column in varying if column.is_wording and column.coverage > USUAL_COVERAGE]
    if wording:
        return [*wording, *filter(_is_category, varying)][:_MOST_COLUMNS]
    if len(varying) > _MOST_COLUMNS or table.parent or any(column.name == KEY for column in varying):
        return []
    # Without wording, only a record's id and time may differ.
    others = [column for column in varying if not _is_own_id_or_time(column)]
    if len(others) > 1 and all(column.variety < _REPETITIVE_VARIETY for column in others):
        return others
    return []


def _is_category(column: Column) -> bool:
    return len(column.counts) <= _MOST_CATEGORIES and column.variety < _CATEGORY_VARIETY and not column.measure


def _is_own_id_or_time(column: Column) -> bool:
    return column.variety > NEARLY_UNIQUE and (column.is_id or column.is_time)


def _values_by_row(column: Column) -> Sequence[Hashable]:
    """Returns one item for each row: its value, the template of its wording, or None."""
    values: Sequence[Hashable] = column.values
    if column.is_wording:
        templates = {value: template(value) for value in column.counts}
        values = list(map(templates.__getitem__, column.values))
    if isinstance(column.rows, range):
        return values
    by_row = dict(zip(column.rows, values, strict=True))
    return list(map(by_row.get, range(len(column.table.records))))
