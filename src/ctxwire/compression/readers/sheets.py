"""Finds the records among rows of cells as people save them: with a title, empty rows, units and footnotes."""

import re
from collections.abc import Iterator
from itertools import compress, count, pairwise
from operator import not_
from typing import NamedTuple

from ctxwire.compression.doubts import Doubt
from ctxwire.compression.readers.values import as_records, has_digit, is_missing

# So many rows show what a table is like.
SAMPLE_ROWS = 60
# Anything smaller shows no pattern by which to know a table.
FEWEST_ROWS = 3
_FEWEST_COLUMNS = 2
# A title fills a cell or two, even where a spreadsheet pads it. The table starts where a row fills this share.
_FULL_ROW_SHARE = 0.7
# Footnotes are looked for among this many of the last rows, and compared with so many first records.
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

is_numeric = re.compile(r"[-+−(]?(?:[A-Z]{0,2}[$€£¥₹₩] ?)?-?\d[\d.,:/TZ+'’\s-]*(?:[%€)]|[KMG]i?B?)?").fullmatch
_ID = re.compile(r"[^\s\d]*+\d\S*").fullmatch
_NAMES_OF_A_ROW_OF_UNITS = ("unit", "units", "text", "str", "string", "varchar")
_CLOCK = re.compile(r"\d\d:\d\d").search
_ELLIPSIS = re.compile(r"(?:\.\.+|[…·⋮])*").fullmatch
_UNIT = re.compile(r"[(\[<].{1,20}[)\]>]|[^\s\d]{1,5}[23]?|\w+\d\d|in \S+").fullmatch

# The collector stops tracking a tuple of strings, where it would walk a list again and again.
Row = tuple[str, ...]


class Sheet(NamedTuple):
    """A sheet is one table's records, and the notes around them."""

    records: list[dict[str, str]]
    # The rows that are not records: titles, footnotes, and any other table.
    notes: list[str]
    doubt: Doubt = Doubt.NONE


def sheet_from_rows(
    rows: list[Row], *, is_certain: bool, needs_header: bool = False, has_header: bool = False
) -> Sheet | None:
    """Returns the longest table among the rows, or None if they hold none.

    Args:
        rows: The cells of each row, empty rows included.
        is_certain: Whether the rows are known to be a table, so that they need not look much like one.
        needs_header: Whether to refuse a table whose first row does not name its columns.
        has_header: Whether the first row is known to name them.
    """
    above, rows, below = _split_at_longest_table(rows)
    if len(rows) < FEWEST_ROWS:
        return None
    filled = [len(row) - row.count("") for row in rows[:SAMPLE_ROWS]]
    usual_cells = sorted(filled)[len(filled) // 2]
    if usual_cells < _FEWEST_COLUMNS:
        return None

    enough_cells = max(_FEWEST_COLUMNS, _FULL_ROW_SHARE * usual_cells)
    # The column of a data frame's index has no name.
    start = next(at for at, cells in enumerate(filled) if cells + (cells > 1 and not rows[at][0]) >= enough_cells)
    end = _footer_start(rows, start, usual_cells)
    first, *body = rows[start:end]
    # The first test is quick, and spares most rows the second.
    remarks = [row for row in body if (len(row) == 1 or row[0].startswith((".", "…", "·"))) and _is_remark(row)]
    if remarks:
        body = [row for row in body if not _is_remark(row)]
    notes = [" ".join(filter(None, row)) for row in above + rows[:start] + remarks + rows[end:] + below]

    if has_header or _is_header(first, body):
        if not is_certain and _reads_as_prose(first, usual_cells):
            return None
        header = first
        if body and _has_units(body[0], body[1 : 1 + _COMPARED_RECORDS]):
            header = tuple(map(_with_unit, header, body.pop(0) + ("",) * len(header)))
    else:
        looks_like_data = usual_cells >= _FEWEST_COLUMNS_WITHOUT_HEADER and any(map(is_numeric, first))
        if needs_header or not (is_certain or looks_like_data):
            return None
        header = ()
        body = [first, *body]
    # Pages and joined files repeat the heading.
    body = list(filter(first.__ne__, body)) if header else body
    if not body:
        return None
    width = max(len(header), *map(len, body))
    doubt = _doubt(body, len(header) or width, usual_cells)
    return Sheet(as_records(_column_names(header, width), body), notes, doubt)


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
    """Returns where the footnotes begin. The table keeps at least its first two rows."""
    records = rows[start + 1 : start + 1 + _COMPARED_RECORDS]
    earliest = max(start + 2, len(rows) - _MOST_FOOTER_ROWS)
    end = len(rows)
    while end > earliest and _is_footer(rows[end - 1], usual_cells, records):
        end -= 1
    return end


def _is_footer(row: Row, usual_cells: int, records: list[Row]) -> bool:
    _, *others = filter(None, row)
    # A record may have only its id, which then looks like the others.
    is_key = len(row) > 1 and _ID(row[0]) and all(_ID(record[0]) for record in records)
    if others:
        # A footnote may have a delimiter in it by chance.
        return not is_key and all(len(row) < len(record) and _ID(record[0]) for record in records)
    return (usual_cells > _FEWEST_COLUMNS or len(row) == 1) and not is_key


def _is_header(first: Row, body: list[Row]) -> bool:
    numbers = [cell for cell in first if is_numeric(cell)]
    rise_evenly = numbers == sorted(set(numbers)) and len(set(map(len, numbers))) == 1
    if len(numbers) >= _FEWEST_NUMBERED_COLUMNS and rise_evenly:
        # The columns are named for years or days, unless every row rises like that.
        return not is_numeric(first[0])
    if numbers or any(map(_CLOCK, first)) or first in body[:1]:
        return False
    sample = [row for row in body[:SAMPLE_ROWS] if row != first]
    if _looks_like_record(first, sample):
        return False
    # A name seldom comes again among the values under it.
    recurring = 0
    for at, name in enumerate(first):
        if name and any(at < len(row) and row[at] == name for row in sample):
            recurring += 1
    return recurring * 2 < len(first)


def _looks_like_record(first: Row, sample: list[Row]) -> bool:
    """Returns whether the row has digits, or an address, in just the columns in which the others do."""
    marks = [(bool(has_digit(cell)), "@" in cell) for cell in first]
    fitting = sum([(bool(has_digit(cell)), "@" in cell) for cell in row] == marks for row in sample)
    # Names may be numbered too, as "q1" and "q2" are, but they do not stand over plain numbers.
    has_plain_numbers = bool(sample) and any(map(is_numeric, sample[0]))
    return any(map(any, marks)) and fitting * 2 > len(sample) and not has_plain_numbers


def _has_units(row: Row, records: list[Row]) -> bool:
    """Returns whether the row under the heading gives the columns' units or types, and so is no record."""
    has_numbers = [all(map(is_numeric, column)) for column in zip(*records, strict=False)]
    over_numbers = [cell for cell in compress(row, has_numbers) if not is_missing(cell)]
    if not over_numbers or any(map(is_numeric, row)):
        return False
    others = [cell for cell in compress(row, map(not_, has_numbers)) if not is_missing(cell)]
    # A first record may have one word, such as "soon", where the others have a number. It also has a name.
    is_nameless = all(cell[0] in "([<" or cell.lower() in _NAMES_OF_A_ROW_OF_UNITS for cell in others)
    return is_nameless or (len(over_numbers) > 1 and all(map(_UNIT, over_numbers)))


def _with_unit(name: str, unit: str) -> str:
    return name if is_missing(unit) else f"{name} ({unit.strip('()[]<>')})"


def _is_remark(row: Row) -> bool:
    """Returns whether a row within the table is a comment, or stands for rows that are left out."""
    return (len(row) == 1 and not _ID(row[0])) or bool(_ELLIPSIS("".join(row)))


def _doubt(body: list[Row], width: int, usual_cells: int) -> Doubt:
    lengths = list(map(len, body))
    if min(lengths) < width:
        # A line break within a cell has made two rows of one.
        if any(first + second == width + 1 for first, second in pairwise(lengths)):
            return Doubt.ALL
        if lengths[-1] < width == min(lengths[:-1], default=0) and not _ID(body[-1][0]):
            return Doubt.COUNTS
    if max(lengths) > width and any(any(row[width:]) for row in body):
        # A delimiter within a cell has pushed the others along.
        return Doubt.SUMS | Doubt.EXTREMES
    # A row with only its first cell may be a record with nothing else known, or the title of the rows below it.
    bare = [row for row in body if row[-1] == "" and not any(row[1:])] if usual_cells > _FEWEST_COLUMNS else []
    return Doubt.NONE if all(_ID(row[0]) for row in bare) else Doubt.COUNTS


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
