"""Combines filters into scopes: the sets of records within which facts are computed."""

from itertools import combinations
from typing import NamedTuple

from ctxwire.compression.records.filters import LIKELY, SURE, Filter, Span
from ctxwire.compression.records.tables import Table

# The number of combinations doubles with each filter.
_MOST_COMBINED = 4
_MOST_SCOPES = 10
# A query that has several likely conditions most often means them together. Each after the first adds this.
_COMBINATION_BONUS = 0.12
# A scope says little if it holds more than this share of the table, or nothing at all.
_NEARLY_ALL = 0.9
_NEARLY_ALL_FACTOR = 0.75
_EMPTY_FACTOR = 0.5


class Scope(NamedTuple):
    """A scope is the rows of a table that meet some conditions. Its strength is how surely the query means it."""

    conditions: tuple[str, ...]
    # None stands for all rows.
    rows: set[int] | None
    strength: float


# It ranks below a value or a date that the query spells out, and above a guess.
WHOLE_TABLE = Scope((), None, 0.85)


def find_scopes(table: Table, filters: list[Filter]) -> list[Scope]:
    """Returns a scope for each filter and for their combinations, the likeliest first.

    Which of them the query means cannot be known, so each fact says the conditions that it holds under.
    """
    usable = []
    for one in filters:
        rows = table.related_rows(one.rows, one.column.table)
        if rows is not None:
            usable.append(one._replace(rows=rows, condition=_qualified_condition(one, table)))

    # Two readings of the same words are alternatives, so only the likelier is combined with others.
    apart: list[Filter] = []
    for one in usable:
        if len(apart) < _MOST_COMBINED and not any(_overlap(one.span, other.span) for other in apart):
            apart.append(one)

    groups: list[tuple[Filter, ...]] = [(one,) for one in usable]
    for size in range(2, len(apart) + 1):
        groups += combinations(apart, size)
    scopes = []
    for group in groups:
        rows = set.intersection(*(one.rows for one in group))
        if len(group) == 1 or _is_worth_combining(group, rows):
            conditions = tuple(one.condition for one in group)
            scopes.append(Scope(conditions, rows, _strength(group, rows, table)))
    return sorted(scopes, key=lambda scope: -scope.strength)[:_MOST_SCOPES]


def _is_worth_combining(group: tuple[Filter, ...], rows: set[int]) -> bool:
    narrows = len(rows) < min(len(one.rows) for one in group)
    guesses = sum(one.strength < LIKELY for one in group)
    # "None" is an answer only if the query surely asks this. Two values of one column never have a row in common.
    is_clear = all(one.strength >= SURE for one in group) and len({one.column for one in group}) > 1
    return narrows and guesses <= 1 and (bool(rows) or is_clear)


def _strength(group: tuple[Filter, ...], rows: set[int], table: Table) -> float:
    strengths = [one.strength for one in group]
    likely = sum(strength >= LIKELY for strength in strengths)
    strength = (min(strengths) + max(strengths)) / 2 + _COMBINATION_BONUS * max(likely - 1, 0)
    if len(rows) > _NEARLY_ALL * len(table.records):
        return strength * _NEARLY_ALL_FACTOR
    return strength if rows else strength * _EMPTY_FACTOR


def _qualified_condition(one: Filter, table: Table) -> str:
    source = one.column.table
    return one.condition if source is table else f"{source.path or 'records'}.{one.condition}"


def _overlap(first: Span, second: Span) -> bool:
    return first[0] < second[1] and second[0] < first[1]
