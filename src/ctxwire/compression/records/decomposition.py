"""Takes a value of any shape apart into tables. It works a column at a time, which keeps the loops in C."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

from ctxwire.compression.readers.values import MAX_DEPTH, TEXT, Number, TooDeep, dump, is_total
from ctxwire.compression.records import shapes
from ctxwire.compression.records.tables import KEY, VALUE, Column, Table

_LITERALS = {True: Number("true"), False: Number("false")}
_LONGEST_PATH, _LONGEST_FIELD = 200, 300


class Shredded:
    def __init__(self, value: Any) -> None:
        # Each after the table that holds it.
        self.tables: list[Table] = []
        self._paths: list[str] = []
        self._values: list[Any] = []
        self._walk(value, "", 0)
        # What is in no table, by its path.
        self.loose = Table("", self._values, self._paths)
        if self._paths:
            rows = range(len(self._paths))
            texts = [value if isinstance(value, str) else dump(value) for value in self._values]
            self.loose.columns = [Column(self.loose, KEY, rows, self._paths), Column(self.loose, VALUE, rows, texts)]

    def _walk(self, value: Any, path: str, depth: int, siblings: dict[str, Any] | None = None) -> None:
        if depth > MAX_DEPTH:
            raise TooDeep
        value = shapes.embedded(value)
        if type(value) not in shapes.CONTAINERS or _is_small(value):
            self._paths.append(path)
            self._values.append(value)
        elif type(value) is list:
            self._walk_list(value, path, depth, siblings or {})
        elif keys := shapes.parallel_lists(value):
            rows = zip(*(value[key] for key in keys), strict=True)
            self._add(Table(path, list(map(dict, map(zip, repeat(keys), rows)))), depth)
            for key in sorted(value.keys() - keys):
                self._walk(value[key], _joined(path, key), depth + 1)
        elif shapes.is_keyed(value):
            # Among numbers by name, their own total would be counted twice.
            totals = [key for key in filter(is_total, value) if type(value[key]) is Number][:3]
            records = {key: item for key, item in value.items() if key not in totals} if totals else value
            self._add(Table(path, list(records.values()), list(records)), depth)
            for key in totals:
                self._walk(value[key], _joined(path, key), depth + 1)
        else:
            for key, item in value.items():
                self._walk(item, _joined(path, key), depth + 1, value)

    def _walk_list(self, items: list[Any], path: str, depth: int, siblings: dict[str, Any]) -> None:
        if len(items) == 1:
            self._walk(items[0], path, depth + 1)
        elif not (width := shapes.row_width(items)):
            self._add(Table(path, items), depth)
        elif (header := shapes.names_beside(siblings, width)) or not shapes.has_header(items):
            self._add(Table(path, items, header=header), depth)
        else:
            self._add(Table(path, items[1:], header=items[0]), depth)

    def _add(self, table: Table, depth: int) -> None:
        self.tables.append(table)
        rows = range(len(table.records))
        if table.keys:
            table.columns.append(Column(table, KEY, rows, table.keys))
        self._split(table, "", rows, table.records, depth + 1)

    def _split(self, table: Table, name: str, rows: Sequence[int], values: Sequence[Any], depth: int) -> None:
        """`values` are what the rows hold at one place."""
        if depth > MAX_DEPTH:
            raise TooDeep
        if values and shapes.embedded(values[0]) is not values[0]:
            values = list(map(shapes.embedded, values))
        kinds = set(map(type, values))
        if type(None) in kinds or (kinds.isdisjoint(shapes.CONTAINERS) and "" in values):
            present = [at for at, value in enumerate(values) if value is not None and value != ""]
            rows, values = [rows[at] for at in present], [values[at] for at in present]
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
            self._add(Table(_joined(table.path, name or "*"), records, keys, table, _owners(rows, objects)), depth)
            return
        columns: dict[str, tuple[Any, Any]] = defaultdict(lambda: ([], []))
        if len(set(map(tuple, objects))) == 1:
            # Not zip(*...), whose iterator for each record would set off full collections.
            cells = list(chain.from_iterable(map(dict.values, objects)))
            columns = {key: (rows, cells[at :: len(objects[0])]) for at, key in enumerate(objects[0])}
        else:
            for row, item in zip(rows, objects, strict=True):
                for key, value in item.items():
                    column = columns[key]
                    column[0].append(row)
                    column[1].append(value)
        for key, column in columns.items():
            self._split(table, name if key == TEXT else _joined(name, key), *column, depth + 1)

    def _split_lists(self, table: Table, name: str, rows: Sequence[int], lists: list[list[Any]], depth: int) -> None:
        width = shapes.row_width(lists)
        items = list(chain.from_iterable(lists))
        kinds = set(map(type, items))
        # A row of a table, or a few numbers whose places mean something, such as coordinates.
        if width and (
            (not name and not kinds <= shapes.CONTAINERS) or (width < 5 and Number in kinds <= {Number, str})
        ):
            for at in range(width):
                place = table.header[at] if table.header and not name else f"{name}[{at}]"
                self._split(table, place[-_LONGEST_PATH:], rows, items[at::width], depth + 1)
            return
        if kinds.isdisjoint(shapes.CONTAINERS):
            self._split(table, name, _owners(rows, lists), items, depth + 1)
        else:
            self._add(Table(_joined(table.path, name), items, None, table, _owners(rows, lists)), depth)
        if not width and len(items) > len(lists) / 2:
            lengths = list(map(Number, map(len, lists)))
            table.columns.append(Column(table, f"length of {name or VALUE}", rows, lengths, is_derived=True))


def _is_small(value: Any) -> bool:
    items = value.values() if type(value) is dict else value
    return len(items) <= 12 and shapes.is_flat(items) and bool(dump(value, _LONGEST_FIELD))


def _owners(rows: Sequence[int], containers: Sequence[Any]) -> list[int]:
    return list(chain.from_iterable(map(repeat, rows, map(len, containers))))


def _joined(path: str, key: str) -> str:
    joined = f"{path}.{key}" if path and key else path or key
    return joined if len(joined) <= _LONGEST_PATH else f"…{joined[-_LONGEST_PATH // 2 :]}"
