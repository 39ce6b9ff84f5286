"""A conversation as assembly needs it, kept up one entry at a time."""

import struct
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ctxwire.assembly.index import signs
from ctxwire.assembly.index.index import Index
from ctxwire.assembly.index.postings import Postings, keys_of
from ctxwire.assembly.index.rows import ROLES, ROW, Row, Rows, joined_rows, speaker_code
from ctxwire.assembly.timeline import joins
from ctxwire.assembly.timeline.chapters import MEMBER, NAME, WHOLE, Chapter, digest_of, place_named
from ctxwire.assembly.timeline.counts import add_report
from ctxwire.assembly.timeline.extractor import entities_in, searchable_text
from ctxwire.assembly.timeline.history import History, Labels, ReadUnits, Units
from ctxwire.assembly.timeline.notes import (
    MOST_SUMMARIES,
    MOST_WITH_RESULTS,
    Field,
    Late,
    Mention,
    Notes,
    StoredSummary,
)
from ctxwire.assembly.timeline.units import Unit, build_unit
from ctxwire.formats.costs import MessageCounter
from ctxwire.formats.stored import Message
from ctxwire.formats.tool_calls import calls_of, lasting_part
from ctxwire.model.entities import Extractor
from ctxwire.model.fields import DOCUMENT, ENTITY, MARK, PREFERENCE, PROFILE, SHOWN_STATE
from ctxwire.model.messages import RESULT_ROLES, SYSTEM_ROLES
from ctxwire.model.summary import Summary
from ctxwire.words import terms

# The keys of a message's metadata that do the same as `Conversation.mark`.
_MARKS = frozenset({"pinned", "feedback"})
# A result with more entities than this is a listing, and no one of them is what the conversation is about.
_MOST_ENTITIES_OF_A_RESULT = 8
_PACKED_ROW = struct.Struct("<7IH5B")

# What a timeline takes in memory beside its index, roughly.
_EMPTY_BYTES = 4000
_BYTES_PER_MESSAGE = 600
_BYTES_PER_MENTION = 300
# A history has its own copy of each row, and of three numbers.
_BYTES_PER_CLOSED_UNIT = 54


class Timeline:
    """Takes in the entries that follow its chapters. Threads may share its histories, but not itself."""

    def __init__(
        self,
        counter: MessageCounter,
        extractor: Extractor,
        chapters: Sequence[Chapter] = (),
        read: ReadUnits | None = None,
    ) -> None:
        self.read = ReadUnits() if read is None else read
        self._unstored: dict[int, Message] = {}
        self.chapters = chapters
        self.version = chapters[-1].version if chapters else 0
        self._counter = counter
        self._extractor = extractor
        self._notes = Notes.from_json(chapters[-1].notes) if chapters else Notes()
        self._closed = sum(len(chapter.segment.rows) for chapter in chapters)
        self._turn = int(chapters[-1].segment.rows["turn"][-1]) if chapters else 0
        self._last_version = int(chapters[-1].versions[-1]) if chapters else 0
        # These three are of the units after the chapters, and are indexed from there.
        self._members: list[list[Message]] = []
        self._units: list[Unit] = []
        self._rows: list[Row] = []
        self._packed_rows = bytearray()
        self._postings = Postings()
        self._versions = array("I")
        self._labels: dict[int, Labels] = {}
        self.open_tokens = 0
        # The last answers, while they are unfinished. Left out, they let the next prompt ask the question again.
        self._held_back: list[Message] = []
        # Places by the id of each message, by the ref of each call, and by the model's id of their latest call.
        self._names: dict[str, int] = {}
        # The units that are new or have gained a result since they were last built.
        self._changed: set[int] = set()

    @property
    def open_units(self) -> int:
        return len(self._members)

    @property
    def size(self) -> int:
        """Roughly how many bytes it takes. The messages themselves are the cache's."""
        closed = sum(chapter.size for chapter in self.chapters) + _BYTES_PER_CLOSED_UNIT * self._closed
        notes = _BYTES_PER_MENTION * len(self._notes.mentions)
        return (
            _EMPTY_BYTES
            + closed
            + self.read.size
            + notes
            + self._postings.size
            + _BYTES_PER_MESSAGE * len(self._versions)
        )

    def add_message(self, message: Message) -> None:
        if not message.is_stored:
            self._unstored[message.version] = message
        answered = message.answered
        # A prompt from before the last message is not the one that this answers.
        if answered and self._last_version and answered.after == self._last_version:
            if message.neutral.has_sealed:
                self._notes.answered[message.version] = answered
            add_report(self._notes.counts, answered)
        self._versions.append(message.version)
        self._last_version = message.version
        self.open_tokens += message.tokens

        for piece in message.split():
            if joins.is_unfinished(piece):
                self._held_back.append(piece)
                self._notes.unusable[piece.version] = "unfinished"
            elif not self._replace_earlier_copy(piece):
                for earlier in self._held_back:
                    del self._notes.unusable[earlier.version]
                    self._add_to_unit(earlier)
                self._held_back.clear()
                self._add_to_unit(piece)

    def add_field(self, entry: Mapping[str, Any], stored_at: int) -> None:
        name = entry["name"]
        value = entry.get("value")
        if name.startswith(MARK):
            place = self._place_named(f"id {name.removeprefix(MARK)}")
            if place is not None and isinstance(value, dict):
                self._mark(place, value)
        elif is_shown(name) or name.startswith((DOCUMENT, PREFERENCE, PROFILE)):
            field = Field(name, value, bool(entry.get("short_lived")), stored_at, self._closed + self._first_unsent())
            if is_shown(name):
                self._notes.shown_changes.append(field)
            # It is removed first, so that the fields stay in the order of their last writes.
            self._notes.fields.pop(name, None)
            if value is not None:
                self._notes.fields[name] = field

    def add_summary(self, entry_id: str, version: int, entry: Mapping[str, Any]) -> None:
        # By id: a rewind may have hidden its last message while it was being made, and a merge may have moved it.
        place = self._place_named(f"id {entry['last_id']}")
        if place is None:
            return
        parts = {name: entry[name] for name in ("goal", "confirmed", "open", "objects") if name in entry}
        first = int(self.chapters[0].versions[0]) if self.chapters else self._versions[0]
        summary = Summary(version=version, first=first, last=self._version_of(place), text=entry["text"], **parts)
        summaries = self._notes.summaries
        summaries.append(StoredSummary(entry_id, summary, place + 1))
        del summaries[1:-MOST_SUMMARIES]

    def can_close_before(self, message: Message) -> bool:
        """Says whether the message begins a unit, and has no bearing on the last one."""
        if not self._members or self._held_back or message.role not in ("user", "assistant"):
            return False
        return (
            message.role != self._members[-1][-1].role and len(message.pieces) == 1 and not joins.is_unfinished(message)
        )

    def chapter(self) -> Chapter:
        """Returns all that follows its chapters as one more. A new timeline goes on from there."""
        self._build_changed_units()
        members = [
            (self._closed + index, message.version, WHOLE if message.piece is None else message.piece)
            for index, messages in enumerate(self._members)
            for message in messages
        ]
        return Chapter(
            version=self.version,
            segment=self._postings.frozen(self._open_rows()),
            members=np.array(members, MEMBER),
            names=np.array([(digest_of(name), place) for name, place in self._names.items()], NAME),
            versions=np.array(self._versions, "<u4"),
            notes=self._notes.to_json(),
        )

    def history(self) -> History:
        self._build_changed_units()
        segments = [chapter.segment for chapter in self.chapters]
        rows = joined_rows([*(segment.rows for segment in segments), self._open_rows()])
        tokens = rows["tokens"].astype(np.int64)
        for late in self._notes.late:
            tokens[late.place] += late.tokens
        versions = [*(chapter.versions.astype("I").tobytes() for chapter in self.chapters), self._versions.tobytes()]
        return History(
            version=self.version,
            units=Units(self._closed, self.read, self._units.copy()),
            chapters=self.chapters,
            index=Index(rows, segments, self._postings),
            starts=array("q", bytes(tokens.itemsize) + np.cumsum(tokens).tobytes()),
            days=array("I", rows["day"].astype("I").tobytes()),
            versions=array("I", b"".join(versions)),
            notes=self._notes.copy(),
            labels=self._labels,
            unstored=self._unstored,
        )

    def _open_rows(self) -> Rows:
        return np.frombuffer(bytes(self._packed_rows), ROW)

    def _first_unsent(self) -> int:
        """Returns the index of the question or call that waits for an answer, or else that of the next unit."""
        for index in reversed(range(len(self._members))):
            role = self._members[index][0].role
            if role not in SYSTEM_ROLES:
                is_answer = role == "assistant" and not self._rows[index].signs & signs.MAKES_CALLS
                return len(self._members) if is_answer else index
        return len(self._members)

    def _replace_earlier_copy(self, message: Message) -> bool:
        """If a question comes again, it takes the place of the one that had no whole answer."""
        earlier = joins.earlier_copy(self._members[-1], message) if self._members else None
        if earlier is None:
            return False
        self._held_back.clear()
        self._notes.unusable[earlier.version] = "superseded"
        self._members[-1].remove(earlier)
        self._enter(len(self._members) - 1, message)
        return True

    def _add_to_unit(self, message: Message) -> None:
        place = self._place_of(message)
        if place is None:
            self._notes.unusable[message.version] = "stray"
            return
        if place < self._closed:
            piece = WHOLE if message.piece is None else message.piece
            self._notes.late.append(Late(place, message.version, piece, message.tokens))
            # Earlier histories go on using the units that lack it.
            self.read = ReadUnits()
            self._name_and_mark(place, message)
            return
        index = place - self._closed
        if index == len(self._members):
            self._open_unit(message)
        calls = calls_of(message)
        for call in calls:
            self._names[f"ref {lasting_part(call.ref)}"] = place
            self._names[f"call {call.id}"] = place
        with_results = self._notes.with_results
        if calls and place not in with_results[-1:]:
            with_results.append(place)
            del with_results[:-MOST_WITH_RESULTS]
        self._enter(index, message)
        self._index(index, message, makes_calls=bool(calls))

    def _enter(self, index: int, message: Message) -> None:
        self._members[index].append(message)
        self._changed.add(index)
        self._labels.pop(self._closed + index, None)
        self._name_and_mark(self._closed + index, message)

    def _name_and_mark(self, place: int, message: Message) -> None:
        self._names[f"id {message.id}"] = place
        if message.role not in SYSTEM_ROLES:
            self._notes.newest = place
        marks = {name: value for name, value in message.shared_metadata.items() if name in _MARKS}
        if marks:
            self._mark(place, marks)

    def _place_of(self, message: Message) -> int | None:
        """Returns the place of a result's call, or None if it answers none. Most other messages get a new place."""
        if message.call_ref:
            return self._place_named(f"ref {lasting_part(message.call_ref)}")
        if message.role in RESULT_ROLES:
            return self._place_named(f"call {message.neutral.call_id}")
        continues = bool(self._members) and joins.continues(self._members[-1], message)
        return self._closed + len(self._members) - continues

    def _place_named(self, name: str) -> int | None:
        return self._names[name] if name in self._names else place_named(self.chapters, name)

    def _version_of(self, place: int) -> int:
        for chapter in self.chapters:
            if place < len(chapter.segment.rows):
                return int(chapter.segment.rows["version"][place])
            place -= len(chapter.segment.rows)
        return self._members[place][0].version

    def _open_unit(self, message: Message) -> None:
        if message.role in SYSTEM_ROLES:
            self._notes.systems.append(self._closed + len(self._members))
        name = message.neutral.name
        if name:
            self._notes.speakers.add(name)
        self._turn += message.role == "user"
        self._members.append([])
        row = Row._make([0] * len(Row._fields))
        day = message.at.toordinal()
        self._rows.append(
            row._replace(day=day, turn=self._turn, speaker=speaker_code(name), role=ROLES.index(message.role))
        )

    def _index(self, index: int, message: Message, *, makes_calls: bool) -> None:
        """Adds a message's terms to the index, its entities to the mentions, and its signs to its unit's row."""
        text = searchable_text(message.neutral)
        entities = entities_in(message, text, self._extractor)
        mentions = self._notes.mentions
        if message.role != "tool" or len(entities.in_text) <= _MOST_ENTITIES_OF_A_RESULT:
            for entity in entities.in_text:
                earlier = mentions.pop(entity, None)
                is_stated = message.role != "assistant" or makes_calls or (earlier is not None and earlier.is_stated)
                mentions[entity] = Mention(self._closed + index, is_stated)

        keys = keys_of(terms(" ".join([text, *entities.in_metadata])))
        self._postings.add(index, keys)
        row = self._rows[index]
        found = signs.signs_of(text, message.role)
        self._rows[index] = row._replace(
            length=row.length + len(keys),
            signs=row.signs | found.flags | signs.MAKES_CALLS * makes_calls,
            specifics=max(row.specifics, found.specifics),
            of_speaker=max(row.of_speaker, found.of_speaker),
            of_listener=max(row.of_listener, found.of_listener),
        )

    def _mark(self, place: int, marks: Mapping[str, Any]) -> None:
        self._notes.marks[place] = {**self._notes.marks.get(place, {}), **marks}

    def _build_changed_units(self) -> None:
        for index in sorted(self._changed):
            members = self._members[index]
            unit = build_unit(members, self._counter)
            self._units[index : index + 1] = [unit]
            row = self._rows[index]._replace(version=members[0].version, last=members[-1].version, tokens=unit.tokens)
            self._packed_rows[index * ROW.itemsize : (index + 1) * ROW.itemsize] = _PACKED_ROW.pack(*row)
            if unit.results:
                for version in unit.versions:
                    self._notes.unusable.pop(version, None)
                self._notes.unusable |= dict.fromkeys(unit.superseded, "superseded")
        self._changed.clear()


def is_shown(field_name: str) -> bool:
    """Says whether a model is shown the field."""
    return field_name in SHOWN_STATE or field_name.startswith(ENTITY)
