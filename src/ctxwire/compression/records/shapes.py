"""Recognises the ways in which payloads arrange their records."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

from ctxwire.compression.readers.values import Number, TooDeep, one_or_list, read_json

CONTAINERS = frozenset([dict, list])
_WIDEST_ROW = 200
_SAMPLE = 50
_NAMES_COLUMNS = re.compile(r"cols|column|field|head|name|label|key|schema|meta|列|表头|字段", re.IGNORECASE).search


def is_flat(values: Any) -> bool:
    return CONTAINERS.isdisjoint(map(type, values))


def is_keyed(value: dict[str, Any]) -> bool:
    """Whether its keys are data, such as ids, and not the names of fields."""
    return _are_alike(list(islice(value.values(), _SAMPLE))) or (len(value) > 24 and is_flat(value.values()))


def are_keyed(values: Sequence[dict[str, Any]], *, are_records: bool) -> bool:
    """The same, of the objects that stand at one place in many records."""
    keys = Counter(chain.from_iterable(values))
    if len(keys) < 3:
        return False
    have_no_common_key = max(keys.values()) * 2 <= len(values)
    if len(keys) > (500 if are_records else 150) or (have_no_common_key and len(keys) > 24 and not are_records):
        return True
    inner = list(islice(chain.from_iterable(map(dict.values, values)), _SAMPLE))
    first_of_each = [item for value in values[:3] for item in islice(value.values(), _SAMPLE)]
    return (have_no_common_key or len(keys) > 12) and _are_alike(inner) and _are_alike(first_of_each)


def row_width(values: Sequence[Any]) -> int:
    """Of lists that are all as long as each other, like the rows of a table. Otherwise 0."""
    widths = set(map(len, values)) if set(map(type, values)) == {list} else set()
    return width if len(widths) == 1 and 1 < (width := widths.pop()) <= _WIDEST_ROW else 0


def names_beside(siblings: dict[str, Any], width: int) -> list[str]:
    """The names of the columns, where an object holds them next to its rows."""
    for key, value in siblings.items():
        # Any list of words may by chance be as long as the rows are wide.
        if type(value) is list and len(value) == width and (width > 4 or _NAMES_COLUMNS(key)):
            names = [
                item.get("name", next(iter(item.values()), None)) if type(item) is dict else item for item in value
            ]
            if are_names(names):
                return list(map(str, names))
    return []


def are_names(values: list[Any]) -> bool:
    return set(map(type, values)) == {str} and len(set(values)) == len(values)


def has_header(rows: list[list[Any]]) -> bool:
    return are_names(rows[0]) and any(
        2 * sum(_is_number_under(name, cell) for cell in cells) > len(cells)
        for name, *cells in zip(*rows[:6], strict=True)
    )


def _is_number_under(name: str, cell: Any) -> bool:
    return type(cell) is Number or (type(cell) is str and cell[:1].isdigit() and not name[:1].isdigit())


def parallel_lists(value: dict[str, Any]) -> list[str]:
    """The keys of lists that are the columns of one table."""
    lengths = {key: len(item) for key, item in value.items() if type(item) is list and len(item) > 9 and is_flat(item)}
    longest = max(lengths.values(), default=0)
    keys = [key for key, length in lengths.items() if length == longest]
    return keys if 1 < len(keys) <= _WIDEST_ROW else []


def embedded(value: Any) -> Any:
    """What a string holds, if that is JSON. Any other value as it is."""
    if type(value) is not str or not value[:20].lstrip().startswith(("{", "[", '"{', '"[')):
        return value
    try:
        values = read_json(value)
    except TooDeep:
        return value
    return embedded(one_or_list(values)) if values else value


def _are_alike(values: list[Any]) -> bool:
    firsts = [value[0] if type(value) is list and value else value for value in values]
    objects = [first for first in firsts if type(first) is dict]
    if len(values) > 12 and set(map(type, values)) == {list} and not objects:
        return True
    keys = list(chain.from_iterable(objects))
    return len(objects) >= max(3, 0.8 * len(values)) and 0 < len(set(keys)) * 2 <= len(keys)
