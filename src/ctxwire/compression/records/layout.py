"""Writes records as rows under one heading, which loses nothing."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from ctxwire.compression.readers.values import Number, dump, quote
from ctxwire.compression.records.shapes import is_keyed
from ctxwire.compression.records.tables import KEY

_IS_BARE = re.compile(r'[^\s,"\[\]{][^,"\x00-\x1f\x85\u2028\u2029]*(?<!\s)').fullmatch
_READS_AS_LITERAL = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|true|false|null|NaN|-?Infinity").fullmatch
_ABSENT = object()

# With fewer records, a heading saves nothing.
_FEWEST_RECORDS = 3
# With more cells than this for each that is filled, the empty ones would cost more than the keys do.
_MOST_CELLS_PER_VALUE = 4
# Nested objects become columns such as "owner.name", until the name would be this long.
_LONGEST_NAME = 200


def cell(value: Any, *, is_typed: bool) -> str:
    """Returns the value as JSON, but without quotes where nothing can be misread.

    `is_typed` says that the payload tells the string "1" from the number, as only JSON does.
    """
    if type(value) is Number:
        return value
    if type(value) is str and _IS_BARE(value) and not (is_typed and _READS_AS_LITERAL(value)):
        return value
    if value is _ABSENT or (value == "" and not is_typed):
        return ""
    return dump(value)


def tabulated(value: Any, *, is_typed: bool) -> Iterator[str]:
    """Yields minified JSON in which each list of records is a table, in pieces so that a caller can stop early."""
    if type(value) is dict:
        items = list(value.values())
        if _is_table(items) and is_keyed(value):
            yield from _table(items, list(value), is_typed)
            return
        yield "{"
        for at, (key, item) in enumerate(value.items()):
            yield f",{quote(key)}:" if at else f"{quote(key)}:"
            yield from tabulated(item, is_typed=is_typed)
        yield "}"
    elif type(value) is list:
        if _is_table(value):
            yield from _table(value, None, is_typed)
            return
        yield "["
        for at, item in enumerate(value):
            yield "," if at else ""
            yield from tabulated(item, is_typed=is_typed)
        yield "]"
    else:
        yield dump(value)


def _is_table(items: list[Any]) -> bool:
    if len(items) < _FEWEST_RECORDS or set(map(type, items)) != {dict}:
        return False
    cells = len(set(chain.from_iterable(items))) * len(items)
    return 0 < cells <= _MOST_CELLS_PER_VALUE * sum(map(len, items))


def _table(records: list[dict[str, Any]], keys: list[str] | None, is_typed: bool) -> Iterator[str]:
    """Yields a title with the values that all records share, then a heading, then a row for each record."""
    columns: dict[str, Sequence[Any]] = {KEY: keys} if keys else {}
    constants = []
    for name, values in _columns(records, ""):
        # Equality alone would take the number 1 for the string.
        if values.count(values[0]) == len(values) and len(set(map(dump, values))) == 1:
            constants.append(f"{name}={dump(values[0])}")
        else:
            columns[name] = values
    title = "[table: "
    if not columns:
        title += f"{len(records)} equal records, "
    if constants:
        title += f"in every row {', '.join(constants)}"
    yield title.rstrip()
    yield f"\n{','.join(columns)}\n"
    for row in zip(*columns.values(), strict=True):
        yield ",".join([cell(value, is_typed=is_typed) for value in row]) + "\n"
    yield "]"


def _columns(records: Sequence[dict[str, Any]], prefix: str) -> Iterator[tuple[str, list[Any]]]:
    """Yields each column's name and its value in every record."""
    for key in dict.fromkeys(chain.from_iterable(records)):
        values = [record.get(key, _ABSENT) for record in records]
        is_unambiguous = _IS_BARE(key) and "." not in key and "=" not in key and key != KEY
        name = prefix + (key if is_unambiguous else quote(key))
        if all(values) and _is_table(values) and len(name) < _LONGEST_NAME:
            yield from _columns(values, f"{name}.")
        else:
            yield name, values
