"""The figures that are known of a passage without reading it."""

import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A passage's role is the index of its first message's.
ROLES = ("user", "assistant", "system", "developer")
USER, ASSISTANT = 0, 1


class Row(NamedTuple):
    # The versions of its first message and of its last.
    version: int = 0
    last: int = 0
    tokens: int = 0
    # How many terms it has.
    length: int = 0
    # Its date, as an ordinal.
    day: int = 0
    # How many user messages there are up to it.
    turn: int = 0
    # In an index of several conversations, the number of its own.
    source: int = 0
    speaker: int = 0
    role: int = 0
    # These four are its `Signs`.
    signs: int = 0
    specifics: int = 0
    of_speaker: int = 0
    of_listener: int = 0


ROW = np.dtype(list(zip(Row._fields, [*["<u4"] * 7, "<u2", *["u1"] * 5], strict=True)))
Rows = NDArray[Any]


def speaker_code(name: str | None) -> int:
    """It is 0 for none."""
    return zlib.crc32(name.encode()) % 0xFFFF + 1 if name else 0


def joined_rows(parts: list[Rows]) -> Rows:
    # NumPy would copy each field by itself, which takes ten times as long.
    return np.frombuffer(b"".join([part.data for part in parts]), ROW)
