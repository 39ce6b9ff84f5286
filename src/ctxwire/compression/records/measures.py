"""Reads a column of text as amounts or as moments, so that its values can be ordered and added."""

import re
from collections.abc import Collection
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import NamedTuple

from ctxwire.compression.readers.values import is_missing
from ctxwire.compression.records.amounts import read_amounts
from ctxwire.compression.records.moments import read_moments

# Network addresses and telephone numbers.
_ADDRESS = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}|\+\d[\d ]{8,}").fullmatch

# A sample settles which kind to try on the whole column. It is judged leniently, since a few odd values weigh more.
_SAMPLE = 20
_LEAST_SHARE_OF_SAMPLE = 0.6
_LEAST_SHARE = 0.9


class Measure(NamedTuple):
    """A measure says what a column's values stand for."""

    # Values that could not be read, such as "n/a", are left out.
    by_value: dict[str, Decimal] | dict[str, datetime]
    is_time: bool = False
    unit: str = ""


def read_measure(values: Collection[str]) -> Measure | None:
    """Reads a column's different values. Returns None unless nearly all are of one kind."""
    if all(map(_ADDRESS, values)):
        return None
    sample = list(islice(values, _SAMPLE))
    for read in (_as_amounts, _as_moments):
        if _covers(read(sample), sample, _LEAST_SHARE_OF_SAMPLE):
            measure = read(values)
            return measure if _covers(measure, values, _LEAST_SHARE) else None
    return None


def _as_amounts(values: Collection[str]) -> Measure:
    amounts, unit = read_amounts(values)
    return Measure(amounts, unit=unit)


def _as_moments(values: Collection[str]) -> Measure:
    return Measure(read_moments(values), is_time=True)


def _covers(measure: Measure, values: Collection[str], share: float) -> bool:
    """Returns whether more than that share of the values were read, not counting those that mean "missing"."""
    read = len(measure.by_value)
    unread = sum(not is_missing(value) for value in values if value not in measure.by_value)
    return read > share * (read + unread)
