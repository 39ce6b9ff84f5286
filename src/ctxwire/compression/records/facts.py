"""Decides which facts about records are worth their tokens."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

from ctxwire.compression.doubts import Doubt
from ctxwire.compression.query import Query
from ctxwire.compression.records.filters import SURE, Filter, find_filters
from ctxwire.compression.records.matches import Matches
from ctxwire.compression.records.own_units import OwnUnits
from ctxwire.compression.records.scopes import WHOLE_TABLE, Scope, find_scopes
from ctxwire.compression.records.series import PLACES, Fact, Series
from ctxwire.compression.records.tables import KEY, NEARLY_UNIQUE, Column, Record, Table
from ctxwire.compression.records.totals import is_running_total

# These bound the time. A filter may come from a table that is too minor to have facts of its own.
_MOST_TABLES = 8
_MOST_FILTERED_TABLES = 24
_MOST_SCORED_COLUMNS = 500
_MOST_COLUMNS = 40
_MOST_GROUPINGS = 2
_MOST_UNITS = 6
_MOST_FACTS = 60
_MOST_DESCRIBED = 200

# A reader can see so few records for themselves. They get no scope, or no statistics, unless the query asks for facts.
_FEWEST_ROWS_FOR_UNASKED_SCOPE = 3
_FEWEST_ROWS_FOR_UNASKED_FACTS = 5
_FEWEST_ROWS_FOR_FACTS = 2


class _Priority(NamedTuple):
    """A kind of fact has one priority if the query asks for that kind, and another if it does not."""

    asked: float
    unasked: float

    def given(self, is_asked: bool) -> float:
        """Returns the one that applies."""
        return self.asked if is_asked else self.unasked


_COUNT = _Priority(asked=1.6, unasked=1)
_COUNTS_BY_VALUE = _Priority(asked=1.1, unasked=0.65)
_EXTREME = _Priority(asked=1.3, unasked=0.55)
_TOTAL = _Priority(asked=1.4, unasked=0.45)
_TOTALS_BY_GROUP = _Priority(asked=0.9, unasked=0.5)
# A count gives way where the query asks for another kind of fact.
_COUNT_BESIDE_OTHER_FACTS = 0.3
# The query may have been misread, so the other end and the runners-up follow the extreme that it asks for.
_OTHER_END_FACTOR = 0.75
_RUNNER_UP = 0.5
# The nth runner-up's priority is divided by n to this power.
_RUNNER_UP_POWER = 0.5

# A column's rank, up to 1, rests mostly on whether the query names it, and a little on how many records have it.
_UNNAMED_RANK = 0.35
_NAME_BONUS = 0.65
_SPARSE_RANK = 0.8
_COVERAGE_BONUS = 0.2
# The values of a column that the query surely filters on are worth counting, even if it does not name the column.
_FILTERED_RANK = 0.7
# These facts are seldom wanted: lengths of lists unless clearly named, extremes of ids and times, counts of amounts.
_LENGTH_FACTOR = 0.4
_CLEARLY_NAMED = 0.7
_ID_FACTOR = 0.4
_TIME_FACTOR = 0.8
_COUNTED_AMOUNT_FACTOR = 0.4
# Amounts with more variety than this are not counted at all, since most come once.
_MOST_COUNTED_VARIETY = 0.5
# Totals are grouped only by a column whose name scores more than this.
_NAMED = 0.5

# A category has at most this many values. Numbers must have fewer, as ratings do.
_MOST_CATEGORIES = 30
_MOST_NUMERIC_CATEGORIES = 6
# Values of this many characters cost too much to list.
_TOO_WIDE_TO_LIST = 80
# A column above this rank has many of its values listed, and any other only a few.
_RANK_FOR_LONG_LIST = 0.6
_LONG_LIST = 40
_SHORT_LIST = 8

# A plan is the priority of a fact, and a function that computes it.
Plan = tuple[float, Callable[[], Fact | None]]


class Facts:
    """Iterating over this yields facts about some tables, first those that the query is likeliest to need.

    Every fact is planned beforehand, which is cheap. Each is computed only when it is reached.
    """

    def __init__(self, weights: dict[Table, float], matches: Matches, query: Query) -> None:
        self._query = query
        self._weights = dict(list(weights.items())[:_MOST_TABLES])
        self._own_units = cache(OwnUnits)
        filters = find_filters(list(weights)[:_MOST_FILTERED_TABLES], matches, query)
        self._filters = list(filter(self._is_certain, filters))
        self._filtered_columns = {one.column for one in self._filters if one.strength >= SURE}

    def __iter__(self) -> Iterator[Fact]:
        plans: list[Plan] = []
        for table, weight in self._weights.items():
            for scope in self._scopes(table):
                for priority, compute in self._plan_scope(table, scope):
                    plans.append((priority * weight * scope.strength**2, compute))
        plans.sort(key=lambda plan: -plan[0])
        for _, compute in plans[:_MOST_FACTS]:
            fact = compute()
            if fact:
                yield fact

    def described_records(self) -> list[Record]:
        """Returns the main table's records that meet the query's conditions, if one is on amounts or dates.

        Words cannot find those, as they do find the records with a value that the query spells out.
        """
        unspelled = {one.condition for one in self._filters if one.column.measure}
        for table in list(self._weights)[:1]:
            for scope in find_scopes(table, self._filters)[:1]:
                is_meant = scope.strength >= SURE and not unspelled.isdisjoint(scope.conditions)
                if is_meant and len(scope.rows or ()) <= _MOST_DESCRIBED:
                    return [Record(table, row) for row in sorted(scope.rows or ())]
        return []

    def _is_certain(self, one: Filter) -> bool:
        """Returns whether the filter picks the right rows. "Over 100" does not where 100 has several meanings."""
        column = one.column
        if not one.compares:
            return True
        is_exact = bool(column.measure and column.measure.is_exact) and Doubt.EXTREMES not in column.table.doubt
        return is_exact and not self._own_units(column.table).apply_to(column)

    def _scopes(self, table: Table) -> list[Scope]:
        scopes = find_scopes(table, self._filters)
        if not self._query.wants_facts:
            scopes = [scope for scope in scopes[:1] if len(scope.rows or ()) >= _FEWEST_ROWS_FOR_UNASKED_SCOPE]
        return [*scopes, WHOLE_TABLE]

    def _plan_scope(self, table: Table, scope: Scope) -> Iterator[Plan]:
        """Plans the count of the scope's records, and the facts of their columns."""
        query = self._query
        subject = _subject(table, scope)
        size = len(table.records if scope.rows is None else scope.rows)
        if (query.wants_count or size > 1) and Doubt.COUNTS not in table.doubt:
            priority = _COUNT.given(query.wants_count)
            if query.wants_facts and not query.wants_count:
                priority = _COUNT_BESIDE_OTHER_FACTS
            yield priority, partial(Fact, f"count of {subject}: {size}")
        if size < (_FEWEST_ROWS_FOR_FACTS if query.wants_facts else _FEWEST_ROWS_FOR_UNASKED_FACTS):
            return

        # The only fact of a constant column is its total.
        if query.wants_sum:
            for column in table.columns[:_MOST_COLUMNS]:
                if column.is_constant and _has_sum(column) and query.name_score(column.name):
                    for series in self._series_by_unit(column, scope):
                        yield _TOTAL.asked * query.name_score(column.name), series.total

        columns = self._varying_columns(table)
        groupings = list(filter(self._is_grouping, columns))[:_MOST_GROUPINGS]
        for column in columns:
            is_fixed_by_scope = any(condition.startswith(f"{column.name}=") for condition in scope.conditions)
            if is_fixed_by_scope or (column.is_derived and not query.wants_facts):
                continue
            rank = self._rank(column)
            if column.measure and len(column.counts) > 1:
                for series in self._series_by_unit(column, scope):
                    yield from self._plan_extremes(series, rank)
                    yield from self._plan_totals(series, rank, groupings)
            if Doubt.COUNTS not in table.doubt:
                yield from self._plan_counts(Series(column, scope.rows, subject), rank)

    def _series_by_unit(self, column: Column, scope: Scope) -> list[Series]:
        """Returns the scope's values as one series, or as one for each unit where the records name several."""
        own_units = self._own_units(column.table)
        if not own_units.apply_to(column):
            return [Series(column, scope.rows, _subject(column.table, scope))]
        parts = []
        for conditions, rows in own_units.groups.items():
            shared_rows = rows if scope.rows is None else rows & scope.rows
            if shared_rows:
                parts.append(Scope(tuple(dict.fromkeys(scope.conditions + conditions)), shared_rows, scope.strength))
        largest = sorted(parts, key=lambda part: -len(part.rows or ()))[:_MOST_UNITS]
        return [Series(column, part.rows, _subject(column.table, part)) for part in largest]

    def _varying_columns(self, table: Table) -> list[Column]:
        """Returns the columns in which records differ, first those that the query names."""
        varying = [column for column in table.columns if len(column.counts) > 1 or column.coverage < 1]
        columns = [column for column in varying[:_MOST_SCORED_COLUMNS] if column.name != KEY]
        return sorted(columns, key=lambda column: -self._query.name_score(column.name))[:_MOST_COLUMNS]

    def _is_grouping(self, column: Column) -> bool:
        return column.variety < NEARLY_UNIQUE and self._query.name_score(column.name) > _NAMED and not column.measure

    def _rank(self, column: Column) -> float:
        named = self._query.name_score(column.name)
        rank = (_UNNAMED_RANK + _NAME_BONUS * named) * (_SPARSE_RANK + _COVERAGE_BONUS * column.coverage)
        if column.is_derived and named < _CLEARLY_NAMED:
            rank *= _LENGTH_FACTOR
        return rank

    def _plan_extremes(self, series: Series, rank: float) -> Iterator[Plan]:
        """Plans the greatest and the least of amounts or moments, and the runners-up."""
        query = self._query
        column = series.column
        if Doubt.EXTREMES in column.table.doubt:
            return
        if column.is_id:
            rank *= _ID_FACTOR
        if column.is_time:
            rank *= _TIME_FACTOR

        priority = _EXTREME.given(query.wants_extreme)
        yield rank * priority, partial(series.extreme, 0, is_low=query.wants_low)
        yield rank * (priority * _OTHER_END_FACTOR), partial(series.extreme, 0, is_low=not query.wants_low)
        if query.wants_extreme:
            for place in range(1, PLACES):
                yield (
                    rank * _RUNNER_UP / place**_RUNNER_UP_POWER,
                    partial(series.extreme, place, is_low=query.wants_low),
                )

    def _plan_totals(self, series: Series, rank: float, groupings: list[Column]) -> Iterator[Plan]:
        query = self._query
        if not _has_sum(series.column):
            return
        yield rank * _TOTAL.given(query.wants_sum), series.total
        if query.wants_facts:
            for group in groupings:
                if group is not series.column and not group.is_list:
                    yield rank * _TOTALS_BY_GROUP.given(query.wants_sum), partial(series.totals_by, group)

    def _plan_counts(self, series: Series, rank: float) -> Iterator[Plan]:
        """Plans the count of records by value, for a category or a column that the query speaks of."""
        column = series.column
        if column.variety >= NEARLY_UNIQUE or column.width >= _TOO_WIDE_TO_LIST:
            return
        most_values = _MOST_NUMERIC_CATEGORIES if column.measure else _MOST_CATEGORIES
        is_category = len(column.counts) <= most_values and not column.is_opaque
        if column in self._filtered_columns:
            rank = max(rank, _FILTERED_RANK)
        elif not is_category and not self._query.name_score(column.name):
            return
        if column.measure and not is_category:
            if column.variety > _MOST_COUNTED_VARIETY:
                return
            rank *= _COUNTED_AMOUNT_FACTOR
        listed = _LONG_LIST if rank > _RANK_FOR_LONG_LIST else _SHORT_LIST
        yield rank * _COUNTS_BY_VALUE.given(self._query.wants_count), partial(series.counts, listed)


def _has_sum(column: Column) -> bool:
    is_exact = bool(column.amounts and column.amounts.is_exact)
    return column.is_summable and is_exact and Doubt.SUMS not in column.table.doubt and not is_running_total(column)


def _subject(table: Table, scope: Scope) -> str:
    """Returns what facts call the scope's records, such as "orders where status=paid"."""
    name = table.path or "records"
    return f"{name} where {' and '.join(scope.conditions)}" if scope.conditions else name
