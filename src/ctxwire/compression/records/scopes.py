"""Works out which records a query filters on, so that facts can be computed within them."""

import operator
import re
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from itertools import combinations, islice
from typing import NamedTuple

from ctxwire.compression.query import Query
from ctxwire.compression.readers.values import dump, quote
from ctxwire.compression.records.matches import Matches
from ctxwire.compression.records.measures import MONTHS
from ctxwire.compression.records.tables import KEY, Column, Table
from ctxwire.compression.units import UNITS

_AMOUNT = r"[$€£¥]?(-?\d{1,20}(?:,\d{3}){0,6}(?:\.\d{1,20})?)(?![\d-])"
_LESS, _MORE = "less|fewer|lower|smaller|shorter|cheaper", "more|greater|higher|larger|bigger|longer"
_COMPARISONS = [
    (re.compile(pattern), sign, compare)
    for pattern, sign, compare in [
        (rf"(?:at least|since|>=|至少|不低于) ?{_AMOUNT}", ">=", operator.ge),
        (rf"{_AMOUNT}[^\d,，]{{0,12}}?(?:or (?:{_MORE}|above|later)|以上)", ">=", operator.ge),
        (rf"(?:at most|up to|no more than|<=|不超过) ?{_AMOUNT}", "<=", operator.le),
        (rf"{_AMOUNT}[^\d,，]{{0,12}}?(?:or (?:{_LESS}|below|earlier)|以下|以内)", "<=", operator.le),
        (rf"(?:(?:{_LESS}) than|under|below|before|<|(?<!不)[低小少]于) ?{_AMOUNT}", "<", operator.lt),
        (
            rf"(?<!no )(?<!不)(?:(?:{_MORE}) than|over|above|after|exceed\w*|>|超过|[高大多]于) ?{_AMOUNT}",
            ">",
            operator.gt,
        ),
    ]
]
_PERIOD = re.compile(
    rf"(?:\b({'|'.join(MONTHS)})[a-z]* (?:of )?)?(?<![\d.])((?:19|20)\d\d)(?:[-年](\d\d?)(?![\d-]))?(?![\d-]|\.\d)"
)
_BETWEEN = re.compile(rf"between {_AMOUNT}[^\d,]{{0,8}} and {_AMOUNT}")
_DAY = r"(\d{4}-\d\d-\d\d)(?![\dt])"
_DAY_COMPARISONS = [
    (re.compile(pattern), sign, compare)
    for pattern, sign, compare in [
        (rf"(?:since|from|between|on or after) {_DAY}", ">=", operator.ge),
        (rf"(?:until|through|to|by|on or before|(?<=\d )and) {_DAY}", "<=", operator.le),
        (rf"(?<!on or )after {_DAY}", ">", operator.gt),
        (rf"(?<!on or )before {_DAY}", "<", operator.lt),
    ]
]
_NEXT_WORD = re.compile(r" ?([^\W\d]+)").match
_MOST_FILTERS, _MOST_SCOPES = 4, 10


class Filter(NamedTuple):
    column: Column
    condition: str
    rows: set[int]
    # How surely the query means it, and the words that say so.
    strength: float
    span: tuple[int, int]


class Scope(NamedTuple):
    conditions: tuple[str, ...]
    rows: set[int] | None
    strength: float


def filters(tables: list[Table], matches: Matches, query: Query) -> list[Filter]:
    """The likeliest first."""
    columns = [column for table in tables for column in table.columns[:200] if not column.is_constant]
    known = set(columns)
    found = [*_spelled(matches, query), *_compared(columns, query), *_periods(columns, query), *_flags(columns, query)]
    found += [*_between(columns, query), *_days(columns, query)]
    found += _contained(matches, query, [other.span for other in found if other.strength >= 0.7])
    found = [one for one in found if one.column in known and len(one.rows) < len(one.column.table.records)]
    return sorted(found, key=lambda one: (-one.strength, one.span[0] - one.span[1], -len(one.rows)))[:12]


def scopes(table: Table, found: list[Filter]) -> list[Scope]:
    """Each filter and their combinations, since which of them the query means cannot be known. Then all rows."""
    usable = [
        one._replace(rows=rows, condition=_qualified(one, table))
        for one in found
        if (rows := table.rows_for(one.rows, one.column.table)) is not None
    ]
    apart: list[Filter] = []
    for one in usable:
        if len(apart) < _MOST_FILTERS and not any(_overlap(one.span, other.span) for other in apart):
            apart.append(one)
    groups = [group for size in range(2, len(apart) + 1) for group in combinations(apart, size)]
    made = []
    for group in [*((one,) for one in usable), *groups]:
        rows = set.intersection(*(one.rows for one in group))
        weakest = min(one.strength for one in group)
        narrows = len(group) == 1 or len(rows) < min(len(one.rows) for one in group)
        sure = sum(one.strength >= 0.55 for one in group)
        is_clear = weakest >= 0.7 and len({one.column for one in group}) > 1
        if narrows and len(group) - sure < 2 and (rows or len(group) == 1 or is_clear):
            strength = (weakest + max(one.strength for one in group)) / 2 + 0.12 * max(sure - 1, 0)
            strength *= 0.75 if len(rows) > 0.9 * len(table.records) else 1
            made.append(Scope(tuple(one.condition for one in group), rows, strength if rows else strength / 2))
    made.sort(key=lambda scope: -scope.strength)
    return [*made[:_MOST_SCOPES], Scope((), None, 0.85)]


def _spelled(matches: Matches, query: Query) -> Iterator[Filter]:
    spans = {query.spans[value.lower()] for values in matches.spelled.values() for value in values}
    parts = {one for one in spans if any(one != other and other[0] <= one[0] and one[1] <= other[1] for other in spans)}
    for column, values in matches.spelled.items():
        named = query.name_score(column.name)
        for value in values:
            start, end = span = query.spans[value.lower()]
            is_chance = len(value) < 4 and not named and (value.isdigit() or value != query.text[start:end])
            strength = 0.4 if span in parts or is_chance else 0.92 + 0.1 * named
            if column.counts[value] == 1 and (column.name == KEY or column.variety > 0.9):
                strength *= 0.85
            yield Filter(column, f"{column.name}={dump(value)}", set(column.rows_with({value})), strength, span)


def _contained(matches: Matches, query: Query, taken: list[tuple[int, int]]) -> list[Filter]:
    found = []
    for term, cells in matches.by_term.items():
        start = query.lower.find(term.text)
        span = (start, start + len(term.text))
        if term.weight < 0.5 or start < 0 or any(other[0] <= start and span[1] <= other[1] for other in taken):
            continue
        for column in sorted(cells, key=lambda column: (column.is_opaque, -len(cells[column])))[:2]:
            # The word may have matched in another form, and a count must say exactly what was counted.
            text = term.text if any(term.text in value.lower() for value in cells[column]) else term.stem or term.text
            values = {value for value in column.counts if text in value.lower()}
            if len(values) == 1:
                condition = f"{column.name}={dump(next(iter(values)))}"
            else:
                condition = f"{column.name} contains {quote(text)}"
            if values and len(condition) < 200:
                strength = 0.55 + 0.15 * query.name_score(column.name) + 0.1 * (" " in text) - 0.2 * column.is_opaque
                found.append(Filter(column, condition, set(column.rows_with(values)), strength, span))
    return found


def _compared(columns: list[Column], query: Query) -> Iterator[Filter]:
    for pattern, sign, compare in _COMPARISONS:
        for found in islice(pattern.finditer(query.lower), 2):
            asked = Decimal(found[1].replace(",", ""))
            unit = UNITS.get(word[1]) if (word := _NEXT_WORD(query.lower, found.end(1))) else None
            for column in sorted(columns, key=lambda column: -query.name_score(column.name))[:12]:
                if not (measure := column.measure) or (measure.is_time and not 1900 < asked < 2100):
                    continue
                limit, own = asked, UNITS.get(measure.unit.lower())
                if unit and own and unit.kind == own.kind:
                    limit = asked * unit.factor / own.factor
                values = {
                    value
                    for value, amount in measure.of.items()
                    if compare(amount.year if isinstance(amount, datetime) else amount, limit)
                }
                if (named := query.name_score(column.name)) or (values and not column.is_id):
                    condition = f"{column.name}{' year' * measure.is_time} {sign} {limit:f} {measure.unit}".rstrip()
                    yield Filter(column, condition, set(column.rows_with(values)), 0.6 + 0.45 * named, found.span())


def _between(columns: list[Column], query: Query) -> Iterator[Filter]:
    if not (found := _BETWEEN.search(query.lower)):
        return
    low, high = sorted(Decimal(limit.replace(",", "")) for limit in found.groups())
    for column in sorted(columns, key=lambda column: -query.name_score(column.name))[:12]:
        if measure := column.measure:
            values = {
                value
                for value, amount in measure.of.items()
                if low <= (amount.year if isinstance(amount, datetime) else amount) <= high
            }
            if ((named := query.name_score(column.name)) or not column.is_id) and values:
                condition = f"{low} <= {column.name}{' year' * measure.is_time} <= {high} {measure.unit}".rstrip()
                yield Filter(column, condition, set(column.rows_with(values)), 0.65 + 0.4 * named, found.span())


def _days(columns: list[Column], query: Query) -> Iterator[Filter]:
    for pattern, sign, compare in _DAY_COMPARISONS:
        for found in islice(pattern.finditer(query.lower), 1):
            for column in columns:
                if (measure := column.measure) and measure.is_time:
                    values = {value for value, moment in measure.of.items() if compare(str(moment)[:10], found[1])}
                    strength = 1 + 0.1 * query.name_score(column.name)
                    condition = f"date of {column.name} {sign} {found[1]}"
                    yield Filter(column, condition, set(column.rows_with(values)), strength, found.span())


def _periods(columns: list[Column], query: Query) -> Iterator[Filter]:
    for found in islice(_PERIOD.finditer(query.lower), 2):
        year, month = int(found[2]), MONTHS.index(found[1]) + 1 if found[1] else int(found[3] or 0)
        for column in columns:
            if (measure := column.measure) and measure.is_time:
                values = {
                    value
                    for value, moment in measure.of.items()
                    if isinstance(moment, datetime) and moment.year == year and month in (0, moment.month)
                }
                condition = f"{column.name} in {year}{f'-{month:02}' * bool(month)}"
                if values:
                    strength = 0.93 + 0.1 * query.name_score(column.name)
                    yield Filter(column, condition, set(column.rows_with(values)), strength, found.span())


def _flags(columns: list[Column], query: Query) -> Iterator[Filter]:
    """A query seldom uses a flag's own name, so the first few are tried anyway. So is having a rare field."""
    for number, column in enumerate(columns, 1):
        named, span = query.name_score(column.name.rpartition(".")[2]), (-2 * number, 1 - 2 * number)
        if column.is_flag and (named or (query.wants_facts and column.fill > 0.9)):
            for value in column.counts:
                strength = (0.54 + 0.4 * named) * (1 if value.lower() in ("true", "yes") else 0.85)
                yield Filter(column, f"{column.name}={value}", set(column.rows_with({value})), strength, span)
        elif column.fill < 0.9 and query.wants_count and (named := query.name_score(column.name)) > 0.5:
            rows = set(column.rows)
            yield Filter(column, f"{column.name} is present", rows, 0.65 * named, span)
            yield Filter(
                column, f"{column.name} is absent", set(range(len(column.table.records))) - rows, 0.6 * named, span
            )


def _qualified(one: Filter, table: Table) -> str:
    source = one.column.table
    return one.condition if source is table else f"{source.path or 'records'}.{one.condition}"


def _overlap(first: tuple[int, int], second: tuple[int, int]) -> bool:
    return first[0] < second[1] and second[0] < first[1]
