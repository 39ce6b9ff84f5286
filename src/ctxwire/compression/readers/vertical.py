"""Reads records that a database prints with one field on each line: psql's \\x, MySQL's \\G and SQLite's -line."""

import re

from ctxwire.compression.readers.sheets import FEWEST_ROWS, Sheet

_BETWEEN_RECORDS = re.compile(r"\n(?:-\[ RECORD \d+ \][-+]*|\*{3,} \d+\. row \*{3,}|)\n")
_FIELD = re.compile(r" *(\w[\w .()*-]{0,62}?)(?: +\| ?| = ?|: ?)(.*)").fullmatch
# Only so many characters are looked at before the text is taken for something else.
_SAMPLE = 8000


def read_vertical(text: str) -> Sheet | None:
    """Returns the text as a sheet, if it is blocks of lines that all have the same names in the same order."""
    sample = list(map(_record, _blocks(text[:_SAMPLE])[:2]))
    if len(sample) < 2 or len(sample[0]) < 2 or list(sample[0]) != list(sample[1]):
        return None
    blocks = _blocks(text)
    # The client may end with a count of the rows.
    last, _, remark = blocks[-1].rpartition("\n")
    notes = [] if _FIELD(remark) else [remark]
    if notes:
        blocks[-1:] = [last] if last else []
    records = list(map(_record, blocks))
    have_same_names = len(set(map(tuple, records))) == 1
    return Sheet(records, notes) if have_same_names and len(records) >= FEWEST_ROWS else None


def _blocks(text: str) -> list[str]:
    return list(filter(None, _BETWEEN_RECORDS.split("\n" + text.strip("\n"))))


def _record(block: str) -> dict[str, str]:
    """Returns the block's fields, or none if any of its lines is no field or repeats a name."""
    lines = block.strip("\n").split("\n")
    record = {field[1]: field[2].strip() for field in map(_FIELD, lines) if field}
    # Names that are not flush with each other at one side are nested, as YAML's are.
    is_flush = len({len(line) - len(line.lstrip()) for line in lines}) == 1
    is_flush_right = len({field.end(1) for field in map(_FIELD, lines) if field}) == 1
    return record if len(record) == len(lines) and (is_flush or is_flush_right) else {}
