"""Finds the records among rows of cells as people save them: with a title, empty rows, totals and footnotes."""

import re
from collections.abc import Iterator
from itertools import compress, count, pairwise
from operator import not_
from typing import NamedTuple

from ctxwire.compression.readers.values import as_records, is_missing, is_total

# So many rows show what a table is like.
SAMPLE_ROWS = 60
# Anything smaller shows no pattern by which to know a table.
FEWEST_ROWS = 3
_FEWEST_COLUMNS = 2
# A title fills a cell or two, even where a spreadsheet pads it. The table starts where a row fills this share.
_FULL_ROW_SHARE = 0.7
# Totals and footnotes are looked for among this many of the last rows, and compared with so many first records.
_MOST_FOOTER_ROWS = 10
_COMPARED_RECORDS = 5
# With fewer columns and no heading, it may be any text that has commas.
_FEWEST_COLUMNS_WITHOUT_HEADER = 4
# A cell with more characters is a sentence and not a column's name. So is one with more spaces, in a narrow table.
_LONGEST_NAME = 60
_MOST_SPACES_IN_NAME = 2
# Fewer rising numbers in the first row may be chance, and not years or days that name columns.
_FEWEST_NUMBERED_COLUMNS = 3
# A second table's heading and first record come within this many rows of the empty row before it.
_ROWS_TO_NEXT_TABLE = 4
# A heading that is also among this many first rows begins a new page, and not a new table.
_TOP_ROWS = 10

is_numeric = re.compile(r"[-+$€£¥]?\d[\d.,:/T Z+-]*%?").fullmatch
_ID = re.compile(r"[^\s\d]*+\d\S*").fullmatch
_CLOCK = re.compile(r"\d\d:\d\d").search
_SUBTOTAL = re.compile(r"\s*(?:sub[ -]?total|小计)", re.IGNORECASE).match

# The collector stops tracking a tuple of strings, where it would walk a list again and again.
Row = tuple[str, ...]


class Sheet(NamedTuple):
    """A sheet is one table's records, and the notes around them."""

    records: list[dict[str, str]]
    # The rows that are not records: titles, totals, footnotes, and any other table.
    notes: list[str]


def sheet_from_rows(rows: list[Row], *, is_certain: bool, needs_header: bool = False) -> Sheet | None:
    """Returns the longest table among the rows, or None if they hold none.

    Args:
        rows: The cells of each row, empty rows included.
        is_certain: Whether the rows are known to be a table, so that they need not look much like one.
        needs_header: Whether to refuse a table whose first row does not name its columns.
    """
    above, rows, below = _split_at_longest_table(rows)
    if len(rows) < FEWEST_ROWS:
        return None
    filled = [len(row) - row.count("") for row in rows[:SAMPLE_ROWS]]
    usual_cells = sorted(filled)[len(filled) // 2]
    if usual_cells < _FEWEST_COLUMNS:
        return None

    enough_cells = max(_FEWEST_COLUMNS, _FULL_ROW_SHARE * usual_cells)
    start = next(at for at, cells in enumerate(filled) if cells >= enough_cells)
    end = _footer_start(rows, start, usual_cells)
    first, *body = rows[start:end]
    # The first two tests are quick, and spare most rows the third.
    subtotals = [row for row in body if ("" in row or _SUBTOTAL(row[0])) and _is_subtotal(row, usual_cells)]
    if subtotals:
        body = [row for row in body if not _is_subtotal(row, usual_cells)]
    notes = [" ".join(filter(None, row)) for row in above + rows[:start] + subtotals + rows[end:] + below]

    if _is_header(first, body):
        if not is_certain and _reads_as_prose(first, usual_cells):
            return None
        header = first
    else:
        looks_like_data = usual_cells >= _FEWEST_COLUMNS_WITHOUT_HEADER and any(map(is_numeric, first))
        if needs_header or not (is_certain or looks_like_data):
            return None
        header = ()
        body = [first, *body]
    # Pages and joined files repeat the heading.
    body = list(filter(header.__ne__, body))
    if not body:
        return None
    width = max(len(header), *map(len, body))
    return Sheet(as_records(_column_names(header, width), body), notes)


def _split_at_longest_table(rows: list[Row]) -> tuple[list[Row], list[Row], list[Row]]:
    """Returns the rows above the longest table, those in it and those below it, less the empty ones."""
    tables = pairwise([0, *_table_edges(rows), len(rows)])
    top, bottom = max(tables, key=lambda edges: edges[1] - edges[0])
    return list(filter(any, rows[:top])), list(filter(any, rows[top:bottom])), list(filter(any, rows[bottom:]))


def _table_edges(rows: list[Row]) -> Iterator[int]:
    """Yields the empty rows after which another heading has words over the numbers of the table above."""
    empty_rows = compress(count(), map(not_, map(any, rows)))
    for at in empty_rows:
        if at < FEWEST_ROWS or not (any(rows[at - 1]) and any(rows[at - 2])):
            continue
        following = [row for row in rows[at + 1 : at + 1 + _ROWS_TO_NEXT_TABLE] if len(row) - row.count("") > 1]
        if len(following) < 2:
            continue
        heading, record = following[:2]
        if any(map(is_numeric, heading)) or not any(map(is_numeric, record)) or heading in rows[:_TOP_ROWS]:
            continue
        had_numbers = [all(map(is_numeric, pair)) for pair in zip(rows[at - 2], rows[at - 1], strict=False)]
        if not all(map(is_missing, compress(heading, had_numbers))):
            yield at


def _footer_start(rows: list[Row], start: int, usual_cells: int) -> int:
    """Returns where the totals and footnotes begin. The table keeps at least its first two rows."""
    records = rows[start + 1 : start + 1 + _COMPARED_RECORDS]
    earliest = max(start + 2, len(rows) - _MOST_FOOTER_ROWS)
    end = len(rows)
    while end > earliest and _is_footer(rows[end - 1], usual_cells, records):
        end -= 1
    return end


def _is_footer(row: Row, usual_cells: int, records: list[Row]) -> bool:
    label, *others = filter(None, row)
    if is_total(label.strip()):
        return True
    # A record may have only its id, which then looks like the others.
    is_key = len(row) > 1 and _ID(row[0]) and all(_ID(record[0]) for record in records)
    return not others and (usual_cells > _FEWEST_COLUMNS or len(row) == 1) and not is_key


def _is_subtotal(row: Row, usual_cells: int) -> bool:
    label, *others = filter(None, row)
    # Within a table, "Total" may be a category or a company, unless its row lacks what the others have.
    is_sparse = "" in row and len(others) + 1 < usual_cells
    is_named = _SUBTOTAL(row[0]) or (is_sparse and is_total(label.rpartition(" ")[2]))
    return bool(is_named and others) and all(map(is_numeric, others))


def _is_header(first: Row, body: list[Row]) -> bool:
    numbers = [cell for cell in first if is_numeric(cell)]
    rise_evenly = numbers == sorted(set(numbers)) and len(set(map(len, numbers))) == 1
    if len(numbers) >= _FEWEST_NUMBERED_COLUMNS and rise_evenly:
        # The columns are named for years or days, unless every row rises like that.
        return not is_numeric(first[0])
    if numbers or any(map(_CLOCK, first)) or first in body[:1]:
        return False
    # A name seldom comes again among the values under it.
    sample = [row for row in body[:SAMPLE_ROWS] if row != first]
    recurring = 0
    for at, name in enumerate(first):
        if name and any(at < len(row) and row[at] == name for row in sample):
            recurring += 1
    return recurring * 2 < len(first)


def _reads_as_prose(header: Row, usual_cells: int) -> bool:
    is_narrow = usual_cells == _FEWEST_COLUMNS
    return any(len(cell) > _LONGEST_NAME or (is_narrow and cell.count(" ") > _MOST_SPACES_IN_NAME) for cell in header)


def _column_names(header: Row, width: int) -> list[str]:
    """Returns the header's names, with the column's number for any that is missing or repeated."""
    names: dict[str, None] = {}
    padding = ("",) * (width - len(header))
    for number, cell in enumerate(header + padding, 1):
        name = cell.strip() or f"column{number}"
        if name in names:
            name = f"{name} (column{number})"
        names[name] = None
    return list(names)
