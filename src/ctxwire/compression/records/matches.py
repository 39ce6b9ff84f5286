"""Scores records against a query. A record matches with what it holds and with what holds it."""

from bisect import bisect_right
from collections import defaultdict
from functools import cached_property
from itertools import accumulate, chain

from ctxwire.compression.index import Index
from ctxwire.compression.query import Query
from ctxwire.compression.records.tables import USUAL_COVERAGE, Column, Record, Table
from ctxwire.compression.terms import Term
from ctxwire.compression.trouble import severities
from ctxwire.ranking import rarity

# How strongly some values of each column match, and some rows of each table.
Cells = dict[Column, dict[str, float]]
Scores = dict[Table, dict[int, float]]
# Records with their scores, which fall from 1.
Ranking = list[tuple[Record, float]]

# A record gets these shares of a match in a record that it holds, and in the one that holds it.
_FROM_INSIDE = 0.85
_FROM_OUTSIDE = 0.9
# A long text holds any word by chance. So part of a match's strength fades with the value's length, by half at this.
_FIXED_STRENGTH = 0.6
_FADING_STRENGTH = 0.4
_HALVING_LENGTH = 200
# A value that the query spells out in full counts as one more term, and the more if the query names its field.
_SPELLED_WEIGHT = 0.8
_SPELLED_STRENGTH = 0.6
_SPELLED_NAME_BONUS = 0.4
# A term in the name of a field counts for less than one in a value.
_RARE_NAME_STRENGTH = 0.8
_USUAL_NAME_STRENGTH = 0.7
# A name that every record has would have no rarity, but it still tells which table is meant.
_LEAST_NAME_RARITY = 0.5
# A field such as "error" adds this to a record's severity, and the best match of the query adds this many times it.
_TROUBLED_FIELD_BONUS = 0.1
_TROUBLED_MATCH_BONUS = 2


class Matches:
    """This finds where a query matches some tables.

    Attributes:
        scores: The score of each row that matches, by itself or by a record inside or around it.
        by_term: The values in which each term was found.
        spelled: The values that the query spells out in full.
    """

    def __init__(self, tables: list[Table], query: Query) -> None:
        self._tables = tables
        self._query = query
        self._record_count = sum(len(table.records) for table in tables)
        self._columns = [column for table in tables for column in table.columns if not column.is_derived]
        # Each different value of a column is searched once. `_ends` says where each column's values end.
        self._values = list(chain.from_iterable(column.counts for column in self._columns))
        self._ends = list(accumulate(len(column.counts) for column in self._columns))
        self._value_index = Index(self._values)
        self._name_index = Index(f"{column.table.path} {column.name}" for column in self._columns)

        self.scores: Scores = {table: defaultdict(float) for table in tables}
        self.by_term: dict[Term, Cells] = {}
        # These rows match by their own values or by those inside them.
        self._direct_rows: dict[Table, set[int]] = defaultdict(set)
        # The names of a table and of its usual fields add this to each of its rows.
        self._table_scores: dict[Table, float] = defaultdict(float)
        for term in query.terms:
            self._score_values(term)
            self._score_names(term)

        spans = query.spans
        self.spelled = self._cells({at: 1 for at, text in enumerate(self._value_index.lowered) if text in spans})
        self._score_spelled_values()

    def rank_matching(self) -> Ranking:
        """Ranks the records that match by their own values or by those inside them."""
        scored = [
            (Record(table, row), scores[row] + self._table_scores[table])
            for table, scores in self.scores.items()
            for row in sorted(self._direct_rows.get(table, ()))
        ]
        return ranked(scored)

    def rank_troubled(self) -> Ranking:
        """Ranks the records that report an error, in a value or by having a field that the others lack."""
        rows = self._rows(self._cells(severities(self._value_index)))
        rare_columns = [column for column in self._columns if column.coverage < USUAL_COVERAGE]
        rare_names = Index(column.name.replace(".", " ") for column in rare_columns)
        for at, level in severities(rare_names).items():
            column = rare_columns[at]
            levels = rows[column.table]
            levels |= {row: max(levels.get(row, 0), level) + _TROUBLED_FIELD_BONUS for row in column.rows}
        all_scores = chain.from_iterable(scores.values() for scores in self.scores.values())
        best = max(all_scores, default=0) or 1
        scored = [
            (Record(table, row), level * (1 + _TROUBLED_MATCH_BONUS * self.scores[table].get(row, 0) / best))
            for table, levels in rows.items()
            for row, level in sorted(levels.items())
        ]
        return ranked(scored)

    @cached_property
    def matching_values(self) -> dict[Column, set[str]]:
        """The values of each column in which any term was found."""
        matching: dict[Column, set[str]] = defaultdict(set)
        for cells in self.by_term.values():
            for column, values in cells.items():
                matching[column].update(values)
        return dict(matching)

    def _score_values(self, term: Term) -> None:
        cells = self._cells(self._value_index.hits(term, self._query))
        if cells:
            self.by_term[term] = cells
            self._add_term(self._rows(cells), term.weight)

    def _score_names(self, term: Term) -> None:
        """Scores the records that have a rare field with the term in its name, and whole tables for a usual one."""
        rare: Scores = defaultdict(dict)
        usual: dict[Table, float] = {}
        for at, strength in self._name_index.hits(term, self._query).items():
            column = self._columns[at]
            path = column.table.path.lower()
            if column.coverage > USUAL_COVERAGE or (term.may_be_in(path) and term.pattern.search(path)):
                usual[column.table] = max(usual.get(column.table, 0), strength)
            else:
                rare[column.table] |= dict.fromkeys(column.rows, _RARE_NAME_STRENGTH * strength)
        self._add_term({table: rows for table, rows in rare.items() if table not in usual}, term.weight)
        holders = sum(len(table.records) for table in usual)
        weight = term.weight * max(rarity(holders, self._record_count), _LEAST_NAME_RARITY)
        for table, strength in usual.items():
            self._table_scores[table] += _USUAL_NAME_STRENGTH * weight * strength

    def _score_spelled_values(self) -> None:
        by_text: dict[str, Cells] = defaultdict(dict)
        for column, values in self.spelled.items():
            strength = _SPELLED_STRENGTH + _SPELLED_NAME_BONUS * self._query.name_score(column.name)
            for value in values:
                by_text[value.lower()].setdefault(column, {})[value] = strength
        for cells in by_text.values():
            self._add_term(self._rows(cells), _SPELLED_WEIGHT)

    def _cells(self, hits: dict[int, float]) -> Cells:
        """Turns hits in the index of values into the columns and values that they stand for."""
        cells: Cells = defaultdict(dict)
        for at, strength in hits.items():
            column = self._columns[bisect_right(self._ends, at)]
            cells[column][self._values[at]] = strength
        return cells

    def _rows(self, cells: Cells) -> Scores:
        """Returns the rows that hold those values, each with the strength of its strongest."""
        rows: Scores = defaultdict(dict)
        for column, values in cells.items():
            strongest = rows[column.table]
            strengths = {
                value: strength * (_FIXED_STRENGTH + _FADING_STRENGTH / (1 + len(value) / _HALVING_LENGTH))
                for value, strength in values.items()
            }
            for row, value in zip(column.rows, column.values, strict=True):
                if value in strengths and strengths[value] > strongest.get(row, 0):
                    strongest[row] = strengths[value]
        return rows

    def _add_term(self, own: Scores, weight: float) -> None:
        """Adds one term to the scores of the rows that hold it, and of the records around and inside those."""
        if not own:
            return
        holders = sum(sum(rows.values()) for rows in own.values())
        weight *= rarity(holders, self._record_count)
        direct = self._lend_to_holders(own)
        # A table comes after its parent, so what is lent inwards passes down through every level.
        lenders: Scores = {}
        for table in self._tables:
            above = lenders.get(table.parent) if table.parent else None
            lent = {}
            if above:
                lent = {row: above[at] * _FROM_OUTSIDE for row, at in enumerate(table.parent_rows) if at in above}
            if lent or table in direct:
                lenders[table] = lent | own.get(table, {})
                self._direct_rows[table].update(direct[table])
                scores = self.scores[table]
                # The term counts once for a record, however often it is in it.
                for row, strength in (lent | direct[table]).items():
                    scores[row] += weight * strength

    def _lend_to_holders(self, own: Scores) -> Scores:
        """Returns those rows together with all that hold them."""
        direct: Scores = defaultdict(dict, {table: dict(rows) for table, rows in own.items()})
        for table in reversed(self._tables):
            if table.parent and table in direct:
                above = direct[table.parent]
                for row, strength in direct[table].items():
                    holder = table.parent_rows[row]
                    lent = strength * _FROM_INSIDE
                    if lent > above.get(holder, 0):
                        above[holder] = lent
        return direct


def ranked(scored: list[tuple[Record, float]]) -> Ranking:
    """Returns the records by falling score, scaled so that the best has 1."""
    if not scored:
        return []
    scored.sort(key=lambda match: match[1], reverse=True)
    _, best = scored[0]
    return [(record, score / (best or 1)) for record, score in scored]
