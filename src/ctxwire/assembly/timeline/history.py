"""A timeline as of one version."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctxwire.assembly.index.index import Index
from ctxwire.assembly.index.rows import USER, Rows
from ctxwire.assembly.timeline.chapters import Chapter
from ctxwire.assembly.timeline.notes import Notes
from ctxwire.assembly.timeline.units import Unit
from ctxwire.formats.stored import Message

# A turn's start is looked for in stretches of so many units, since most turns are short.
_STRETCH = 256
_BYTES_PER_ITEM = 1400
_BYTES_PER_TOKEN = 5


class NotRead(Exception):
    """Assembly needs units of a chapter that have not been read. Its caller reads them, and begins again."""

    def __init__(self, places: Iterable[int], *, is_exact: bool = True) -> None:
        self.places = list(places)
        # If not, it may well need their neighbours next.
        self.is_exact = is_exact


class ReadUnits(dict[int, Unit]):
    """Units of chapters, by their places. `size` is roughly their memory in bytes."""

    size = 0

    def add(self, units: Mapping[int, Unit]) -> None:
        self.update(units)
        self.size += sum(_BYTES_PER_ITEM * len(unit.items) + _BYTES_PER_TOKEN * unit.tokens for unit in units.values())


class Units:
    """All units by their places. Of the first `closed`, which are in chapters, it has only those that were `read`."""

    def __init__(self, closed: int, read: ReadUnits, open_units: Sequence[Unit]) -> None:
        self.closed = closed
        self.read = read
        self.open = open_units

    def __len__(self) -> int:
        return self.closed + len(self.open)

    def __getitem__(self, place: int) -> Unit:
        if place >= self.closed:
            return self.open[place - self.closed]
        if place not in self.read:
            raise NotRead([place], is_exact=False)
        return self.read[place]

    def __iter__(self) -> Iterator[Unit]:
        self.require(range(self.closed))
        return map(self.__getitem__, range(len(self)))

    def unread(self, places: Iterable[int]) -> list[int]:
        return [place for place in places if place < self.closed and place not in self.read]

    def require(self, places: Iterable[int]) -> None:
        """Asks for several at once, which spares the caller a start for each."""
        unread = self.unread(places)
        if unread:
            raise NotRead(unread)


class Labels(NamedTuple):
    """What the extractor finds in a unit."""

    # The values of its entities, in lower case.
    entities: tuple[str, ...]
    intent: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class History:
    version: int
    units: Units
    chapters: Sequence[Chapter]
    index: Index
    # The tokens before each unit, and then of all.
    starts: Sequence[int]
    # The day of each unit, as an ordinal.
    days: Sequence[int]
    # The version of every visible message.
    versions: Sequence[int]
    notes: Notes
    # Those of the units for which they have been worked out. All histories of a timeline share this.
    labels: dict[int, Labels]
    # The messages that are in no log, by their versions.
    unstored: Mapping[int, Message]

    @property
    def rows(self) -> Rows:
        return self.index.rows

    def tokens_of(self, place: int) -> int:
        return self.starts[place + 1] - self.starts[place]

    def day_of(self, place: int) -> int:
        return self.days[place]

    def turn_of(self, place: int) -> int:
        return int(self.rows["turn"][place])

    def questions_before(self, end: int) -> Iterator[int]:
        """Yields the places of the user's messages, the latest first."""
        roles = self.rows["role"]
        for stop in range(end, 0, -_STRETCH):
            start = max(stop - _STRETCH, 0)
            yield from (np.flatnonzero(roles[start:stop] == USER)[::-1] + start).tolist()
