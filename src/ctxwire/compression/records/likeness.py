"""Finds the records that differ in nothing but their ids and times, and those with a rare value."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cache, cached_property
from itertools import filterfalse

from ctxwire.compression.likeness import Likeness, alike_mark, rare_values
from ctxwire.compression.readers.values import has_digit, is_missing
from ctxwire.compression.records.tables import KEY, NEARLY_UNIQUE, Column, Table

# Records that vary in more columns are not compared, and only so many are searched for rare values.
_MOST_COLUMNS = 40
# Longer wording seldom repeats, and would take long to compare.
_WIDEST_WORDING = 300
# A column with more variety than this leaves hardly any records alike.
_REPETITIVE_VARIETY = 0.5


class RecordLikeness:
    """This sorts a table's records into kinds. Rows that are alike have equal items in `kinds`.

    `same_as` maps rows to earlier ones that a model found equal. That is a reason to show others first, and no more.
    """

    def __init__(self, table: Table, same_as: dict[int, int], *, holds_records: bool) -> None:
        self._table = table
        self._wording = cache(_compare_wording)
        self._varying = [column for column in table.columns if not column.is_constant and not column.is_derived]
        self._compared = [] if holds_records or table.parent else self._columns_to_compare()
        self._strict_kinds: list[Hashable] = list(range(len(table.records)))
        if self._compared:
            self._strict_kinds = list(zip(*map(self._keys_by_row, self._compared), strict=True))
        self._sizes = Counter(self._strict_kinds)
        self.kinds = list(self._strict_kinds)
        for row, first in same_as.items():
            self.kinds[row] = self.kinds[first]

    def mark(self, row: int) -> str:
        """Returns the note that says how many records the row stands for, or "" if they are few."""
        size = self._sizes[self._strict_kinds[row]]
        wording = [column for column in self._compared if _is_compared_by_word(column)] if size > 1 else []
        has_other_numbers = any(
            self._wording(column).has_other_numbers(column.rows.index(row))
            for column in wording
            if column.values_at(row)
        )
        return alike_mark(size, has_other_numbers=has_other_numbers)

    @cached_property
    def rare_rows(self) -> list[tuple[int, Column]]:
        """A row for each rare value, with the column that has it. The rarest comes first."""
        found = []
        for column in self._varying[:_MOST_COLUMNS]:
            if not column.is_list:
                found += [(rarity, column.rows[at], column) for at, rarity in self._rare_places(column).items()]
        return [(row, column) for _, row, column in sorted(found, key=lambda one: -one[0])]

    def _rare_places(self, column: Column) -> dict[int, float]:
        if _is_compared_by_word(column):
            return self._wording(column).rarity
        rare = rare_values(column.counts)
        if not rare and not column.amounts and column.is_mostly(_starts_with_digit):
            # A word among numbers is also why the column has no facts.
            words = list(filterfalse(is_missing, filterfalse(has_digit, column.counts)))
            rare = {word: len(column.values) / column.counts[word] / len(words) for word in words}
        return {
            column.values.index(value): rare[value] for value in sorted(rare, key=rare.__getitem__)[-_MOST_COLUMNS:]
        }

    def _columns_to_compare(self) -> list[Column]:
        """Returns all columns but ids and times, or none if the records have names or amounts of their own."""
        if len(self._varying) > _MOST_COLUMNS or any(column.name == KEY or column.is_list for column in self._varying):
            return []
        compared = []
        for column in self._varying:
            if column.is_id and column.variety > NEARLY_UNIQUE:
                continue
            if _is_compared_by_word(column) or column.variety < _REPETITIVE_VARIETY:
                compared.append(column)
            elif not column.is_time:
                return []
        # Where one category is all that there is, the ids are what the records say.
        return compared if len(compared) > 1 or any(map(_is_compared_by_word, compared)) else []

    def _keys_by_row(self, column: Column) -> Sequence[Hashable]:
        """Returns one item for each row: its value, the kind of its wording, or None."""
        keys: Sequence[Hashable] = self._wording(column).kinds if _is_compared_by_word(column) else column.values
        if isinstance(column.rows, range):
            return keys
        by_row = dict(zip(column.rows, keys, strict=True))
        return list(map(by_row.get, range(len(self._table.records))))


def _is_compared_by_word(column: Column) -> bool:
    return column.is_wording and column.width < _WIDEST_WORDING and not column.is_time


def _compare_wording(column: Column) -> Likeness:
    return Likeness(column.values)


def _starts_with_digit(value: str) -> bool:
    return value[0].isdigit()
