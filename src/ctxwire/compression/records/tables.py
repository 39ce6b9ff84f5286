"""Records as tables of columns, and what each column is like."""

import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, islice
from typing import Any, NamedTuple, TypeVar

from ctxwire.compression.doubts import Doubt
from ctxwire.compression.readers.values import is_missing
from ctxwire.compression.records.amounts import Amounts, may_be_amount, read_amounts
from ctxwire.compression.records.measures import Measure, readable_values
from ctxwire.compression.records.moments import may_be_moment, read_moments

T = TypeVar("T")

# The name of the column that holds the keys of an object of records.
KEY = "(key)"
# The name of the only column of records that are plain values.
VALUE = "(value)"
# Only so many of a table's first columns are looked at, which bounds the time that a very wide one takes.
MOST_COLUMNS = 200
# With this variety, nearly every record has a value of its own.
NEARLY_UNIQUE = 0.9
# A column with more coverage than this is one of its table's usual fields.
USUAL_COVERAGE = 0.5

_NAMING = re.compile(
    r"(?:name|title|label|subject|summary|headline|path|ur[il]|名称|名字|姓名|标题)$", re.IGNORECASE
).search
_IDENTIFYING = re.compile(
    r"(?i:(?:\b|_)(?:u?u?id|pid|key|code|num|number|no|sku|sha|slug|ref|login)\)?)$|[a-z](?:Id|ID|Key|Code)$|编号$"
).search
_LABELLING = re.compile(
    r"(?:\b|_|(?-i:(?<=[a-z])(?=[A-Z])))(?:ids|zip|postcode|phone|port|year|isbn|version|timestamp)$|(?:zip|post)code$",
    re.IGNORECASE,
).search
_NAMES_VERSION = re.compile(r"(?:version|release|\bver)$", re.IGNORECASE).search
_OPAQUE = re.compile(r"\w+://|git@|[\w+/=-]{24,}\Z(?<![a-z]{4})").match

# So many different values show what a column is like.
_SAMPLE = 16
# A value is wording if it has this many spaces or, in a script that needs none, this many characters.
_SPACES_IN_WORDING = 3
_CHARACTERS_IN_WORDING = 16
# Fewer different values, such as a few versions, do not show how their table writes numbers.
_FEWEST_TO_SHOW_MARK = 10

# How well each kind of value tells a reader which record is meant.
_NAME_IDENTITY = 1
_ID_IDENTITY = 0.9
_TEXT_IDENTITY = 0.65
_DATE_IDENTITY = 0.5
_AMOUNT_IDENTITY = 0.25
# A nested field, such as owner.name, more likely names something else. This applies once for each level.
_NESTING_FACTOR = 0.85
# Links, hashes and long values cost more than they tell. A value of this width counts half.
_OPAQUE_FACTOR = 0.4
_HALVING_WIDTH = 250
# The first column is often the key, whatever it is called. The nth gets an nth of this bonus.
_FIRST_COLUMN_BONUS = 0.3
# A record is named by a few of the best candidates, each with more than this share of the best one's score.
_MOST_IDENTITIES = 3
_IDENTITY_CANDIDATES = 6
_LEAST_IDENTITY_SHARE = 0.45


@dataclass(eq=False)
class Column:
    """A column holds the values of one field, as text, beside the rows that they are in."""

    table: "Table"
    name: str
    # The rows ascend. One is missing where it has no value, and repeats where it has a list of them.
    rows: Sequence[int]
    values: Sequence[str]
    # A derived column holds the lengths of lists, which are not in the payload.
    is_derived: bool = False

    def values_at(self, row: int) -> Sequence[str]:
        """Returns what the row holds: no value, one, or a list of them."""
        return self.values[bisect_left(self.rows, row) : bisect_right(self.rows, row)]

    def rows_with(self, values: set[str]) -> set[int]:
        """Returns the rows that hold any of these values."""
        return set(compress(self.rows, map(values.__contains__, self.values)))

    @cached_property
    def counts(self) -> Counter[str]:
        """How often each value occurs."""
        return Counter(self.values)

    def read_by(self, known: Mapping[str, T]) -> tuple[Sequence[int], list[T]]:
        """Returns the rows whose values are known, and what those values stand for."""
        if len(known) == len(self.counts):
            return self.rows, list(map(known.__getitem__, self.values))
        is_known = list(map(known.__contains__, self.values))
        return list(compress(self.rows, is_known)), list(map(known.__getitem__, compress(self.values, is_known)))

    @cached_property
    def amounts(self) -> Amounts | None:
        """The values as amounts, if all are. The table's other columns may tell what 1.200 means here."""
        own = self.own_amounts
        if (own and own.is_exact) or not self._may_be_amounts or not self.table.decimal_mark:
            return own
        return read_amounts(self._readable, self.table.decimal_mark)

    @cached_property
    def own_amounts(self) -> Amounts | None:
        """The values as amounts, by what they show themselves."""
        return read_amounts(self._readable) if self._may_be_amounts else None

    @cached_property
    def measure(self) -> Measure | None:
        """The values as amounts or moments, if that is what all of them are."""
        if self.amounts:
            return Measure(self.amounts.by_value, unit=self.amounts.unit, is_exact=self.amounts.is_exact)
        is_date_like = is_missing(self.values[0]) or may_be_moment(self.values[0])
        moments = read_moments(self._readable) if is_date_like and self._readable else None
        return Measure(moments, is_time=True) if moments else None

    @cached_property
    def _may_be_amounts(self) -> bool:
        """Whether the first value could be an amount, which spares most columns the reading."""
        first = self.values[0]
        # As decimals, version 1.9 would come after 1.10.
        if _NAMES_VERSION(self.name) and any("." in value for value in self.counts):
            return False
        return bool(is_missing(first) or may_be_amount(first)) and bool(self._readable)

    @cached_property
    def _readable(self) -> list[str]:
        return readable_values(self.counts)

    @cached_property
    def is_list(self) -> bool:
        """Whether any row has several values."""
        return not isinstance(self.rows, range) and len(set(self.rows)) < len(self.rows)

    @cached_property
    def coverage(self) -> float:
        """The number of values for each record, up to 1."""
        return min(len(self.rows) / len(self.table.records), 1)

    @cached_property
    def sample(self) -> list[str]:
        """The first few different values."""
        return list(islice(self.counts, _SAMPLE))

    @cached_property
    def width(self) -> float:
        """The usual number of characters in a row that has a value."""
        mean_length = sum(map(len, self.sample)) / len(self.sample)
        values_per_row = max(len(self.rows) / len(self.table.records), 1)
        return mean_length * values_per_row

    @property
    def variety(self) -> float:
        """The share of the values that differ. It is 1 if none repeats."""
        return len(self.counts) / len(self.values)

    @property
    def is_constant(self) -> bool:
        """Whether there are several records, and all have the same one value."""
        return len(self.counts) == 1 and len(self.rows) == len(self.table.records) > 1 and not self.is_list

    @property
    def is_id(self) -> bool:
        """Whether it is named like an id."""
        return bool(_IDENTIFYING(self.name))

    @property
    def is_time(self) -> bool:
        """Whether its values are dates or times."""
        return bool(self.measure and self.measure.is_time)

    @cached_property
    def is_label(self) -> bool:
        """Whether any numbers in it only label something, as a postcode does."""
        return self.is_id or bool(_LABELLING(self.name) or _NAMES_VERSION(self.name))

    @property
    def is_summable(self) -> bool:
        """Whether its values are amounts."""
        return not self.is_label and bool(self.amounts)

    @property
    def is_flag(self) -> bool:
        """Whether its values are true and false, or yes and no."""
        return len(self.counts) == 2 and {value.lower() for value in self.counts} in ({"true", "false"}, {"yes", "no"})

    @cached_property
    def is_wording(self) -> bool:
        """Whether most of its values are phrases or sentences."""
        return self.is_mostly(_is_wording)

    @cached_property
    def is_opaque(self) -> bool:
        """Whether most of its values are links or hashes, which cost many tokens and say little."""
        return self.is_mostly(_OPAQUE)

    @cached_property
    def identity(self) -> float:
        """How well a value tells a reader which record is meant, from 0 to 1."""
        if self.is_derived or self.is_list:
            return 0
        nesting: float = _NESTING_FACTOR ** self.name.count(".")
        # The cube root lets a name that sometimes repeats still count for much.
        distinction = self.coverage * math.cbrt(self.variety)
        clarity = _OPAQUE_FACTOR if self.is_opaque else 1
        return self._identity_of_kind() * nesting * distinction * clarity / (1 + self.width / _HALVING_WIDTH)

    def _identity_of_kind(self) -> float:
        if _NAMING(self.name):
            return _NAME_IDENTITY
        if self.is_id:
            return _ID_IDENTITY
        if _is_iso_date(self.sample[0]):
            return _DATE_IDENTITY
        return _AMOUNT_IDENTITY if self.is_mostly(_is_number) else _TEXT_IDENTITY

    def is_mostly(self, test: Callable[[str], object]) -> bool:
        """Returns whether most values of the sample pass the test."""
        return sum(map(bool, map(test, self.sample))) * 2 > len(self.sample)


@dataclass(eq=False)
class Table:
    """A table holds the records that stand at one path of a payload, both as they were and as columns."""

    path: str
    records: Sequence[Any]
    # Where the records are the values of an object, these are its keys.
    keys: Sequence[str] | None = None
    # Where records hold lists of records, those lists together make one table. Each row is then in one of the parent's.
    parent: "Table | None" = None
    parent_rows: Sequence[int] = ()
    columns: list[Column] = field(default_factory=list)
    doubt: Doubt = Doubt.NONE
    # The decimal mark that the table's totals showed before they were taken out.
    mark_of_totals: str = ""
    # Where the records are lists, these are the names of their places.
    header: Sequence[str] = ()

    @cached_property
    def lineage(self) -> list["Table"]:
        """The tables from the outermost to this one."""
        return [*self.parent.lineage, self] if self.parent else [self]

    @cached_property
    def identities(self) -> list[Column]:
        """The columns that best name a record, the best first."""
        scores = {
            column: column.identity * (1 + _FIRST_COLUMN_BONUS / number)
            for number, column in enumerate(self.columns[:MOST_COLUMNS], 1)
        }
        threshold = _LEAST_IDENTITY_SHARE * max(scores.values(), default=0)
        chosen: list[Column] = []
        for column in sorted(scores, key=scores.__getitem__, reverse=True)[:_IDENTITY_CANDIDATES]:
            is_copy = any(column.sample == other.sample for other in chosen)
            if scores[column] > threshold and not is_copy:
                chosen.append(column)
        return chosen[:_MOST_IDENTITIES]

    @cached_property
    def decimal_mark(self) -> str:
        """The mark that the columns agree on, among those whose values show theirs. It is "" if they do not."""
        shown = [column.own_amounts for column in self.columns if type(column.values[0]) is str]
        marks = {one.mark for one in shown if one and one.mark and len(one.by_value) >= _FEWEST_TO_SHOW_MARK}
        return marks.pop() if len(marks) == 1 else self.mark_of_totals

    def related_rows(self, rows: Iterable[int], source: "Table") -> set[int] | None:
        """Returns the rows here that hold, are held by, or share a holder with those rows of another table.

        Returns None if the two tables are unrelated.
        """
        if source.lineage[0] is not self.lineage[0]:
            return None
        related = set(rows)
        # The way leads up to the table that the two share, and then down to this one.
        while source not in self.lineage:
            related = {source.parent_rows[row] for row in related}
            source = source.lineage[-2]
        for table in self.lineage[len(source.lineage) :]:
            related = set(table.rows_inside(related))
        return related

    def rows_inside(self, holders: set[int]) -> Iterator[int]:
        """Returns the rows that are held by those rows of the parent table."""
        return compress(range(len(self.records)), map(holders.__contains__, self.parent_rows))


class Record(NamedTuple):
    """A record is one row of one table."""

    table: Table
    row: int

    def lineage(self) -> list["Record"]:
        """Returns the records from the outermost that holds this one, to this one."""
        if not self.table.parent:
            return [self]
        holder = Record(self.table.parent, self.table.parent_rows[self.row])
        return [*holder.lineage(), self]


def _is_wording(value: str) -> bool:
    return value.count(" ") >= _SPACES_IN_WORDING or (len(value) >= _CHARACTERS_IN_WORDING and not value.isascii())


def _is_number(value: str) -> bool:
    return not value.strip("0123456789.,-+e")


def _is_iso_date(value: str) -> bool:
    return value[4:5] == value[7:8] == "-"
