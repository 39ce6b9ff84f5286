"""A conversation as assembly needs it, kept up one entry at a time."""

from array import array
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ctxwire.assembly.index.rows import ROLES, joined_rows
from ctxwire.assembly.timeline import joins
from ctxwire.assembly.timeline.chapters import MEMBER, NAME, WHOLE, Chapter, digest_of, place_named
from ctxwire.assembly.timeline.counts import add_report
from ctxwire.assembly.timeline.history import History, Labels, ReadUnits, Units
from ctxwire.assembly.timeline.indexer import Added, Built, Indexer
from ctxwire.assembly.timeline.notes import (
    MOST_SUMMARIES,
    MOST_WITH_RESULTS,
    Field,
    Late,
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

# The keys of a message's metadata that do the same as `Conversation.mark`.
_MARKS = frozenset({"pinned", "feedback"})

# What a timeline takes in memory beside its index, roughly.
_EMPTY_BYTES = 4000
_BYTES_PER_MESSAGE = 600
# A history has its own copy of each row. It shares a few more numbers for each unit with the timeline.
_BYTES_PER_CLOSED_UNIT = 56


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
        self._notes, mentions = Notes.from_json(chapters[-1].notes) if chapters else (Notes(), {})
        self._indexer = Indexer(extractor, [chapter.segment for chapter in chapters], mentions)
        # These are of all units, and of all visible messages.
        self._tokens = array("I")
        self._starts = array("q", [0])
        self._days = array("I")
        self._roles = bytearray()
        self._versions = array("I")
        self._largest = 0
        # Whether a history has those arrays, so that they must be copied before they change.
        self._has_lent = False
        if chapters:
            self._begin_after(chapters)
        self._closed = len(self._tokens)
        self._closed_messages = len(self._versions)
        # These two are of the units after the chapters, and are indexed from there.
        self._members: list[list[Message]] = []
        self._units: list[Unit] = []
        self._labels: dict[int, Labels] = {}
        self.open_tokens = 0
        # The last answers, while they are unfinished. Left out, they let the next prompt ask the question again.
        self._held_back: list[Message] = []
        # Places by the id of each message, by the ref of each call, and by the model's id of their latest call.
        self._names: dict[str, int] = {}
        # The places of the units that are new or have gained a result since they were last built.
        self._changed: set[int] = set()

    @property
    def open_units(self) -> int:
        return len(self._members)

    @property
    def size(self) -> int:
        """Roughly how many bytes it takes. The messages themselves are the cache's."""
        closed = sum(chapter.size for chapter in self.chapters) + _BYTES_PER_CLOSED_UNIT * self._closed
        messages = _BYTES_PER_MESSAGE * (len(self._versions) - self._closed_messages)
        return _EMPTY_BYTES + closed + self.read.size + self._indexer.size + messages

    def add_message(self, message: Message) -> None:
        if self._has_lent:
            self._copy_lent_arrays()
        if not message.is_stored:
            self._unstored[message.version] = message
        answered = message.answered
        # A prompt from before the last message is not the one that this answers.
        if answered and self._versions and answered.after == self._versions[-1]:
            if message.neutral.has_sealed:
                self._notes.answered[message.version] = answered
            add_report(self._notes.counts, answered)
        self._versions.append(message.version)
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
        first = self._versions[0]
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
        segment, mentions = self._indexer.segment()
        return Chapter(
            version=self.version,
            segment=segment,
            members=np.array(members, MEMBER),
            names=np.array([(digest_of(name), place) for name, place in self._names.items()], NAME),
            versions=np.array(self._versions[self._closed_messages :], "<u4"),
            notes=self._notes.to_json(mentions),
        )

    def history(self) -> History:
        self._build_changed_units()
        self._has_lent = True
        return History(
            version=self.version,
            units=Units(self._closed, self.read, self._units.copy()),
            chapters=self.chapters,
            starts=self._starts,
            days=self._days,
            roles=self._roles,
            largest=self._largest,
            versions=self._versions,
            notes=self._notes.copy(),
            labels=self._labels,
            unstored=self._unstored,
            indexer=self._indexer,
            steps=len(self._indexer.steps),
        )

    def _copy_lent_arrays(self) -> None:
        self._starts = self._starts[:]
        self._days = self._days[:]
        self._roles = self._roles[:]
        self._versions = self._versions[:]
        self._has_lent = False

    def _begin_after(self, chapters: Sequence[Chapter]) -> None:
        rows = joined_rows([chapter.segment.rows for chapter in chapters])
        tokens = rows["tokens"].astype("I")
        for late in self._notes.late:
            tokens[late.place] += late.tokens
        self._tokens.frombytes(tokens.tobytes())
        self._starts.frombytes(np.cumsum(tokens, dtype="q").tobytes())
        self._days.frombytes(rows["day"].astype("I").tobytes())
        self._roles += rows["role"].tobytes()
        self._largest = int(tokens.max(initial=0))
        for chapter in chapters:
            self._versions.frombytes(chapter.versions.astype("I").tobytes())

    def _first_unsent(self) -> int:
        """Returns the index of the question or call that waits for an answer, or else that of the next unit."""
        for index in reversed(range(len(self._members))):
            role = self._members[index][0].role
            if role not in SYSTEM_ROLES:
                is_answer = role == "assistant" and not any(map(calls_of, self._members[index]))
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
            self._tokens[place] += message.tokens
            self._changed.add(place)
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
        self._indexer.add(Added(index, message, makes_calls=bool(calls)))

    def _enter(self, index: int, message: Message) -> None:
        self._members[index].append(message)
        self._changed.add(self._closed + index)
        self._labels.pop(self._closed + index, None)
        self._name_and_mark(self._closed + index, message)

    def _name_and_mark(self, place: int, message: Message) -> None:
        self._names[f"id {message.id}"] = place
        if message.role not in SYSTEM_ROLES:
            self._notes.newest = place
        if not _MARKS.isdisjoint(message.shared_metadata):
            self._mark(place, {name: value for name, value in message.shared_metadata.items() if name in _MARKS})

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
        self._members.append([])
        self._tokens.append(0)
        self._days.append(message.at.toordinal())
        self._roles.append(ROLES.index(message.role))

    def _mark(self, place: int, marks: Mapping[str, Any]) -> None:
        self._notes.marks[place] = {**self._notes.marks.get(place, {}), **marks}

    def _build_changed_units(self) -> None:
        if not self._changed:
            return
        places = sorted(self._changed)
        self._changed.clear()
        for place in places:
            if place >= self._closed:
                self._build_unit(place - self._closed)
        first = places[0]
        self._starts[first:] = array("q", accumulate(self._tokens[first:], initial=self._starts[first]))

    def _build_unit(self, index: int) -> None:
        members = self._members[index]
        unit = build_unit(members, self._counter)
        self._units[index : index + 1] = [unit]
        self._tokens[self._closed + index] = unit.tokens
        self._largest = max(self._largest, unit.tokens)
        self._indexer.steps.append(Built(index, members[0].version, members[-1].version, unit.tokens))
        if unit.results:
            for version in unit.versions:
                self._notes.unusable.pop(version, None)
            self._notes.unusable |= dict.fromkeys(unit.superseded, "superseded")


def is_shown(field_name: str) -> bool:
    """Says whether a model is shown the field."""
    return field_name in SHOWN_STATE or field_name.startswith(ENTITY)
