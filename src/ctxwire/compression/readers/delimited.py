"""Reads CSV and its kin as people save them: with any delimiter, a title, empty rows and a total."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import compress, count, islice, pairwise, repeat
from operator import not_
from typing import NamedTuple

from ctxwire.compression.readers.values import is_missing, is_total

_DELIMITERS = "\t;,|"
_SAMPLE_ROWS = 60
_NUMERIC = re.compile(r"[-+$€£¥]?\d[\d.,:/T Z+-]*%?").fullmatch
_ID = re.compile(r"[^\s\d]*+\d\S*").fullmatch
_RULE = re.compile(r"[-:=+ ]*").fullmatch
_CAPITALS = re.compile(r"(?=.*[A-Z]{3})(?=.*\S  )[A-Z\d %()/_.+-]{10,400}").fullmatch
_WIDE_NAME = re.compile(r"\S+(?: \S+)*")
_SUBTOTAL = re.compile(r"\s*(?:sub[ -]?total|小计)", re.IGNORECASE).match


# The collector stops tracking a tuple of strings, where it would walk a list again and again.
Row = tuple[str, ...]


class Sheet(NamedTuple):
    records: list[dict[str, str]]
    # The rows that are not records: titles, totals, footnotes, and any other table.
    notes: list[str]


def read_delimited(text: str, *, is_certain: bool) -> Sheet | None:
    """Unless it is certain to be a table, it must look very much like one."""
    sample = text[:65536].splitlines(keepends=True)[: 20 * _SAMPLE_ROWS]
    try:
        delimiter = max(_DELIMITERS, key=lambda delimiter: _regularity(sample, delimiter))
        if _regularity(sample, delimiter)[0] < (0.1 if is_certain else 0.8):
            return None
        # Tab-separated files are often written with no quoting, so a quote may be only a quote.
        is_quoted = delimiter in ";," or not any(line.count('"') % 2 for line in sample[:-1])
        # Markdown writes a bar within a cell as \|.
        has_escapes = delimiter == "|" and "\\|" in text and "\0" not in text
        # Logs and programs put a space after a comma, so without a heading that is no table.
        needs_header = not is_certain and delimiter == "," and ", " in "".join(sample[:3])
        reader = csv.reader(
            io.StringIO(text.replace("\\|", "\0") if has_escapes else text, newline=None),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
        )
        rows: list[Row] = list(map(tuple, reader))
        # Frees its copy of the text.
        del reader
    except csv.Error:
        return None
    if is_quoted and _has_swallowed_rows(rows, delimiter):
        return None
    if delimiter == "|":
        rows = [row for row in rows if not (row and _RULE("".join(row)))]
    if has_escapes:
        rows = [tuple(cell.replace("\0", "|") for cell in row) for row in rows]
    if f" {delimiter}" in text or " \n" in text:
        rows = [tuple(map(str.strip, row)) for row in rows]
    return records_of(rows, is_certain=is_certain, needs_header=needs_header)


def read_aligned(text: str) -> Sheet | None:
    """What commands such as ps and kubectl print: columns parted by spaces, under names in capitals."""
    heading, _, body = text.strip("\n").partition("\n")
    if not _CAPITALS(heading):
        return None
    lines = list(filter(str.strip, body.splitlines()))
    # Cells that start exactly under their names may hold spaces. Otherwise only the last cell can.
    starts = [found.start() for found in _WIDE_NAME.finditer(heading)]
    if all(
        line[start - 2 : start] == "  " and line[start : start + 1] != " " for line in lines for start in starts[1:]
    ):
        cuts = list(map(slice, [0, *starts[1:]], [*starts[1:], None]))
        names, *rows = ([line[cut].strip() for cut in cuts] for line in [heading, *lines])
    else:
        names = heading.split()
        rows = [line.strip().split(None, len(names) - 1) for line in lines]
        numeric = (sum(map(bool, map(_NUMERIC, column))) for column in zip(*rows, strict=False))
        # A word among numbers shows that a cell had a space after all, and has pushed the others along.
        if set(map(len, rows)) != {len(names)} or any(len(rows) / 2 < cells < len(rows) for cells in numeric):
            return None
    is_table = len(set(names)) == len(names) > 2 and len(rows) > 2
    return Sheet(list(map(dict, map(zip, repeat(names), rows))), []) if is_table else None


def records_of(rows: list[Row], *, is_certain: bool, needs_header: bool = False) -> Sheet | None:
    # Of several tables, the longest.
    top, bottom = max(pairwise([0, *_table_edges(rows), len(rows)]), key=lambda edges: edges[1] - edges[0])
    above, rows, below = (list(filter(any, part)) for part in (rows[:top], rows[top:bottom], rows[bottom:]))
    filled = [len(row) - row.count("") for row in rows[:_SAMPLE_ROWS]]
    if len(rows) < 3 or (usual := sorted(filled)[len(filled) // 2]) < 2:
        return None
    # A title fills a cell or two, even where a spreadsheet pads it to the full width.
    start = next(at for at, cells in enumerate(filled) if cells >= max(2, 0.7 * usual))
    end = len(rows)
    while end > start + 2 and end > len(rows) - 10 and _is_footer(rows[end - 1], usual, rows[start + 1 : start + 6]):
        end -= 1
    first, *body = rows[start:end]
    if subtotals := [row for row in body if ("" in row or _SUBTOTAL(row[0])) and _is_subtotal(row, usual)]:
        body = [row for row in body if not _is_subtotal(row, usual)]
    notes = [" ".join(filter(None, row)) for row in above + rows[:start] + subtotals + rows[end:] + below]

    if not _is_header(first, body):
        if needs_header or (not is_certain and (usual < 4 or not any(map(_NUMERIC, first)))):
            return None
        first, body = (), [first, *body]
    elif not is_certain and any(len(cell) > 60 or (usual < 3 and cell.count(" ") > 2) for cell in first):
        return None
    # Pages and joined files repeat the heading.
    if not (body := list(filter(first.__ne__, body))):
        return None
    width = max(len(first), *map(len, body))
    names: dict[str, None] = {}
    for number, cell in enumerate([*first, *[""] * (width - len(first))], 1):
        name = cell.strip() or f"column{number}"
        names[f"{name} (column{number})" if name in names else name] = None
    return Sheet(list(map(dict, map(zip, repeat(list(names)), body))), notes)


def _regularity(lines: list[str], delimiter: str) -> tuple[float, int]:
    """The share of rows that have the usual number of cells, and that number."""
    rows = islice(filter(any, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)), _SAMPLE_ROWS)
    widths = Counter(map(len, rows))
    width, regular = max(((width, n) for width, n in widths.items() if width > 1), key=lambda w: w[1], default=(0, 0))
    # Rounded, since a title row may by chance have as many commas as the decimals of a row of semicolons.
    return min(regular / (widths.total() or 1), 0.8), width


def _is_header(first: Row, body: list[Row]) -> bool:
    numbers = [cell for cell in first if _NUMERIC(cell)]
    if len(numbers) > 2 and numbers == sorted(set(numbers)) and len(set(map(len, numbers))) == 1:
        # Columns named for years or days, unless every row rises like that.
        return not _NUMERIC(first[0])
    if numbers or any(re.search(r"\d\d:\d\d", cell) for cell in first) or first in body[:1]:
        return False
    # A name seldom comes again among the values under it.
    sample = [row for row in body[:_SAMPLE_ROWS] if row != first]
    recurring = sum(bool(name) and any(row[at : at + 1] == (name,) for row in sample) for at, name in enumerate(first))
    return recurring * 2 < len(first)


def _is_footer(row: Row, usual: int, records: list[Row]) -> bool:
    label, *others = filter(None, row)
    if is_total(label.strip()):
        return True
    # A record may have only its id, which then looks like the others.
    is_key = len(row) > 1 and _ID(row[0]) and all(_ID(record[0]) for record in records)
    return not others and (usual > 2 or len(row) == 1) and not is_key


def _is_subtotal(row: Row, usual: int) -> bool:
    """Within a table, "Total" may be a category or a company, unless its row lacks what the others have."""
    label, *others = filter(None, row)
    is_named = _SUBTOTAL(row[0]) or ("" in row and len(others) + 1 < usual and is_total(label.rpartition(" ")[2]))
    return bool(is_named and others) and all(map(_NUMERIC, others))


def _table_edges(rows: list[Row]) -> Iterator[int]:
    """The empty rows after which another heading has words over the numbers of the table above."""
    for at in compress(count(), map(not_, map(any, rows))):
        if at < 3 or not (any(rows[at - 1]) and any(rows[at - 2])):
            continue
        numeric = [all(map(_NUMERIC, pair)) for pair in zip(rows[at - 2], rows[at - 1], strict=False)]
        heading, *after = [row for row in rows[at + 1 : at + 5] if len(row) - row.count("") > 1] or [()]
        is_heading = after and not any(map(_NUMERIC, heading)) and any(map(_NUMERIC, after[0]))
        if is_heading and heading not in rows[:10] and not all(map(is_missing, compress(heading, numeric))):
            yield at


def _has_swallowed_rows(rows: list[Row], delimiter: str) -> bool:
    """A quote that is never closed takes the rest of the file into one cell."""
    cell = rows[-1][-1] if rows and rows[-1] else ""
    return cell.count("\n") > 1 and cell.endswith("\n") and cell.count(delimiter) >= cell.count("\n") - 1
