"""A timeline as of one version."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from ctxwire.assembly.index.index import Index
from ctxwire.assembly.index.rows import USER, Rows
from ctxwire.assembly.timeline.chapters import Chapter
from ctxwire.assembly.timeline.indexer import Indexed, Indexer
from ctxwire.assembly.timeline.notes import Mentions, Notes
from ctxwire.assembly.timeline.units import Unit
from ctxwire.formats.stored import Message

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
        return chain(map(self.read.__getitem__, range(self.closed)), self.open)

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


@dataclass(slots=True, kw_only=True)
class History:
    version: int
    units: Units
    chapters: Sequence[Chapter]
    # The tokens before each unit, and then of all.
    starts: Sequence[int]
    # The day of each unit, as an ordinal, and its role, as in a row.
    days: Sequence[int]
    roles: bytearray
    # The most tokens that any of its units has had.
    largest: int
    # The version of every visible message.
    versions: Sequence[int]
    notes: Notes
    # Those of the units for which they have been worked out. All histories of a timeline share this.
    labels: dict[int, Labels]
    # The messages that are in no log, by their versions.
    unstored: Mapping[int, Message]
    indexer: Indexer
    # How many of the indexer's steps this history has. The timeline goes on adding more.
    steps: int
    _indexed: Indexed | None = field(default=None, init=False)

    def indexed(self) -> Indexed:
        """The first call takes time in step with the indexer's `waiting_tokens`."""
        if self._indexed is None:
            self._indexed = self.indexer.after(self.steps)
        return self._indexed

    @property
    def index(self) -> Index:
        return self.indexed().terms

    @property
    def mentions(self) -> Mentions:
        return self.indexed().mentions

    @property
    def rows(self) -> Rows:
        return self.index.rows

    def tokens_of(self, place: int) -> int:
        return self.starts[place + 1] - self.starts[place]

    def turn_of(self, place: int) -> int:
        return int(self.rows["turn"][place])

    def questions_before(self, end: int) -> Iterator[int]:
        """Yields the places of the user's messages, the latest first."""
        while (end := self.roles.rfind(USER, 0, end)) >= 0:
            yield end
