"""Decides which facts about records are worth their tokens."""

from collections.abc import Callable, Iterator
from functools import partial

from ctxwire.compression.query import Query
from ctxwire.compression.records.matches import Matches
from ctxwire.compression.records.scopes import Scope, filters, scopes
from ctxwire.compression.records.series import PLACES, Fact, Series
from ctxwire.compression.records.tables import KEY, Column, Table

_MOST_TABLES, _MOST_COLUMNS, _MOST_FACTS = 8, 40, 60

Plan = tuple[float, Callable[[], Fact | None]]


class Facts:
    def __init__(self, weights: dict[Table, float], matches: Matches, query: Query) -> None:
        self._query = query
        self._tables = dict(list(weights.items())[:_MOST_TABLES])
        self._filters = filters(list(weights)[: 3 * _MOST_TABLES], matches, query)

    def __iter__(self) -> Iterator[Fact]:
        """Those that the query is likeliest to need come first. Each is computed only when it is reached."""
        plans: list[Plan] = []
        for table, weight in self._tables.items():
            found = scopes(table, self._filters)
            if not self._query.wants_facts:
                found = [*(scope for scope in found[:-1][:1] if len(scope.rows or ()) > 2), found[-1]]
            plans += [
                (rank * weight * one.strength**2, make) for one in found for rank, make in self._plans(table, one)
            ]
        plans.sort(key=lambda plan: -plan[0])
        for _, make in plans[:_MOST_FACTS]:
            if fact := make():
                yield fact

    def _plans(self, table: Table, scope: Scope) -> Iterator[Plan]:
        query = self._query
        size = len(table.records if scope.rows is None else scope.rows)
        if query.wants_count or size > 1:
            counting = 1.6 if query.wants_count else 0.3 if query.wants_facts else 1
            yield counting, partial(Fact, f"count of {_subject(table, scope)}: {size}")
        if size < (2 if query.wants_facts else 5):
            return
        for column in table.columns[:_MOST_COLUMNS] if query.wants_sum else ():
            if column.is_constant and column.is_summable and (strength := query.name_score(column.name)):
                yield 1.4 * strength, Series(column, scope.rows, _subject(table, scope)).total
        filtered = {one.column for one in self._filters if one.strength >= 0.7}
        varying = [column for column in table.columns if len(column.counts) > 1 or column.fill < 1]
        named = {column: query.name_score(column.name) for column in varying[:500] if column.name != KEY}
        columns = sorted(named, key=lambda column: -named[column])[:_MOST_COLUMNS]
        groups = [column for column in columns if column.variety < 0.9 and named[column] > 0.5 and not column.measure][
            :2
        ]
        for column in columns:
            rank = (0.35 + 0.65 * named[column]) * (0.8 + 0.2 * column.fill)
            rank *= 0.4 if column.is_derived and named[column] < 0.7 else 1
            is_own_filter = any(condition.startswith(f"{column.name}=") for condition in scope.conditions)
            if is_own_filter or (column.is_derived and not query.wants_facts):
                continue
            series = Series(column, scope.rows, _subject(table, scope))
            if column.measure and len(column.counts) > 1:
                yield from self._measured(series, rank * (0.4 if column.is_id else 1), groups)
            is_category = len(column.counts) <= (6 if column.measure else 30) and not column.is_opaque
            if column.variety < 0.9 and column.width < 80 and (is_category or named[column] or column in filtered):
                rank = max(rank, 0.7 * (column in filtered)) * (1 if is_category or not column.measure else 0.4)
                asked = 1.1 if query.wants_count else 0.65
                yield rank * asked, partial(series.counts, 40 if rank > 0.6 else 8)

    def _measured(self, series: Series, rank: float, groups: list[Column]) -> Iterator[Plan]:
        query, column = self._query, series.column
        is_time = bool(column.measure and column.measure.is_time)
        asked = 1.3 if query.wants_extreme else 0.55
        rank *= 0.8 if is_time else 1
        for is_low in (query.wants_low, not query.wants_low):
            yield rank * asked, partial(series.extreme, 0, is_low=is_low)
            asked *= 0.75
        if query.wants_extreme:
            for place in range(1, PLACES):
                yield rank * 0.5 / place**0.5, partial(series.extreme, place, is_low=query.wants_low)
        if column.is_summable:
            units = column.table.unit_column if series.mixes_units else None
            if units:
                yield rank * (1.45 if query.wants_sum else 0.46), partial(series.totals_by, units)
            yield rank * (1.4 if query.wants_sum else 0.45), series.total
            for group in groups:
                if group not in (column, units) and not group.is_list and query.wants_facts:
                    yield rank * (0.9 if query.wants_sum else 0.5), partial(series.totals_by, group)


def _subject(table: Table, scope: Scope) -> str:
    name = table.path or "records"
    return f"{name} where {' and '.join(scope.conditions)}" if scope.conditions else name
