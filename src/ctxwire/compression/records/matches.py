"""Scores records against a query. A record matches with what it holds and with what holds it."""

import re
from bisect import bisect_right
from collections import defaultdict
from functools import cached_property
from itertools import accumulate, chain

from ctxwire.compression.index import Index
from ctxwire.compression.query import Query
from ctxwire.compression.records.tables import Column, Record, Table
from ctxwire.compression.terms import Term
from ctxwire.compression.trouble import severities
from ctxwire.ranking import rarity

Cells = dict[Column, dict[str, float]]
Scores = dict[Table, dict[int, float]]

_LIKE_AN_ID = re.compile(r"(?=.*\d{3})(?:[a-z][\w-]{3,}|\d{6,})", re.ASCII).fullmatch
_FROM_INSIDE, _FROM_OUTSIDE = 0.85, 0.9


class Matches:
    def __init__(self, tables: list[Table], query: Query) -> None:
        self._tables, self._query = tables, query
        self._columns = [column for table in tables for column in table.columns if not column.is_derived]
        # Each different value of a column is searched once.
        self._values = list(chain.from_iterable(column.counts for column in self._columns))
        self._ends = list(accumulate(len(column.counts) for column in self._columns))
        self._index = Index(self._values)
        self._names = Index(f"{column.table.path} {column.name}" for column in self._columns)
        self._count = sum(len(table.records) for table in tables)

        self.scores: Scores = {table: defaultdict(float) for table in tables}
        # The rows that match by their own values or by those inside them.
        self.direct: dict[Table, set[int]] = defaultdict(set)
        self.by_term: dict[Term, Cells] = {}
        # What the names of a table and of its usual fields add to each of its rows.
        self.named: dict[Table, float] = defaultdict(float)
        for term in query.terms:
            if found := self._cells(self._index.hits(term, query)):
                self.by_term[term] = found
                self._add(self._rows(found), term.weight)
            self._add_names(term)

        # The values that the query spells out in full.
        spans = query.spans
        self.spelled = self._cells({at: 1 for at, text in enumerate(self._index.lowered) if text in spans})
        by_text: dict[str, Cells] = defaultdict(dict)
        for column, values in self.spelled.items():
            for value in values:
                by_text[value.lower()].setdefault(column, {})[value] = 0.6 + 0.4 * query.name_score(column.name)
        for cells in by_text.values():
            self._add(self._rows(cells), 0.8)

    def best(self) -> list[tuple[Record, float]]:
        """The direct matches, from a score of 1 down."""
        found: list[tuple[Record, float]] = [
            (Record(table, row), scores[row] + self.named[table])
            for table, scores in self.scores.items()
            for row in sorted(self.direct.get(table, ()))
        ]
        return _ranked(found)

    def absent_ids(self) -> list[str]:
        """Those of the query that are nowhere in the payload, even as part of a value."""
        words = [term.text for term in self._query.terms if term.weight == 1 and _LIKE_AN_ID(term.text)]
        patterns = {word: re.compile(re.escape(word)) for word in words[:3]}
        return [
            word for word, found in patterns.items() if not (self._index.holding(found) or self._names.holding(found))
        ]

    def troubled(self) -> list[tuple[Record, float]]:
        """The records that report an error, in a value or by having a field that the others lack."""
        rows = self._rows(self._cells(severities(self._index)))
        rare = [column for column in self._columns if column.fill < 0.5]
        for at, level in severities(Index(column.name.replace(".", " ") for column in rare)).items():
            levels = rows[rare[at].table]
            levels |= {row: max(levels.get(row, 0), level) + 0.1 for row in rare[at].rows}
        best = max((max(scores.values(), default=0) for scores in self.scores.values()), default=0) or 1
        return _ranked(
            [
                (Record(table, row), level * (1 + 2 * self.scores[table].get(row, 0) / best))
                for table, levels in rows.items()
                for row, level in sorted(levels.items())
            ]
        )

    @cached_property
    def matching_values(self) -> dict[Column, set[str]]:
        found: dict[Column, set[str]] = defaultdict(set)
        for column, values in chain.from_iterable(cells.items() for cells in self.by_term.values()):
            found[column].update(values)
        return dict(found)

    def _cells(self, hits: dict[int, float]) -> Cells:
        cells: Cells = defaultdict(dict)
        for at, strength in hits.items():
            cells[self._columns[bisect_right(self._ends, at)]][self._values[at]] = strength
        return cells

    def _rows(self, cells: Cells) -> Scores:
        rows: Scores = defaultdict(dict)
        for column, values in cells.items():
            found = rows[column.table]
            # A long text holds any word by chance.
            strengths = {text: full * (0.6 + 0.4 / (1 + len(text) / 200)) for text, full in values.items()}
            for row, value in zip(column.rows, column.values, strict=True):
                if value in strengths and strengths[value] > found.get(row, 0):
                    found[row] = strengths[value]
        return rows

    def _add_names(self, term: Term) -> None:
        rows: Scores = defaultdict(dict)
        usual: dict[Table, float] = {}
        for at, strength in self._names.hits(term, self._query).items():
            column = self._columns[at]
            if column.fill > 0.5 or term.pattern.search(column.table.path.lower()):
                usual[column.table] = max(usual.get(column.table, 0), strength)
            else:
                rows[column.table] |= dict.fromkeys(column.rows, 0.8 * strength)
        self._add({table: found for table, found in rows.items() if table not in usual}, term.weight)
        weight = term.weight * max(rarity(sum(len(table.records) for table in usual), self._count), 0.5)
        for table, strength in usual.items():
            self.named[table] += 0.7 * weight * strength

    def _add(self, own: Scores, weight: float) -> None:
        """One term, which counts once for a record however often it is in it."""
        if not own:
            return
        weight *= rarity(sum(sum(found.values()) for found in own.values()), self._count)
        inside: Scores = defaultdict(dict, {table: dict(found) for table, found in own.items()})
        for table in reversed(self._tables):
            if table.parent and table in inside:
                above = inside[table.parent]
                for row, strength in inside[table].items():
                    if strength * _FROM_INSIDE > above.get(owner := table.parent_rows[row], 0):
                        above[owner] = strength * _FROM_INSIDE
        outside: Scores = {}
        for table in self._tables:
            lent = {}
            if table.parent and (above := outside.get(table.parent, {})):
                lent = {row: above[at] * _FROM_OUTSIDE for row, at in enumerate(table.parent_rows) if at in above}
            if lent or table in inside:
                outside[table] = lent | own.get(table, {})
                self.direct[table].update(inside[table])
                scores = self.scores[table]
                for row, strength in (lent | inside[table]).items():
                    scores[row] += weight * strength


def _ranked(found: list[tuple[Record, float]]) -> list[tuple[Record, float]]:
    found.sort(key=lambda match: match[1], reverse=True)
    return [(record, score / found[0][1]) for record, score in found]
