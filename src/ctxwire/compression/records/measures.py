"""Reads a column of text as amounts or as moments, so that its values can be ordered and added."""

from collections.abc import Collection
from datetime import datetime
from decimal import Decimal
from itertools import filterfalse
from typing import NamedTuple

from ctxwire.compression.readers.values import has_digit, is_missing


class Measure(NamedTuple):
    """A measure says what all of a column's values stand for. One that could not be read might be the greatest."""

    # Only the values that mean "missing", such as "n/a", are left out.
    by_value: dict[str, Decimal] | dict[str, datetime]
    is_time: bool = False
    unit: str = ""
    # If not, the values can be ordered, but neither added nor compared with a given amount.
    is_exact: bool = True


def readable_values(values: Collection[str]) -> list[str]:
    """Returns the values that are not missing, or none at all if any of them has no digit."""
    missing = set()
    for value in filterfalse(has_digit, values):
        if not is_missing(value):
            return []
        missing.add(value)
    return list(filterfalse(missing.__contains__, values))
