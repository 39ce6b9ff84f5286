"""Indexes a timeline's messages once something asks for that. A prompt that leaves nothing out never does."""

import struct
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctxwire.assembly.index import signs
from ctxwire.assembly.index.index import Index
from ctxwire.assembly.index.postings import Postings, keys_of
from ctxwire.assembly.index.rows import ROLES, ROW, Row, Rows, joined_rows, speaker_code
from ctxwire.assembly.index.segment import Segment
from ctxwire.assembly.timeline.extractor import entities_in, searchable_text
from ctxwire.assembly.timeline.notes import Mention, Mentions
from ctxwire.formats.stored import Message
from ctxwire.model.entities import Extractor
from ctxwire.words import terms

# A result with more entities than this is a listing, and no one of them is what the conversation is about.
_MOST_ENTITIES_OF_A_RESULT = 8
_PACKED_ROW = struct.Struct("<7IH5B")
# What an index takes in memory, roughly: for an entity, and for a token that it has yet to take in.
_BYTES_PER_MENTION = 300
_BYTES_PER_WAITING_TOKEN = 25


class Added(NamedTuple):
    """A message has joined or begun a unit. Units are counted from the end of the segments."""

    unit: int
    message: Message
    makes_calls: bool


class Built(NamedTuple):
    """A unit has these first and last versions now, and this cost."""

    unit: int
    version: int
    last: int
    tokens: int


class Indexed(NamedTuple):
    mentions: Mentions
    terms: Index


class Indexer:
    """Takes in the steps of one timeline, after its chapters' `segments` and `mentions`. Threads may share it."""

    def __init__(self, extractor: Extractor, segments: Sequence[Segment], mentions: Mentions) -> None:
        self.steps: list[Added | Built] = []
        self._extractor = extractor
        self._segments = segments
        self._first_mentions = mentions
        self._mentions = mentions.copy()
        self._closed = sum(len(segment.rows) for segment in segments)
        self._turn = int(segments[-1].rows["turn"][-1]) if segments else 0
        self._rows: list[Row] = []
        self._packed_rows = bytearray()
        self._postings = Postings()
        self._taken_steps = 0
        self._added_tokens = 0
        self._taken_tokens = 0
        self._lock = threading.Lock()

    @property
    def waiting_tokens(self) -> int:
        return self._added_tokens - self._taken_tokens

    @property
    def size(self) -> int:
        """Roughly how many bytes it takes once it has caught up."""
        waiting = _BYTES_PER_WAITING_TOKEN * self.waiting_tokens
        return self._postings.size + _BYTES_PER_MENTION * len(self._mentions) + waiting

    def add(self, step: Added) -> None:
        self.steps.append(step)
        self._added_tokens += step.message.tokens

    def after(self, count: int) -> Indexed:
        """Returns the index and the mentions as they are after so many steps."""
        with self._lock:
            if self._taken_steps <= count:
                self._take(count)
                rows = joined_rows([*(segment.rows for segment in self._segments), self._open_rows()])
                return Indexed(self._mentions.copy(), Index(rows, self._segments, self._postings))
        # A later prompt was quicker, and an index cannot go back.
        again = Indexer(self._extractor, self._segments, self._first_mentions)
        again.steps = self.steps[:count]
        return again.after(count)

    def segment(self) -> tuple[Segment, Mentions]:
        """Returns all that follows the segments as one more, and the mentions at its end."""
        with self._lock:
            self._take(len(self.steps))
            return self._postings.frozen(self._open_rows()), self._mentions.copy()

    def _open_rows(self) -> Rows:
        return np.frombuffer(bytes(self._packed_rows), ROW)

    def _take(self, count: int) -> None:
        for step in self.steps[self._taken_steps : count]:
            if isinstance(step, Added):
                self._take_message(*step)
            else:
                index, version, last, tokens = step
                packed = _PACKED_ROW.pack(version, last, tokens, *self._rows[index][3:])
                self._packed_rows[index * ROW.itemsize : (index + 1) * ROW.itemsize] = packed
            self._taken_steps += 1

    def _take_message(self, index: int, message: Message, makes_calls: bool) -> None:
        """Adds a message's terms to the index, its entities to the mentions, and its signs to its unit's row."""
        neutral = message.neutral
        text = searchable_text(neutral)
        entities = entities_in(message, text, self._extractor)
        if message.role != "tool" or len(entities.in_text) <= _MOST_ENTITIES_OF_A_RESULT:
            for entity in entities.in_text:
                earlier = self._mentions.pop(entity, None)
                is_stated = message.role != "assistant" or makes_calls or (earlier is not None and earlier.is_stated)
                self._mentions[entity] = Mention(self._closed + index, is_stated)

        if index == len(self._rows):
            self._turn += message.role == "user"
            speaker = speaker_code(neutral.name)
            role = ROLES.index(message.role)
            self._rows.append(Row(day=message.at.toordinal(), turn=self._turn, speaker=speaker, role=role))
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
        self._taken_tokens += message.tokens
