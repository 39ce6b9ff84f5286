"""Writes one record: whole, in part, or as a row. Fields are dropped in the order of their importance."""

import math
from collections.abc import Callable, Iterable
from functools import cache

from ctxwire.compression.page import Page
from ctxwire.compression.query import Query
from ctxwire.compression.readers.values import dump, quote
from ctxwire.compression.records.layout import cell
from ctxwire.compression.records.matches import Matches
from ctxwire.compression.records.tables import KEY, Column, Record, Table
from ctxwire.compression.text.excerpts import GAP, clip

# Compresses a long string to a number of tokens, as a payload of its own.
Condense = Callable[[str, int], str]

_MOST_COLUMNS, _MOST_ITEMS = 150, 8
_CELL_TOKENS, _LEAST_PART = 40, 25
# Below this, the note of what is omitted would take much of the room.
_CONDENSE_FROM = 80


def field_name(column: Column) -> str:
    """As a model that ranks fields sees it."""
    return f"{column.table.path}[].{column.name}" if column.table.path else column.name


class Writer:
    def __init__(
        self, page: Page, query: Query, matches: Matches, condense: Condense, ranked: Iterable[str], *, is_typed: bool
    ) -> None:
        self._page, self._query, self._matches, self._condense = page, query, matches, condense
        self._ranks = {name: rank for rank, name in enumerate(ranked)}
        self._is_typed = is_typed
        self._too_long: dict[Record, float] = {}
        self.columns = cache(self._columns)

    def whole(self, record: Record, tokens: float) -> str | None:
        if tokens <= self._too_long.get(record, 0):
            return None
        table, value = record.table, record.table.records[record.row]
        text = dump(dict(zip(table.header, value, strict=True)) if table.header else value, 6 * tokens)
        if text and self._page.fits(text, tokens):
            return self._label(record) + text
        self._too_long[record] = tokens
        return None

    def part(self, record: Record, tokens: float) -> str | None:
        """As many fields as fit. Long texts share what the short ones leave."""
        if tokens < _LEAST_PART:
            return None
        matching = self._matches.matching_values
        found = {
            column: values
            for column in dict.fromkeys(
                [*self.columns(record.table), *filter(matching.__contains__, record.table.columns)]
            )
            if column.name != KEY and (values := column.at(record.row))
        }
        hit = {column for column, values in found.items() if not matching.get(column, set()).isdisjoint(values)}
        first = {*record.table.identities[:2], *(column for column in hit if not column.is_opaque)}
        order = sorted(found, key=lambda column: column not in first and self._query.name_score(column.name) < 0.6)
        long = [column for column in order if not column.is_list and len(found[column][0]) > 5 * _CELL_TOKENS]
        long = [column for column in long if column in hit] or long
        long, fields, left = long[:3], {}, tokens
        for column in order:
            if column not in long and left > (0.6 * tokens if long else 3):
                text = self._value(column, record.row)
                if (cost := self._page.cost(f'"{column.name}":{text},')) <= left:
                    fields[column], left = text, left - cost
        for at, column in enumerate(long):
            fields[column] = self.shortened(found[column][0], left / (len(long) - at) - 8)
            left -= self._page.cost(fields[column]) + 8
        return self._label(record) + self._object(record, fields) if fields else None

    def brief(self, record: Record, about: Column) -> str:
        """Enough to tell which record it is, and what the query may ask of it."""
        table = record.table
        plain = [
            column for column in self.columns(table) if not (column.is_opaque or column.is_list or column.is_constant)
        ]
        asked = [column for column in plain if self._query.name_score(column.name) > 0.4]
        columns = dict.fromkeys([about, *table.identities[: 2 if self._page.room < 2000 else 3], *asked[:3]])
        fields = {column: self._value(column, record.row) for column in columns if column.at(record.row)}
        if about.is_list and about.measure:
            known = [value for value in about.at(record.row) if value in about.measure.of]
            ordered = sorted(known, key=about.measure.of.__getitem__)
            fields[about] = (
                fields[about] if len(known) <= _MOST_ITEMS else f"[{dump(ordered[0])},{GAP},{dump(ordered[-1])}]"
            )
        return f"{self._object(record, fields)}{self._holders(record)}"

    def row(self, record: Record, columns: list[Column]) -> str:
        rows = dict(record.lineage())
        cells = []
        for column in columns:
            values = column.at(rows[column.table])
            if len(values) == 1 and not column.is_list:
                cells.append(cell(self._clipped(values[0]), is_typed=self._is_typed))
            else:
                cells.append(self._value(column, rows[column.table]) if values else "")
        return ",".join(cells)

    def shortened(self, text: str, tokens: float) -> str:
        if tokens < _CONDENSE_FROM:
            return quote(clip(text, max(tokens, 8), self._query, self._page))
        # Escapes make it longer.
        short = quote(self._condense(text, int(tokens * 0.92)))
        cost = self._page.cost(short)
        return short if cost <= tokens else quote(self._condense(text, int(0.88 * tokens * tokens / cost)))

    def _columns(self, table: Table) -> list[Column]:
        """The most important first."""
        columns = [column for column in table.columns if not column.is_derived]
        usual = sorted(columns, key=lambda column: -self._query.name_score(column.name) - column.fill)[:_MOST_COLUMNS]
        return sorted(usual, key=self._importance, reverse=True)

    def _importance(self, column: Column) -> float:
        rank = self._ranks.get(field_name(column))
        information = (0.5 + 0.5 * column.variety) * math.sqrt(column.fill) / (1 + column.width / 100)
        return (
            3 * (column in column.table.identities[:1])
            + (column in column.table.identities)
            + (2 * self._query.name_score(column.name) + 1.5 * (column in self._matches.spelled) + information)
            * (0.3 if column.is_opaque else 1)
            * (0.1 if column.is_constant else 1)
            + (0 if rank is None else 1 + 1 / (rank + 1))
        )

    def _value(self, column: Column, row: int) -> str:
        values = column.at(row)
        if not column.is_list:
            return dump(self._clipped(values[0]))
        matching = self._matches.matching_values.get(column, set())
        shown = values if len(values) <= _MOST_ITEMS else sorted(values, key=matching.__contains__, reverse=True)
        items = [dump(self._clipped(value)) for value in shown[:_MOST_ITEMS]]
        return f"[{','.join(items)}{f',{GAP}' * (len(values) > _MOST_ITEMS)}]"

    def _clipped(self, value: str) -> str:
        return value if len(value) < 120 else clip(value, _CELL_TOKENS, self._query, self._page)

    def _object(self, record: Record, fields: dict[Column, str]) -> str:
        pairs = [f"{quote(column.name)}:{text}" for column, text in fields.items()]
        return f"{{{','.join(pairs)}{f',{GAP}' * (len(fields) < len(record.table.columns))}}}"

    def _label(self, record: Record) -> str:
        table = record.table
        key = f"[{quote(self._clipped(table.keys[record.row]))}]" if table.keys else ""
        label = f"{table.path}{key}{self._holders(record)}"
        return f"{label}: " if label else ""

    def _holders(self, record: Record) -> str:
        text = ""
        for holder in reversed(record.lineage()[:-1][-3:]):
            columns = [column for column in holder.table.identities[:2] if column.at(holder.row)]
            if columns:
                text += f" in {self._object(holder, {column: self._value(column, holder.row) for column in columns})}"
        return text
