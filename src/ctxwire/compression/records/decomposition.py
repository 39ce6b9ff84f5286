"""Takes a value of any shape apart into tables. It works a column at a time, which keeps the loops in C."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress, repeat
from typing import Any

from ctxwire.compression.doubts import Doubt
from ctxwire.compression.readers.values import MAX_DEPTH, TEXT, Number, TooDeep, as_records, dump
from ctxwire.compression.records import shapes
from ctxwire.compression.records.tables import KEY, VALUE, Column, Table
from ctxwire.compression.records.totals import Totals, find_totals

# The name of a row that sums up others, and so is kept apart from them.
_SUMMARY = "summary row"
_LITERALS = {True: Number("true"), False: Number("false")}
# A longer path loses its start, so that deep nesting cannot make every name huge.
_LONGEST_PATH = 200
# An object or a list of plain values is shown as one field, if it is within these numbers of items and characters.
_MOST_ITEMS_IN_FIELD = 12
_LONGEST_FIELD = 300
# A table may have a footer, a total and levels of subtotals, which show one after another.
_MOST_KINDS_OF_TOTAL = 4
# In a list of numbers up to this length each place means something, as in coordinates.
_LONGEST_TUPLE = 4


class Decomposition:
    """This takes a value apart as it is made, and raises `TooDeep` if the value is nested too deeply.

    Attributes:
        tables: The tables of records, each after the table that holds it.
        loose: What is in none of those, as a table with one field in each row: its path and its value.
    """

    def __init__(self, value: Any) -> None:
        self.tables: list[Table] = []
        self._paths: list[str] = []
        self._values: list[Any] = []
        self._walk(value, "", 0)
        self.loose = Table("", self._values, self._paths)
        if self._paths:
            rows = range(len(self._paths))
            texts = [value if isinstance(value, str) else dump(value) for value in self._values]
            self.loose.columns = [Column(self.loose, KEY, rows, self._paths), Column(self.loose, VALUE, rows, texts)]

    def _walk(self, value: Any, path: str, depth: int, siblings: dict[str, Any] | None = None) -> None:
        """Looks for tables in a value that is in none yet."""
        if depth > MAX_DEPTH:
            raise TooDeep
        value = shapes.unwrap_json(value)
        if type(value) not in shapes.CONTAINERS or _is_small(value):
            self._paths.append(path)
            self._values.append(value)
        elif type(value) is list:
            self._walk_list(value, path, depth, siblings or {})
        else:
            self._walk_object(value, path, depth)

    def _walk_object(self, value: dict[str, Any], path: str, depth: int) -> None:
        keys = shapes.parallel_lists(value)
        if keys:
            rows = zip(*(value[key] for key in keys), strict=True)
            self._add(Table(path, as_records(keys, rows)), depth)
            for key in sorted(value.keys() - keys):
                self._walk(value[key], _joined(path, key), depth + 1)
        elif shapes.is_keyed(value):
            self._add(Table(path, list(value.values()), list(value)), depth)
        else:
            for key, item in value.items():
                self._walk(item, _joined(path, key), depth + 1, value)

    def _walk_list(self, items: list[Any], path: str, depth: int, siblings: dict[str, Any]) -> None:
        if len(items) == 1:
            self._walk(items[0], path, depth + 1)
            return
        width = shapes.row_width(items)
        header = shapes.names_beside(siblings, width) if width else []
        if width and not header and shapes.has_header(items):
            self._add(Table(path, items[1:], header=items[0]), depth)
        else:
            self._add(Table(path, items, header=header), depth)

    def _add(self, table: Table, depth: int) -> None:
        """Adds the table and those inside it. If some of its rows turn out to be totals, it is made again without."""
        known_tables = len(self.tables)
        for rounds_left in reversed(range(_MOST_KINDS_OF_TOTAL + 1)):
            del self.tables[known_tables:]
            self.tables.append(table)
            rows = range(len(table.records))
            if table.keys:
                table.columns.append(Column(table, KEY, rows, table.keys))
            self._split(table, "", rows, table.records, depth + 1)
            totals = find_totals(table)
            table.doubt = Doubt.ALL if totals.rows else totals.doubt
            if not totals.rows or not rounds_left:
                return
            table = self._without_totals(table, totals)

    def _without_totals(self, table: Table, totals: Totals) -> Table:
        """Returns a table of the other rows, with no columns yet. Each total becomes a loose field."""
        for row in sorted(totals.rows, reverse=True):
            value = table.records[row]
            self._paths.append(_joined(table.path, table.keys[row] if table.keys else _SUMMARY))
            self._values.append(dict(zip(table.header, value, strict=True)) if table.header else value)
        is_record = [row not in totals.rows for row in range(len(table.records))]
        return replace(
            table,
            records=list(compress(table.records, is_record)),
            keys=table.keys and list(compress(table.keys, is_record)),
            parent_rows=list(compress(table.parent_rows, is_record)),
            columns=[],
            mark_of_totals=totals.mark or table.mark_of_totals,
        )

    def _split(self, table: Table, name: str, rows: Sequence[int], values: Sequence[Any], depth: int) -> None:
        """Makes columns, or inner tables, of the values that the rows hold at one place."""
        if depth > MAX_DEPTH:
            raise TooDeep
        if values and shapes.unwrap_json(values[0]) is not values[0]:
            values = list(map(shapes.unwrap_json, values))
        kinds = set(map(type, values))
        if type(None) in kinds or (kinds.isdisjoint(shapes.CONTAINERS) and "" in values):
            present = [at for at, value in enumerate(values) if value is not None and value != ""]
            rows = [rows[at] for at in present]
            values = [values[at] for at in present]
        if not values:
            return
        # XML cannot tell a list of one from a single value, nor text from an element that has only text.
        if list in kinds:
            self._split_lists(table, name, rows, [item if type(item) is list else [item] for item in values], depth)
        elif dict in kinds:
            objects = [item if type(item) is dict else {TEXT: item} for item in values]
            self._split_objects(table, name, rows, objects, depth)
        else:
            if bool in kinds:
                values = [_LITERALS.get(value, value) for value in values]
            table.columns.append(Column(table, name or VALUE, rows, values))

    def _split_objects(
        self, table: Table, name: str, rows: Sequence[int], objects: list[dict[str, Any]], depth: int
    ) -> None:
        if shapes.are_keyed(objects, are_records=not name):
            records = list(chain.from_iterable(map(dict.values, objects)))
            keys = list(chain.from_iterable(objects))
            path = _joined(table.path, name or "*")
            self._add(Table(path, records, keys, parent=table, parent_rows=_owners(rows, objects)), depth)
            return
        for key, (key_rows, values) in _transpose(rows, objects).items():
            self._split(table, name if key == TEXT else _joined(name, key), key_rows, values, depth + 1)

    def _split_lists(self, table: Table, name: str, rows: Sequence[int], lists: list[list[Any]], depth: int) -> None:
        width = shapes.row_width(lists)
        items = list(chain.from_iterable(lists))
        kinds = set(map(type, items))
        are_rows = not name and not kinds <= shapes.CONTAINERS
        are_tuples = width <= _LONGEST_TUPLE and Number in kinds and kinds <= {Number, str}
        if width and (are_rows or are_tuples):
            for at in range(width):
                place = table.header[at] if table.header and not name else f"{name}[{at}]"
                self._split(table, place[-_LONGEST_PATH:], rows, items[at::width], depth + 1)
            return
        owners = _owners(rows, lists)
        if kinds.isdisjoint(shapes.CONTAINERS):
            self._split(table, name, owners, items, depth + 1)
        else:
            self._add(Table(_joined(table.path, name), items, parent=table, parent_rows=owners), depth)
        # Lengths are worth a column if they differ, and the lists are not mostly empty.
        if not width and len(items) > len(lists) / 2:
            lengths = list(map(Number, map(len, lists)))
            table.columns.append(Column(table, f"length of {name or VALUE}", rows, lengths, is_derived=True))


def _transpose(rows: Sequence[int], objects: list[dict[str, Any]]) -> Mapping[str, tuple[Sequence[int], list[Any]]]:
    """Returns, for each key, the rows that have it and their values."""
    have_same_keys = len(set(map(tuple, objects))) == 1
    if have_same_keys:
        # This avoids zip(*...), whose iterator for each record would set off full collections.
        cells = list(chain.from_iterable(map(dict.values, objects)))
        keys = objects[0]
        return {key: (rows, cells[at :: len(keys)]) for at, key in enumerate(keys)}
    columns: dict[str, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    for row, item in zip(rows, objects, strict=True):
        for key, value in item.items():
            key_rows, values = columns[key]
            key_rows.append(row)
            values.append(value)
    return columns


def _is_small(value: Any) -> bool:
    items = value.values() if type(value) is dict else value
    return len(items) <= _MOST_ITEMS_IN_FIELD and shapes.is_flat(items) and bool(dump(value, _LONGEST_FIELD))


def _owners(rows: Sequence[int], containers: Sequence[Any]) -> list[int]:
    """Returns each row as many times as its container has items."""
    return list(chain.from_iterable(map(repeat, rows, map(len, containers))))


def _joined(path: str, key: str) -> str:
    joined = f"{path}.{key}" if path and key else path or key
    return joined if len(joined) <= _LONGEST_PATH else f"…{joined[-_LONGEST_PATH // 2 :]}"
