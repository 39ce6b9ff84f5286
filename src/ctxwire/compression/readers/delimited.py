"""Reads CSV and its kin, whatever their delimiter and quoting."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from ctxwire.compression.readers.sheets import FEWEST_ROWS, SAMPLE_ROWS, Row, Sheet, sheet_from_rows
from ctxwire.compression.readers.values import has_digit

_DELIMITERS = "\t;,|"
# This is a line under the heading, or between rows.
_RULE = re.compile(r"[-:=+ ]*").fullmatch

# The delimiter is chosen on a sample. It has more lines than rows, since a quoted cell may hold many lines.
_SAMPLE_CHARACTERS = 65536
_SAMPLE_LINES = 20 * SAMPLE_ROWS
# A text is a table if this share of its rows have the same number of cells. Its content type lowers the bar.
_REGULAR_SHARE = 0.8
_REGULAR_SHARE_IF_CERTAIN = 0.1


class _Regularity(NamedTuple):
    """A delimiter gives this `share` of the rows the same `width`. The greater of two is the better delimiter."""

    share: float
    # Whether the first such row has no digits, as a heading has none. The groups of a number are no cells.
    has_heading: bool
    width: int


def read_delimited(text: str, *, is_certain: bool) -> Sheet | None:
    """Returns the text as a sheet. Unless it is certain to be a table, it must look very much like one."""
    sample = text[:_SAMPLE_CHARACTERS].splitlines(keepends=True)[:_SAMPLE_LINES]
    least_share = _REGULAR_SHARE_IF_CERTAIN if is_certain else _REGULAR_SHARE
    try:
        delimiter = max(_DELIMITERS, key=lambda delimiter: _regularity(sample, delimiter))
        if _regularity(sample, delimiter).share < least_share:
            return None
        # Tab-separated files are often written with no quoting, so a quote may be only a quote.
        is_quoted = delimiter in ";," or not any(line.count('"') % 2 for line in sample[:-1])
        rows = _split_rows(text, delimiter, is_quoted=is_quoted)
    except csv.Error:
        return None
    if is_quoted and _has_swallowed_rows(rows, delimiter):
        return None
    if delimiter == "|":
        rows = [row for row in rows if not (row and _RULE("".join(row)))]
    if f" {delimiter}" in text or " \n" in text:
        rows = [tuple(map(str.strip, row)) for row in rows]
    # Logs and programs put a space after a comma, so without a heading that is no table.
    needs_header = not is_certain and delimiter == "," and ", " in "".join(sample[:FEWEST_ROWS])
    return sheet_from_rows(rows, is_certain=is_certain, needs_header=needs_header)


def _split_rows(text: str, delimiter: str, *, is_quoted: bool) -> list[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=None),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
    )
    return list(map(tuple, reader))


def _regularity(lines: list[str], delimiter: str) -> _Regularity:
    rows = list(islice(filter(any, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)), SAMPLE_ROWS))
    widths = Counter(map(len, rows))
    usual_width = max((width for width in widths if width > 1), key=widths.__getitem__, default=0)
    share = widths[usual_width] / (widths.total() or 1)
    first = next((row for row in rows if len(row) == usual_width), [])
    # The share is capped, since a title row may by chance have as many commas as the decimals of a row of semicolons.
    return _Regularity(min(share, _REGULAR_SHARE), not any(map(has_digit, first)), usual_width)


def _has_swallowed_rows(rows: list[Row], delimiter: str) -> bool:
    """Returns whether a quote that is never closed has taken the rest of the file into one cell."""
    cell = rows[-1][-1] if rows and rows[-1] else ""
    return cell.count("\n") > 1 and cell.endswith("\n") and cell.count(delimiter) >= cell.count("\n") - 1
