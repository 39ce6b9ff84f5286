"""Finds the conditions that a query may put on records, such as "status is paid" or "over 100"."""

import operator
import re
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import NamedTuple

from ctxwire.compression.query import Query
from ctxwire.compression.readers.values import dump, quote
from ctxwire.compression.records.matches import Matches
from ctxwire.compression.records.tables import KEY, MOST_COLUMNS, NEARLY_UNIQUE, Column, Table
from ctxwire.compression.terms import TOPICAL_WEIGHT
from ctxwire.compression.units import UNITS

_AMOUNT = r"[$€£¥]?(-?\d{1,20}(?:,\d{3}){0,6}(?:\.\d{1,20})?)(?![\d-])"
_LESS = "less|fewer|lower|smaller|shorter|cheaper"
_MORE = "more|greater|higher|larger|bigger|longer"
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
_MONTH_NAMES = "january|february|march|april|may|june|july|august|september|october|november|december"
_MONTHS = [name[:3] for name in _MONTH_NAMES.split("|")]
_PERIOD = re.compile(
    rf"(?:\b(?P<name>{'|'.join(_MONTHS)})[a-z]* (?:of )?)?(?<![\d.])(?P<year>(?:19|20)\d\d)"
    rf"(?:[-年](?P<number>\d\d?)(?![\d-]))?(?![\d-]|\.\d)|\b(?:in|during) (?P<alone>{_MONTH_NAMES})\b(?! (?:of )?\d)"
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
_MULTIPLES = {"k": 10**3, "thousand": 10**3, "万": 10**4, "million": 10**6, "billion": 10**9}
_NEXT_WORD = re.compile(r" ?([^\W\d]+)").match

# Each filter is a pass over a column, so these bound the time.
_MOST_FILTERS = 12
_MOST_COMPARED_COLUMNS = 12
_MOST_COLUMNS_PER_TERM = 2
_MOST_PHRASES_OF_A_KIND = 2
# A longer condition would cost more tokens than its fact is worth.
_LONGEST_CONDITION = 199
# A number is compared with dates only if it could be a year.
_EARLIEST_YEAR = 1900
_LATEST_YEAR = 2100

# A filter's strength is how surely the query means it. From these two up, it is taken as meant, and as likely.
SURE = 0.7
LIKELY = 0.55


class _Strength(NamedTuple):
    """A kind of filter has a `base` strength, and gains up to `if_named` where the query names its column."""

    base: float
    if_named: float

    def given(self, name_score: float) -> float:
        """Returns the strength of such a filter on a column whose name has that score."""
        return self.base + self.if_named * name_score


# A date or a whole value is hardly in a query by chance. A number or a word could be about any column.
_DAY_STRENGTH = _Strength(base=1, if_named=0.1)
_PERIOD_STRENGTH = _Strength(base=0.93, if_named=0.1)
_VALUE_STRENGTH = _Strength(base=0.92, if_named=0.1)
_RANGE_STRENGTH = _Strength(base=0.65, if_named=0.4)
_COMPARISON_STRENGTH = _Strength(base=0.6, if_named=0.45)
_WORD_STRENGTH = _Strength(base=0.55, if_named=0.15)
_FLAG_STRENGTH = _Strength(base=0.54, if_named=0.4)
_PRESENCE_STRENGTH = _Strength(base=0, if_named=0.65)
_ABSENCE_STRENGTH = _Strength(base=0, if_named=0.6)
# A very short value, or one within a longer value, may be in the query by chance.
_CHANCE_STRENGTH = 0.4
_LONGEST_BY_CHANCE = 3
# A value that picks out one record is more likely looked up than counted by.
_ONE_RECORD_FACTOR = 0.85
# Two words in a row are less likely chance than one, and a word in a link is more likely so.
_PAIR_BONUS = 0.1
_OPAQUE_PENALTY = 0.2
# A query more often asks for the records whose flag is set.
_UNSET_FLAG_FACTOR = 0.85
# A column with this coverage is in nearly all records. With less, having it at all is a condition, if it is named.
_NEARLY_ALL = 0.9
_NAMED = 0.5

Span = tuple[int, int]


class Filter(NamedTuple):
    """A filter is a condition on one column, with the rows that meet it."""

    column: Column
    condition: str
    rows: set[int]
    # How surely the query means it, and where the words that say so are.
    strength: float
    span: Span
    # Whether it compares amounts with a given one.
    compares: bool = False


def find_filters(tables: list[Table], matches: Matches, query: Query) -> list[Filter]:
    """Returns the filters that the query may mean, the likeliest first."""
    columns = [column for table in tables for column in table.columns[:MOST_COLUMNS] if not column.is_constant]
    filters = [
        *_value_filters(matches, query),
        *_comparison_filters(columns, query),
        *_period_filters(columns, query),
        *_flag_filters(columns, query),
        *_range_filters(columns, query),
        *_day_filters(columns, query),
    ]
    explained = [one.span for one in filters if one.strength >= SURE]
    filters += _word_filters(matches, query, explained)
    known = set(columns)
    narrowing = [one for one in filters if one.column in known and len(one.rows) < len(one.column.table.records)]
    return sorted(narrowing, key=_likelihood, reverse=True)[:_MOST_FILTERS]


def _likelihood(one: Filter) -> tuple[float, int, int]:
    start, end = one.span
    return one.strength, end - start, len(one.rows)


def _value_filters(matches: Matches, query: Query) -> Iterator[Filter]:
    """Yields a filter for each value that the query spells out."""
    spans = {query.spans[value.lower()] for values in matches.spelled.values() for value in values}
    inner_spans = {span for span in spans if any(span != other and _is_within(span, other) for other in spans)}
    for column, values in matches.spelled.items():
        named = query.name_score(column.name)
        for value in values:
            span = query.spans[value.lower()]
            start, end = span
            # A code such as "OR" is meant if the query spells it in the same case.
            is_vague = value.isdigit() or value != query.text[start:end]
            is_chance = span in inner_spans or (len(value) <= _LONGEST_BY_CHANCE and not named and is_vague)
            strength = _CHANCE_STRENGTH if is_chance else _VALUE_STRENGTH.given(named)
            if column.counts[value] == 1 and (column.name == KEY or column.variety > NEARLY_UNIQUE):
                strength *= _ONE_RECORD_FACTOR
            yield Filter(column, f"{column.name}={dump(value)}", column.rows_with({value}), strength, span)


def _word_filters(matches: Matches, query: Query, explained: list[Span]) -> Iterator[Filter]:
    """Yields filters on values that contain a word of the query, unless a surer filter explains that word."""
    for term, cells in matches.by_term.items():
        start = query.lower.find(term.text)
        span = (start, start + len(term.text))
        if term.weight < TOPICAL_WEIGHT or start < 0 or any(_is_within(span, other) for other in explained):
            continue
        columns = sorted(cells, key=lambda column: (column.is_opaque, -len(cells[column])))
        for column in columns[:_MOST_COLUMNS_PER_TERM]:
            # The word may have matched in another form, and a count must say exactly what was counted.
            text = term.text
            if term.stem and not any(text in value.lower() for value in cells[column]):
                text = term.stem
            values = {value for value in column.counts if text in value.lower()}
            if len(values) == 1:
                condition = f"{column.name}={dump(next(iter(values)))}"
            else:
                condition = f"{column.name} contains {quote(text)}"
            if not values or len(condition) > _LONGEST_CONDITION:
                continue
            strength = _WORD_STRENGTH.given(query.name_score(column.name))
            if " " in text:
                strength += _PAIR_BONUS
            if column.is_opaque:
                strength -= _OPAQUE_PENALTY
            yield Filter(column, condition, column.rows_with(values), strength, span)


def _comparison_filters(columns: list[Column], query: Query) -> Iterator[Filter]:
    """Yields filters for phrases such as "over 2 MB" and "before 2020"."""
    for pattern, sign, compare in _COMPARISONS:
        for phrase in islice(pattern.finditer(query.lower), _MOST_PHRASES_OF_A_KIND):
            asked = Decimal(phrase[1].replace(",", ""))
            next_word = _NEXT_WORD(query.lower, phrase.end(1))
            asked_unit = next_word[1] if next_word else ""
            for column in _best_named(columns, query):
                measure = column.measure
                if not measure or (measure.is_time and not _EARLIEST_YEAR < asked < _LATEST_YEAR):
                    continue
                limit = _converted(asked, asked_unit, measure.unit)
                values = {
                    value
                    for value, amount in measure.by_value.items()
                    if compare(amount.year if isinstance(amount, datetime) else amount, limit)
                }
                named = query.name_score(column.name)
                if named or (values and not column.is_id):
                    condition = f"{_compared_name(column)} {sign} {limit:f} {measure.unit}".rstrip()
                    strength = _COMPARISON_STRENGTH.given(named)
                    yield Filter(column, condition, column.rows_with(values), strength, phrase.span(), compares=True)


def _range_filters(columns: list[Column], query: Query) -> Iterator[Filter]:
    """Yields filters for a phrase such as "between 10 and 20"."""
    phrase = _BETWEEN.search(query.lower)
    if not phrase:
        return
    low, high = sorted(Decimal(limit.replace(",", "")) for limit in phrase.groups())
    for column in _best_named(columns, query):
        if not column.measure:
            continue
        values = {
            value
            for value, amount in column.measure.by_value.items()
            if low <= (amount.year if isinstance(amount, datetime) else amount) <= high
        }
        named = query.name_score(column.name)
        if values and (named or not column.is_id):
            condition = f"{low} <= {_compared_name(column)} <= {high} {column.measure.unit}".rstrip()
            strength = _RANGE_STRENGTH.given(named)
            yield Filter(column, condition, column.rows_with(values), strength, phrase.span(), compares=True)


def _day_filters(columns: list[Column], query: Query) -> Iterator[Filter]:
    """Yields filters for phrases such as "since 2024-03-01"."""
    for pattern, sign, compare in _DAY_COMPARISONS:
        phrase = pattern.search(query.lower)
        if not phrase:
            continue
        day = phrase[1]
        width = len(day)
        for column in columns:
            if column.measure and column.measure.is_time:
                moments = column.measure.by_value
                values = {value for value, moment in moments.items() if compare(str(moment)[:width], day)}
                condition = f"date of {column.name} {sign} {day}"
                strength = _DAY_STRENGTH.given(query.name_score(column.name))
                yield Filter(column, condition, column.rows_with(values), strength, phrase.span())


def _period_filters(columns: list[Column], query: Query) -> Iterator[Filter]:
    """Yields filters for a year or a month, such as "2024", "March 2024", "2024-03" and "in March"."""
    for phrase in islice(_PERIOD.finditer(query.lower), _MOST_PHRASES_OF_A_KIND):
        month_name = phrase["name"] or phrase["alone"]
        year = int(phrase["year"] or 0)
        month = _MONTHS.index(month_name[:3]) + 1 if month_name else int(phrase["number"] or 0)
        period = f"{year}-{month:02}" if month else str(year)
        if not year:
            period = f"{month_name.title()} of any year"
        for column in columns:
            if not (column.measure and column.measure.is_time):
                continue
            values = {
                value
                for value, moment in column.measure.by_value.items()
                if isinstance(moment, datetime) and year in (0, moment.year) and month in (0, moment.month)
            }
            if values:
                strength = _PERIOD_STRENGTH.given(query.name_score(column.name))
                yield Filter(column, f"{column.name} in {period}", column.rows_with(values), strength, phrase.span())


def _flag_filters(columns: list[Column], query: Query) -> Iterator[Filter]:
    """Yields filters on flags, and on having a field that some records lack.

    A query seldom uses a flag's own name, so one that asks for facts has the usual flags tried anyway.
    """
    for number, column in enumerate(columns, 1):
        # No words stand for these filters. A span outside the text, one for each column, lets them combine with any.
        span = (-2 * number, 1 - 2 * number)
        named = query.name_score(column.name.rpartition(".")[2])
        if column.is_flag and (named or (query.wants_facts and column.coverage > _NEARLY_ALL)):
            for value in column.counts:
                strength = _FLAG_STRENGTH.given(named)
                if value.lower() not in ("true", "yes"):
                    strength *= _UNSET_FLAG_FACTOR
                yield Filter(column, f"{column.name}={value}", column.rows_with({value}), strength, span)
        elif column.coverage < _NEARLY_ALL and query.wants_count:
            named = query.name_score(column.name)
            if named > _NAMED:
                present = set(column.rows)
                absent = set(range(len(column.table.records))) - present
                yield Filter(column, f"{column.name} is present", present, _PRESENCE_STRENGTH.given(named), span)
                yield Filter(column, f"{column.name} is absent", absent, _ABSENCE_STRENGTH.given(named), span)


def _best_named(columns: list[Column], query: Query) -> list[Column]:
    return sorted(columns, key=lambda column: -query.name_score(column.name))[:_MOST_COMPARED_COLUMNS]


def _compared_name(column: Column) -> str:
    return f"{column.name} year" if column.is_time else column.name


def _converted(amount: Decimal, from_unit: str, to_unit: str) -> Decimal:
    """Returns the amount in the other unit, or as it is if the two do not convert."""
    if from_unit in _MULTIPLES and from_unit != to_unit.lower():
        return amount * _MULTIPLES[from_unit]
    source = UNITS.get(from_unit)
    target = UNITS.get(to_unit.lower())
    if source and target and source.kind == target.kind:
        return amount * source.factor / target.factor
    return amount


def _is_within(inner: Span, outer: Span) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]
