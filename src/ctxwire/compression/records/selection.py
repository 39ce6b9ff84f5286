"""Keeps track of which records are on the page, and says what is not."""

from collections import defaultdict
from typing import NamedTuple

from ctxwire.compression.doubts import Doubt
from ctxwire.compression.page import Lines
from ctxwire.compression.records.tables import Record, Table

Place = tuple[int, ...]

# A record's place has a section of two numbers or more, then its table's number and its row. Other places are shorter.
_RECORD_PLACE_LENGTH = 4


class _Offer(NamedTuple):
    place: Place
    record: Record
    is_whole: bool


class Selection:
    """A selection knows which of the records that were offered to a page have been taken.

    `loose` is the table of the fields that are in no record, and `tables` are all the others.
    """

    def __init__(self, loose: Table, tables: list[Table]) -> None:
        self._loose = loose
        self._tables = tables
        self._numbers = {table: number for number, table in enumerate([loose, *tables])}
        self._shown: set[Record] = set()
        self._whole: set[Record] = set()
        self._pending: _Offer | None = None

    @property
    def size(self) -> int:
        """The number of records that are known to have been taken."""
        return len(self._shown)

    def table_number(self, table: Table) -> int:
        """Returns the table's position in the payload."""
        return self._numbers[table]

    def place(self, section: Place, record: Record) -> Place:
        """Returns the place of the record's line in that section, where records keep the payload's order."""
        return (*section, self._numbers[record.table], record.row)

    def expect(self, place: Place, record: Record, *, is_whole: bool) -> None:
        """Notes that the record is about to be offered at that place."""
        self._pending = _Offer(place, record, is_whole)

    def settle(self, lines: Lines) -> None:
        """Notes whether the last offer was taken. Its own queue learns that only after the others have had a turn."""
        offer = self._pending
        self._pending = None
        if offer and offer.place in lines:
            self._shown.add(offer.record)
            if offer.is_whole:
                self._whole.add(offer.record)

    def is_shown(self, record: Record, lines: Lines) -> bool:
        """Returns whether the record is among the page's lines, by itself or inside one that is there whole."""
        self.settle(lines)
        return record in self._shown or not self._whole.isdisjoint(record.lineage())

    def is_whole(self, record: Record) -> bool:
        """Returns whether the record is known to have been taken with nothing left out."""
        return record in self._whole

    def omitted(self, lines: Lines) -> str:
        """Says how many records and fields the lines leave out, and whether any that they show are incomplete."""
        tables = list(self._numbers)
        shown = {Record(tables[place[-2]], place[-1]) for place in lines if len(place) >= _RECORD_PLACE_LENGTH}
        outermost = {record.lineage()[0] for record in shown}
        shown_fields = sum(record.table is self._loose for record in outermost)
        shown_records = len(outermost) - shown_fields
        fields = len(self._loose.records)
        records = sum(len(table.records) for table in self._tables if not table.parent)

        parts = []
        if shown_records < records:
            are_counted = not any(Doubt.COUNTS in table.doubt for table in self._tables if not table.parent)
            parts.append(f"{records - shown_records} of {records} {'records' if are_counted else 'rows'}")
        elif lines:
            shown_inner, inner = self._count_inner_records(shown)
            if shown_inner < inner:
                parts.append(f"{inner - shown_inner} of {inner} inner records")
        if shown_fields < fields:
            parts.append(f"{fields - shown_fields} of {fields} fields")
        if not lines or not outermost <= self._whole:
            parts.append("parts of others" if parts else "parts of values")
        return " and ".join(parts) or "markup"

    def _count_inner_records(self, shown: set[Record]) -> tuple[int, int]:
        """Returns how many of the records that others hold can be seen, and how many there are."""
        visible: dict[Table, set[int]] = defaultdict(set)
        for record in self._whole & shown:
            visible[record.table].add(record.row)
        inner = [table for table in self._tables if table.parent]
        for table in inner:
            holders = visible[table.lineage[-2]]
            if holders:
                visible[table].update(table.rows_inside(holders))
        # These come last, since a record that is shown in part does not show what it holds.
        for record in shown:
            visible[record.table].add(record.row)
        return sum(len(visible[table]) for table in inner), sum(len(table.records) for table in inner)
