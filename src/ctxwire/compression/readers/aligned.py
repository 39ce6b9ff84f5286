"""Reads the tables that commands print: columns parted by spaces, or drawn with bars and rules."""

import re
import unicodedata
from collections import Counter
from functools import reduce
from itertools import takewhile
from operator import or_

from ctxwire.compression.doubts import Doubt
from ctxwire.compression.readers.sheets import FEWEST_ROWS, Row, Sheet, is_numeric, sheet_from_rows
from ctxwire.compression.readers.values import as_records, has_digit

_DRAWING = "─━═┄┌┐└┘├┤┬┴┼╭╮╰╯┏┓┗┛┡┩┳╇╞╡╪╒╕╘╛╤╧╔╗╚╝╠╣╦╩╬╟╢╫"
_RULE = re.compile(rf"(?=.*[-=─━═]{{2}})[-=+:| │{_DRAWING}]+").fullmatch
_BAR = re.compile("[|│┃║┆]")
_WIDE_GAP = re.compile(r" {2,}")
_CAPITALS = re.compile(r"(?=.*[A-Z]{3})[A-Z\d %#()/_.+:-]+").fullmatch
_NAMES = re.compile(r"(?: *[^\s\d][^\s=,;]{0,40}(?!\S)| +\d[Kk]-blocks)+ *").fullmatch
_STATED_COUNT = re.compile(r"\(?(\d+) rows?\b(?! x)").match
_FILLED = bytes(character != ord(" ") for character in range(256))
_COLUMN = re.compile(rb"\x01+")
# This is no character, so no text has it.
_SECOND_CELL = "\uffff"

# These commands print no heading.
_KNOWN_FORMS = {
    ("mode", "links", "owner", "group", "size", "modified", "name"): re.compile(
        r"([-a-zA-Z]{10}[.+@]?) +(\d+) (\S+) +(\S+) +(\S+) (\w+ +\d+ +[\d:]+|[\d-]{10} [\d:.]+(?: [-+]\d{4})?) (.+)"
    ).fullmatch,
    ("size", "path"): re.compile(r"(\d+(?:[.,]\d)?[BKMGT]?)\t([^\t]+)").fullmatch,
    ("number", "name"): re.compile(r" {0,9}(\d+) (\S+)").fullmatch,
}

# So many lines that are no rows may stand below the table.
_MOST_NOTES = 4
# `top` prints a summary of itself first.
_MOST_LINES_ABOVE = 8
# A longer line is no heading, and only so many characters of the text are searched for one.
_LONGEST_HEADING = 1000
# Without a rule under them, fewer names are more likely a title than a heading.
_FEWEST_COLUMNS = 3


def read_aligned(text: str) -> Sheet | None:
    """Returns the text as a sheet, or None if it is not such a table."""
    top = text[: _MOST_LINES_ABOVE * _LONGEST_HEADING].strip("\n").split("\n")[: 2 * _MOST_LINES_ABOVE]
    for names, form in _KNOWN_FORMS.items():
        if len(top) > FEWEST_ROWS and all(map(form, top[1:_MOST_NOTES])):
            return _read_known(text, names)
    for at, line in enumerate(top[:_MOST_LINES_ABOVE]):
        if len(line) > _LONGEST_HEADING or _RULE(line):
            continue
        is_ruled = any(map(_RULE, top[at + 1 : at + 3]))
        if is_ruled and _BAR.search(line):
            return _read_drawn(_lines(text), at)
        is_heading = ("  " in line.strip() or is_ruled or _CAPITALS(line)) and _NAMES(line) and "\t" not in line
        # Most texts fail on their first lines, and are spared the rest.
        sheet = is_heading and _read_spaced(list(map(str.rstrip, top)), at) and _read_spaced(_lines(text), at)
        if sheet:
            return sheet
    return None


def _lines(text: str) -> list[str]:
    return list(map(str.rstrip, text.strip("\n").split("\n")))


def _read_known(text: str, names: tuple[str, ...]) -> Sheet | None:
    lines = list(filter(None, _lines(text)))
    rows = list(map(_KNOWN_FORMS[names], lines))
    notes = [line for line, row in zip(lines, rows, strict=True) if not row]
    # A heading of its own, or rows of another form, would show that it is some other table.
    if len(notes) > _MOST_NOTES or any("\t" in note or has_digit(note[0]) for note in notes):
        return None
    return Sheet(as_records(names, [row.groups() for row in rows if row]), notes)


def _read_drawn(lines: list[str], start: int) -> Sheet | None:
    """Reads a table as psql, MySQL, SQLite or Markdown has it."""
    heading = lines[start]
    bars = [bar.start() for bar in _BAR.finditer(heading)]
    is_framed = bool(_BAR.match(heading.lstrip()))
    rows: list[Row] = []
    for line in lines:
        if not line or _RULE(line):
            continue
        cells = _drawn_cells(line, bars)
        if is_framed and len(cells) > 2:
            cells = cells[1:] if cells[-1].strip() else cells[1:-1]
        rows.append(tuple(map(str.strip, cells)))
    sheet = sheet_from_rows(rows, is_certain=True, has_header=True)
    if not sheet:
        return None
    stated = [int(count[1]) for count in map(_STATED_COUNT, sheet.notes) if count]
    first_name = next(iter(sheet.records[0]))
    # A cell that is too wide for its column goes on in a row of its own.
    may_be_wrapped = stated != [len(sheet.records)] and not all(record.get(first_name) for record in sheet.records)
    return sheet._replace(doubt=sheet.doubt | Doubt.COUNTS) if may_be_wrapped else sheet


def _drawn_cells(line: str, bars: list[int]) -> list[str]:
    """Splits a line at its bars. A bar within a cell is escaped, or is not under one of the heading's."""
    cells = _BAR.split(line)
    if len(cells) <= len(bars) + 1:
        return cells
    if "\\|" in line:
        return [cell.replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)]
    if all(_BAR.match(line, bar) for bar in bars):
        return [line[after + 1 : before] for after, before in zip([-1, *bars], [*bars, None], strict=True)]
    return cells


def _read_spaced(lines: list[str], start: int) -> Sheet | None:
    """Reads a table as kubectl, docker, ps or pip has it."""
    heading = lines[start]
    is_ruled = bool(_RULE("".join(lines[start + 1 : start + 2])))
    body = list(takewhile(bool, lines[start + 1 + is_ruled :]))
    below = list(filter(None, lines[start + 1 + is_ruled + len(body) :]))
    while body and len(below) < _MOST_NOTES and _is_remark(body[-1], body[0]):
        below.insert(0, body.pop())
    if len(body) < FEWEST_ROWS or len(below) > _MOST_NOTES:
        return None
    table = [heading, *body]
    rows = _split_at_wide_gaps(table) or _split_as_shown(table) or _split_at_spaces(table)
    if not rows:
        return None
    has_numbers = any(all(map(is_numeric, column[1:])) for column in zip(*rows, strict=True))
    is_wide = len(rows[0]) >= _FEWEST_COLUMNS
    is_heading = (is_wide or "  " in heading.strip()) if _CAPITALS(heading) else (is_wide and has_numbers)
    if not is_ruled and not is_heading:
        return None
    sheet = sheet_from_rows(rows, is_certain=True, has_header=True)
    above = [line for line in lines[:start] if line and not _RULE(line)]
    return sheet and sheet._replace(notes=above + sheet.notes + [line for line in below if not _RULE(line)])


def _is_remark(line: str, row: str) -> bool:
    return bool(_RULE(line)) or (
        "  " in row.strip() and "  " not in line.strip() and len(line.split()) != len(row.split())
    )


def _split_at_wide_gaps(lines: list[str]) -> list[Row]:
    width = len(_WIDE_GAP.split(lines[0].strip()))
    rows = list(takewhile(lambda row: len(row) == width, (tuple(_WIDE_GAP.split(line.strip())) for line in lines)))
    # Two names that one space parts, over two numbers that one space parts, are two columns.
    has_joined_cells = any(" " in name for name in rows[0]) and len(set(map(len, map(str.split, lines)))) == 1
    return rows if len(rows) == len(lines) and width > 1 and not has_joined_cells else []


def _split_as_shown(lines: list[str]) -> list[Row]:
    """Some commands pad by characters, and others by a terminal's cells, of which a Chinese letter takes two."""
    by_characters = _split_at_gutters(lines)
    wide = [letter for letter in set("".join(lines)) if unicodedata.east_asian_width(letter) in "WF"]
    if not wide:
        return by_characters
    doubled = {ord(letter): letter + _SECOND_CELL for letter in wide}
    by_cells = _split_at_gutters([line.translate(doubled) for line in lines])
    if not by_cells or (by_characters and len(by_characters[0]) >= len(by_cells[0])):
        return by_characters
    return [tuple(cell.replace(_SECOND_CELL, "") for cell in row) for row in by_cells]


def _split_at_gutters(lines: list[str]) -> list[Row]:
    """Splits where every line has a space, which allows for empty cells and for cells with spaces."""
    masks = (int.from_bytes(line.encode("ascii", "replace").translate(_FILLED), "little") for line in lines)
    filled = reduce(or_, masks).to_bytes(max(map(len, lines)), "little")
    heading, *body = lines
    starts = [0]
    for column in list(_COLUMN.finditer(filled, 0, len(heading)))[1:]:
        start, end = column.span()
        is_named = bool(heading[start:end].strip())
        # The second word of a name, as in "Mounted on", has nothing of its own under it.
        if is_named and (heading[start - 2] == " " or any(line[start:end].strip() for line in body)):
            starts.append(start)
    cuts = list(map(slice, starts, [*starts[1:], None]))
    rows = [tuple(line[cut].strip() for cut in cuts) for line in lines]
    has_merged_columns = any("  " in name for name in rows[0])
    return rows if len(starts) > 1 and not has_merged_columns else []


def _split_at_spaces(lines: list[str]) -> list[Row]:
    """Splits at any space, so that only the last cell can have some."""
    width = len(lines[0].split())
    rows = [tuple(line.split(None, width - 1)) for line in lines]
    if set(map(len, rows)) != {width} or not _CAPITALS(lines[0]):
        return []
    # A word among numbers shows that a cell had a space after all, and pushed the others along.
    for column in zip(*rows[1:], strict=True):
        numbers = Counter(map(bool, map(is_numeric, column)))
        if 0 < numbers[False] < numbers[True]:
            return []
    return rows
