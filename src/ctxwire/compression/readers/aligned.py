"""Reads what commands such as ps and kubectl print: columns parted by spaces, under names in capitals."""

import re

from ctxwire.compression.readers.sheets import FEWEST_ROWS, Sheet, is_numeric
from ctxwire.compression.readers.values import as_records

_CAPITALS = re.compile(r"(?=.*[A-Z]{3})(?=.*\S  )[A-Z\d %()/_.+-]{10,400}").fullmatch
_WIDE_NAME = re.compile(r"\S+(?: \S+)*")
# Fewer words in capitals are more likely a title than a heading.
_FEWEST_COLUMNS = 3


def read_aligned(text: str) -> Sheet | None:
    """Returns the text as a sheet, or None if it is not such a table."""
    heading, _, body = text.strip("\n").partition("\n")
    if not _CAPITALS(heading):
        return None
    lines = list(filter(str.strip, body.splitlines()))
    # Cells that start exactly under their names may hold spaces. Otherwise only the last cell can.
    starts = [name.start() for name in _WIDE_NAME.finditer(heading)][1:]
    if _cells_start_at(starts, lines):
        cuts = list(map(slice, [0, *starts], [*starts, None]))
        names = [heading[cut].strip() for cut in cuts]
        rows = [[line[cut].strip() for cut in cuts] for line in lines]
    else:
        names = heading.split()
        rows = [line.strip().split(None, len(names) - 1) for line in lines]
        if set(map(len, rows)) != {len(names)} or _has_shifted_cells(rows):
            return None
    if len(set(names)) < len(names) or len(names) < _FEWEST_COLUMNS or len(rows) < FEWEST_ROWS:
        return None
    return Sheet(as_records(names, rows), [])


def _cells_start_at(starts: list[int], lines: list[str]) -> bool:
    return all(line[at - 2 : at] == "  " and line[at : at + 1] != " " for line in lines for at in starts)


def _has_shifted_cells(rows: list[list[str]]) -> bool:
    """Returns whether a word among numbers shows that a cell had a space after all, and pushed the others along."""
    for column in zip(*rows, strict=False):
        numbers = sum(map(bool, map(is_numeric, column)))
        if len(rows) / 2 < numbers < len(rows):
            return True
    return False
