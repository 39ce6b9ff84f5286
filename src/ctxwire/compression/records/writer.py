"""Writes one record: whole, in part, or as a row. Fields are dropped in the order of their importance."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from ctxwire.compression.page import Page
from ctxwire.compression.query import Query
from ctxwire.compression.readers.values import dump, quote
from ctxwire.compression.records.layout import cell
from ctxwire.compression.records.matches import Matches
from ctxwire.compression.records.tables import KEY, Column, Record, Table
from ctxwire.compression.text.excerpts import GAP, clip

# This compresses a long string to a number of tokens, as a payload of its own.
Condense = Callable[[str, int], str]

# The query speaks of a field whose name scores this much.
NAMED = 0.6
# A fact's record also shows the fields that the query only may speak of.
_PERHAPS_NAMED = 0.4

# Only so many of a table's columns are ranked, which bounds the time.
_MOST_COLUMNS = 150
# A list shows this many items, and a record is placed by so many of the records around it.
_MOST_ITEMS = 8
_MOST_HOLDERS = 3
# A record is named by this many fields. Beside a fact it gets one more on a large page, and a few that were asked for.
_IDENTITIES = 2
_ROOM_FOR_ANOTHER_IDENTITY = 2000
_MOST_ASKED_FIELDS = 3

# JSON hardly has more characters to a token, so a longer record is given up before it is all written.
_MOST_CHARACTERS_PER_TOKEN = 6
# A value is clipped to this many tokens. One of fewer characters is left as it is, without being counted.
_CELL_TOKENS = 40
_SHORTEST_CLIPPED = 120
# Fewer tokens than these hold no useful part of a record, of a text, and of a short field.
_LEAST_PART = 25
_LEAST_CLIP = 8
_LEAST_FIELD = 3
# Up to three values of more characters are long texts. This share of a part's tokens is kept for them.
_LONG_TEXT = 200
_MOST_LONG_TEXTS = 3
_LONG_TEXT_SHARE = 0.6
# A field's name and punctuation take about this many tokens.
_FIELD_OVERHEAD = 8
# Below this, the note of what is omitted would take much of the room.
_CONDENSE_FROM = 80
# Escapes make a condensed text longer, so it gets only this share of its tokens, and less on a second try.
_FIRST_TRY_SHARE = 0.92
_SECOND_TRY_SHARE = 0.88

# A column's importance is a sum of these. What names the record comes first, then what the query speaks of.
_BEST_IDENTITY_BONUS = 3
_IDENTITY_BONUS = 1
_NAME_BONUS = 2
_SPELLED_BONUS = 1.5
# A model's choice gets this, and the nth of its choices an nth more.
_HINT_BONUS = 1
# What a column tells by itself is up to 1. Half of that needs variety, and a value of this width tells half as much.
_VARIETY_SHARE = 0.5
_HALVING_WIDTH = 100
# Links and hashes say little, and a value that all records share says next to nothing of one.
_OPAQUE_FACTOR = 0.3
_CONSTANT_FACTOR = 0.1


def field_name(column: Column) -> str:
    """Returns the column's name as a model that ranks fields sees it, such as "orders[].status"."""
    return f"{column.table.path}[].{column.name}" if column.table.path else column.name


class Writer:
    """A writer turns records into text for one page.

    `ranked` has the names of the fields that a model chose, the best first. `is_typed` says that the payload tells
    strings from numbers. The attribute `columns` is a function that returns a table's columns by importance.
    """

    def __init__(
        self, page: Page, query: Query, matches: Matches, condense: Condense, ranked: Iterable[str], *, is_typed: bool
    ) -> None:
        self._page = page
        self._query = query
        self._matches = matches
        self._condense = condense
        self._ranks = {name: rank for rank, name in enumerate(ranked)}
        self._is_typed = is_typed
        # For each record, the most tokens that it is known not to fit in.
        self._too_long: dict[Record, float] = {}
        self.columns = cache(self._rank_columns)

    def whole(self, record: Record, tokens: float) -> str | None:
        """Returns the record as JSON, or None if it does not fit in that many tokens."""
        if tokens <= self._too_long.get(record, 0):
            return None
        table = record.table
        value = table.records[record.row]
        if table.header:
            value = dict(zip(table.header, value, strict=True))
        text = dump(value, _MOST_CHARACTERS_PER_TOKEN * tokens)
        if text and self._page.fits(text, tokens):
            return self._label(record) + text
        self._too_long[record] = tokens
        return None

    def part(self, record: Record, tokens: float) -> str | None:
        """Returns as many of the record's fields as fit, or None. Long texts share what the short ones leave."""
        if tokens < _LEAST_PART:
            return None
        values = self._present_values(record)
        matching = self._matches.matching_values
        matched = {
            column for column in values if column in matching and not matching[column].isdisjoint(values[column])
        }
        leading = {*record.table.identities[:_IDENTITIES], *(column for column in matched if not column.is_opaque)}
        order = sorted(values, key=lambda column: column not in leading and self._query.name_score(column.name) < NAMED)

        long_texts = [column for column in order if not column.is_list and len(values[column][0]) > _LONG_TEXT]
        long_texts = [column for column in long_texts if column in matched] or long_texts
        long_texts = long_texts[:_MOST_LONG_TEXTS]
        reserved = _LONG_TEXT_SHARE * tokens if long_texts else _LEAST_FIELD

        fields = {}
        left = tokens
        for column in order:
            if column not in long_texts and left > reserved:
                text = self._value(column, record.row)
                cost = self._page.cost(f'"{column.name}":{text},')
                if cost <= left:
                    fields[column] = text
                    left -= cost
        for written, column in enumerate(long_texts):
            share = left / (len(long_texts) - written)
            fields[column] = self.shortened(values[column][0], share - _FIELD_OVERHEAD)
            left -= self._page.cost(fields[column]) + _FIELD_OVERHEAD
        return self._label(record) + self._object(record, fields) if fields else None

    def brief(self, record: Record, about: Column) -> str:
        """Returns enough to follow a fact `about` a column: which record it is, and what the query may ask of it."""
        table = record.table
        plain = [
            column for column in self.columns(table) if not (column.is_opaque or column.is_list or column.is_constant)
        ]
        asked = [column for column in plain if self._query.name_score(column.name) > _PERHAPS_NAMED]
        identities = _IDENTITIES if self._page.room < _ROOM_FOR_ANOTHER_IDENTITY else _IDENTITIES + 1
        columns = dict.fromkeys([about, *table.identities[:identities], *asked[:_MOST_ASKED_FIELDS]])
        fields = {column: self._value(column, record.row) for column in columns if column.values_at(record.row)}
        if about.is_list and about.measure:
            amounts = about.measure.by_value
            known = [value for value in about.values_at(record.row) if value in amounts]
            # The first items of a long list may lack the very one that the fact is about.
            if len(known) > _MOST_ITEMS:
                ordered = sorted(known, key=amounts.__getitem__)
                fields[about] = f"[{dump(ordered[0])},{GAP},{dump(ordered[-1])}]"
        return f"{self._object(record, fields)}{self._holders(record)}"

    def glimpse(self, record: Record, about: Column) -> str:
        """Returns where the record is, what names it, and its value in one column."""
        columns = dict.fromkeys([*record.table.identities[:_IDENTITIES], about])
        fields = {column: self._value(column, record.row) for column in columns if column.values_at(record.row)}
        return self._label(record) + self._object(record, fields)

    def row(self, record: Record, columns: list[Column]) -> str:
        """Returns the record's cells in those columns, which may also be of the tables around it."""
        rows = dict(record.lineage())
        cells = []
        for column in columns:
            values = column.values_at(rows[column.table])
            if len(values) == 1 and not column.is_list:
                cells.append(cell(self._clipped(values[0]), is_typed=self._is_typed))
            else:
                cells.append(self._value(column, rows[column.table]) if values else "")
        return ",".join(cells)

    def shortened(self, text: str, tokens: float) -> str:
        """Returns a long text as a JSON string of about that many tokens."""
        if tokens < _CONDENSE_FROM:
            return quote(clip(text, max(tokens, _LEAST_CLIP), self._query, self._page))
        short = quote(self._condense(text, int(tokens * _FIRST_TRY_SHARE)))
        cost = self._page.cost(short)
        if cost <= tokens:
            return short
        return quote(self._condense(text, int(_SECOND_TRY_SHARE * tokens * tokens / cost)))

    def _present_values(self, record: Record) -> dict[Column, Sequence[str]]:
        """Returns the record's values in the important columns, and then in any other that has a match."""
        with_matches = filter(self._matches.matching_values.__contains__, record.table.columns)
        present = {}
        for column in dict.fromkeys([*self.columns(record.table), *with_matches]):
            values = column.values_at(record.row)
            if values and column.name != KEY:
                present[column] = values
        return present

    def _rank_columns(self, table: Table) -> list[Column]:
        columns = [column for column in table.columns if not column.is_derived]
        columns.sort(key=lambda column: -self._query.name_score(column.name) - column.coverage)
        return sorted(columns[:_MOST_COLUMNS], key=self._importance, reverse=True)

    def _importance(self, column: Column) -> float:
        identity = 0
        if column in column.table.identities:
            identity += _IDENTITY_BONUS
        if column in column.table.identities[:1]:
            identity += _BEST_IDENTITY_BONUS

        interest = _NAME_BONUS * self._query.name_score(column.name)
        if column in self._matches.spelled:
            interest += _SPELLED_BONUS
        variety = 1 - _VARIETY_SHARE + _VARIETY_SHARE * column.variety
        interest += variety * math.sqrt(column.coverage) / (1 + column.width / _HALVING_WIDTH)
        if column.is_opaque:
            interest *= _OPAQUE_FACTOR
        if column.is_constant:
            interest *= _CONSTANT_FACTOR

        rank = self._ranks.get(field_name(column))
        hint = 0 if rank is None else _HINT_BONUS + 1 / (rank + 1)
        return identity + interest + hint

    def _value(self, column: Column, row: int) -> str:
        """Returns what the row holds as JSON. A long list is cut short, and keeps the items that match."""
        values = column.values_at(row)
        if not column.is_list:
            return dump(self._clipped(values[0]))
        ending = ""
        if len(values) > _MOST_ITEMS:
            matching = self._matches.matching_values.get(column, set())
            values = sorted(values, key=matching.__contains__, reverse=True)[:_MOST_ITEMS]
            ending = f",{GAP}"
        items = [dump(self._clipped(value)) for value in values]
        return f"[{','.join(items)}{ending}]"

    def _clipped(self, value: str) -> str:
        return value if len(value) < _SHORTEST_CLIPPED else clip(value, _CELL_TOKENS, self._query, self._page)

    def _object(self, record: Record, fields: dict[Column, str]) -> str:
        """Returns the fields as a JSON object, which ends in a mark if the table has others."""
        pairs = ",".join([f"{quote(column.name)}:{text}" for column, text in fields.items()])
        ending = f",{GAP}" if len(fields) < len(record.table.columns) else ""
        return "{" + pairs + ending + "}"

    def _label(self, record: Record) -> str:
        """Returns what stands before a record to say where it is in the payload."""
        table = record.table
        key = f"[{quote(self._clipped(table.keys[record.row]))}]" if table.keys else ""
        label = f"{table.path}{key}{self._holders(record)}"
        return f"{label}: " if label else ""

    def _holders(self, record: Record) -> str:
        """Names the records around this one, the nearest first."""
        text = ""
        holders = record.lineage()[:-1]
        for holder in reversed(holders[-_MOST_HOLDERS:]):
            identities = holder.table.identities[:_IDENTITIES]
            fields = {column: self._value(column, holder.row) for column in identities if column.values_at(holder.row)}
            if fields:
                text += f" in {self._object(holder, fields)}"
        return text
