"""The kinds of fact that a table cannot be trusted to give."""

from enum import Flag, auto


class Doubt(Flag):
    """A fact is stated only if no doubt covers it."""

    NONE = 0
    # A row may or may not be a record.
    COUNTS = auto()
    # Some rows may include others.
    SUMS = auto()
    EXTREMES = auto()
    ALL = COUNTS | SUMS | EXTREMES
