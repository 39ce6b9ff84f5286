"""Recognises the ways in which payloads arrange their records."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

from ctxwire.compression.readers.values import Number, TooDeep, one_or_list, read_json

CONTAINERS = frozenset([dict, list])
_NAMES_COLUMNS = re.compile(r"cols|column|field|head|name|label|key|schema|meta|列|表头|字段", re.IGNORECASE).search

# So many values show what an object holds.
_SAMPLE = 50
# A longer list is a series of values, and not a row of a table.
_WIDEST_ROW = 200
# A shorter list is not a column of a table.
_SHORTEST_COLUMN = 10
# A list of words may by chance be as long as rows of up to this width. It must then also be named like a header.
_WIDEST_BY_CHANCE = 4
# A header is compared with this many rows under it.
_ROWS_UNDER_HEADER = 5
# JSON in a string begins within this many characters.
_OPENING_LENGTH = 20

# Fields have a limited number of names. With more keys than these, the keys must be data.
_MOST_FIELDS_OF_RECORD = 500
_MOST_FIELDS_OF_INNER_OBJECT = 150
# Fewer are enough if the values are all plain or few objects share a key, and fewer still if the values are alike.
_MOST_PLAIN_FIELDS = 24
_MOST_ALIKE_FIELDS = 12
# Fewer keys or objects than this show no pattern.
_FEWEST_FOR_PATTERN = 3
# Values are alike only if this share of them are objects.
_LEAST_SHARE_OF_OBJECTS = 0.8


def is_flat(values: Any) -> bool:
    """Returns whether none of the values is an object or a list."""
    return CONTAINERS.isdisjoint(map(type, values))


def is_keyed(value: dict[str, Any]) -> bool:
    """Returns whether the object's keys are data, such as ids, and not the names of fields."""
    sample = list(islice(value.values(), _SAMPLE))
    return _are_alike(sample) or (len(value) > _MOST_PLAIN_FIELDS and is_flat(value.values()))


def are_keyed(objects: Sequence[dict[str, Any]], *, are_records: bool) -> bool:
    """Returns whether the keys are data in objects that are a table's records, or stand at one place in them."""
    keys = Counter(chain.from_iterable(objects))
    if len(keys) < _FEWEST_FOR_PATTERN:
        return False
    if len(keys) > (_MOST_FIELDS_OF_RECORD if are_records else _MOST_FIELDS_OF_INNER_OBJECT):
        return True
    have_no_common_key = max(keys.values()) * 2 <= len(objects)
    if have_no_common_key and len(keys) > _MOST_PLAIN_FIELDS and not are_records:
        return True
    if not have_no_common_key and len(keys) <= _MOST_ALIKE_FIELDS:
        return False
    first_values = list(islice(chain.from_iterable(map(dict.values, objects)), _SAMPLE))
    # The first object alone may have filled that sample.
    values_of_several = [item for one in objects[:_FEWEST_FOR_PATTERN] for item in islice(one.values(), _SAMPLE)]
    return _are_alike(first_values) and _are_alike(values_of_several)


def row_width(values: Sequence[Any]) -> int:
    """Returns the length of lists that are all as long as each other, like the rows of a table, and otherwise 0."""
    if set(map(type, values)) != {list}:
        return 0
    width, *other_widths = set(map(len, values))
    return width if not other_widths and 1 < width <= _WIDEST_ROW else 0


def names_beside(siblings: dict[str, Any], width: int) -> list[str]:
    """Returns the names of the columns, where an object holds them next to its rows."""
    for key, value in siblings.items():
        if type(value) is list and len(value) == width and (width > _WIDEST_BY_CHANCE or _NAMES_COLUMNS(key)):
            names = list(map(_column_name, value))
            if _are_names(names):
                return list(map(str, names))
    return []


def has_header(rows: list[list[Any]]) -> bool:
    """Returns whether the first row holds names, with mostly numbers under one of them."""
    if not _are_names(rows[0]):
        return False
    for name, *cells in zip(*rows[: 1 + _ROWS_UNDER_HEADER], strict=True):
        numbers = sum(_is_number_under(name, cell) for cell in cells)
        if numbers * 2 > len(cells):
            return True
    return False


def parallel_lists(value: dict[str, Any]) -> list[str]:
    """Returns the keys of the object's lists that are the columns of one table."""
    lengths = {
        key: len(item)
        for key, item in value.items()
        if type(item) is list and len(item) >= _SHORTEST_COLUMN and is_flat(item)
    }
    longest = max(lengths.values(), default=0)
    keys = [key for key, length in lengths.items() if length == longest]
    return keys if 1 < len(keys) <= _WIDEST_ROW else []


def unwrap_json(value: Any) -> Any:
    """Returns what a string holds if that is JSON, and any other value as it is."""
    if type(value) is not str or not value[:_OPENING_LENGTH].lstrip().startswith(("{", "[", '"{', '"[')):
        return value
    try:
        values = read_json(value)
    except TooDeep:
        return value
    return unwrap_json(one_or_list(values)) if values else value


def _column_name(column: Any) -> Any:
    """Returns the name of a column that is given by its name, or by an object that describes it."""
    if type(column) is not dict:
        return column
    first_value = next(iter(column.values()), None)
    return column.get("name", first_value)


def _are_names(values: list[Any]) -> bool:
    return set(map(type, values)) == {str} and len(set(values)) == len(values)


def _is_number_under(name: str, cell: Any) -> bool:
    return type(cell) is Number or (type(cell) is str and cell[:1].isdigit() and not name[:1].isdigit())


def _are_alike(values: list[Any]) -> bool:
    """Returns whether the values are many plain lists, or objects that share their keys. A list counts as its first."""
    firsts = [value[0] if type(value) is list and value else value for value in values]
    objects = [first for first in firsts if type(first) is dict]
    if len(values) > _MOST_ALIKE_FIELDS and set(map(type, values)) == {list} and not objects:
        return True
    keys = list(chain.from_iterable(objects))
    share_their_keys = 0 < len(set(keys)) * 2 <= len(keys)
    return share_their_keys and len(objects) >= max(_FEWEST_FOR_PATTERN, _LEAST_SHARE_OF_OBJECTS * len(values))
