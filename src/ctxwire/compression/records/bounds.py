"""Finds what a payload says of its own bounds: cursors, totals, flags and errors beside its records."""

import re

from ctxwire.compression.notices import is_notice_field
from ctxwire.compression.records.tables import Record, Table

_NAMES_ERRORS = re.compile(r"(?:^|\.)(?:errors?|warnings?|failures)$", re.IGNORECASE).search

# More are the payload's content, and not remarks on it.
_MOST_FIELDS = 12
_MOST_ERRORS = 2
# A longer text is content too, unless it has no spaces, as a cursor has none.
_LONGEST_REMARK = 400
_LONGEST_CURSOR = 4000


def bounds_of(loose: Table, tables: list[Table]) -> list[Record]:
    """Returns the fields and the errors that must stay whole, the shortest first."""
    if not tables:
        return []
    paths, texts = [column.values for column in loose.columns] or ([], [])
    rows = [row for row, path in enumerate(paths) if _is_bound(path, texts[row], loose.records[row])]
    shallowest = sorted(rows, key=lambda row: paths[row].count("."))[:_MOST_FIELDS]
    bounds = [Record(loose, row) for row in sorted(shallowest, key=lambda row: len(texts[row]))]
    for table in tables:
        if len(tables) > 1 and not table.parent and _NAMES_ERRORS(table.path):
            bounds += [Record(table, row) for row in range(len(table.records))[:_MOST_ERRORS]]
    return bounds


def _is_bound(path: str, text: str, value: object) -> bool:
    if len(text) > (_LONGEST_REMARK if " " in text else _LONGEST_CURSOR):
        return False
    # A small object, such as "meta", is one field whose own keys tell.
    names = " ".join([path, *value]) if isinstance(value, dict) else path
    return value is True or is_notice_field(names)
