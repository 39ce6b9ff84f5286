"""Finds the tool call that each result answers."""

from collections.abc import Iterable
from dataclasses import replace

from ctxwire.formats.neutral import NeutralMessage
from ctxwire.formats.tool_calls import lasting_part, sequence_of, version_of
from ctxwire.inspector.rows import Asked, Row, Rows
from ctxwire.model.messages import RESULT_ROLES

# A result with no ref names only an id. Without a bound, each stray one would have the whole log read.
ENTRIES_SEARCHED = 500
_ENTRIES_A_READ = 32


async def with_tools(rows: Iterable[Row], source: Rows) -> list[Row]:
    """Returns the rows, in which each result knows its call."""
    given = list(rows)
    finder = _Finder(source, given)
    return [replace(row, asked=await finder.calls_of(row)) if row.is_result else row for row in given]


class _Finder:
    """Reads and parses each entry once, however many results look at it."""

    def __init__(self, source: Rows, known: Iterable[Row]) -> None:
        self._source = source
        self._rows = {row.version: row for row in known}
        self._pieces: dict[int, list[NeutralMessage]] = {}

    async def calls_of(self, row: Row) -> tuple[Asked | None, ...]:
        by_ref = await self._by_ref(row.entry["call"]) if "call" in row.entry else None
        if by_ref:
            return (by_ref,)
        pieces = row.pieces
        found = []
        for index, piece in enumerate(pieces):
            is_result = piece.role in RESULT_ROLES
            found.append(await self._by_id(row, piece.call_id, pieces[:index]) if is_result else None)
        return tuple(found)

    async def _by_ref(self, ref: str) -> Asked | None:
        """Returns None if a rollback has moved the call to another version."""
        version = version_of(ref)
        if version > self._source.latest:
            return None
        calls = [call for piece in await self._pieces_at(version) for call in piece.calls]
        sequence = sequence_of(ref)
        is_in_place = lasting_part(ref) == f"{self._rows[version].id}.{sequence}"
        return Asked(version, calls[sequence]) if is_in_place else None

    async def _by_id(self, row: Row, call_id: str, siblings: list[NeutralMessage]) -> Asked | None:
        """Returns the nearest earlier call with this id. If one message repeats the id, results answer in order."""
        answered = _count_results(siblings, call_id)
        for version in range(row.version - 1, max(row.version - 1 - ENTRIES_SEARCHED, 0), -1):
            pieces = await self._pieces_at(version)
            if self._rows[version].is_rewound and self._source.was_rewound(version, row.version):
                continue
            calls = [call for piece in pieces for call in piece.calls if call.id == call_id]
            if calls:
                return Asked(version, calls[min(answered, len(calls) - 1)])
            answered += _count_results(pieces, call_id)
        return None

    async def _pieces_at(self, version: int) -> list[NeutralMessage]:
        if version not in self._rows:
            for row in await self._source.between(version - _ENTRIES_A_READ + 1, version):
                self._rows[row.version] = row
        if version not in self._pieces:
            self._pieces[version] = self._rows[version].pieces
        return self._pieces[version]


def _count_results(pieces: list[NeutralMessage], call_id: str) -> int:
    return sum(piece.role in RESULT_ROLES and piece.call_id == call_id for piece in pieces)
