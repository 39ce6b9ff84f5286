"""What a timeline knows beside its units: fields, marks, summaries and the like. Units are known by their places."""

import copy
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from ctxwire.assembly.prompt import Reason
from ctxwire.assembly.timeline.counts import Counts
from ctxwire.formats.stored import Answered
from ctxwire.model.entities import Entity
from ctxwire.model.summary import Summary

# No prompt looks further back than these, so a chapter keeps no more.
MOST_MENTIONS = 500
MOST_WITH_RESULTS = 100
# A window of a million tokens can span more summaries, and the first then stands in.
MOST_SUMMARIES = 100


class Field(NamedTuple):
    """One change of a field. `before` is the unit that it is shown before: the first that no prompt has had yet."""

    name: str
    value: Any
    short_lived: bool
    stored_at: int
    before: int


class StoredSummary(NamedTuple):
    id: str
    summary: Summary
    # How many units it covers.
    units: int


class Mention(NamedTuple):
    # The last unit that names an entity.
    place: int
    # A user or a tool has named it, and not only the assistant, who makes up examples.
    is_stated: bool


# The latest is last.
Mentions = dict[Entity, Mention]


class Late(NamedTuple):
    """A result that came after its call's chapter was closed."""

    place: int
    version: int
    piece: int
    tokens: int


@dataclass(slots=True)
class Notes:
    # Why some visible messages can be in no prompt, by their versions.
    unusable: dict[int, Reason] = field(default_factory=dict)
    # The places of the system messages, and of the last units that make calls.
    systems: list[int] = field(default_factory=list)
    with_results: list[int] = field(default_factory=list)
    # The unit of the newest message, which for a late result is not the last.
    newest: int | None = None
    speakers: set[str] = field(default_factory=set)
    # The fields that prompts read, as they now are, and every write to those that a model is shown.
    fields: dict[str, Field] = field(default_factory=dict)
    shown_changes: list[Field] = field(default_factory=list)
    # The pins and the feedback.
    marks: dict[int, dict[str, Any]] = field(default_factory=dict)
    summaries: list[StoredSummary] = field(default_factory=list)
    # The prompt that each answer with sealed reasoning was written for, by the answer's version, where that is known.
    answered: dict[int, Answered] = field(default_factory=dict)
    # What providers have reported of prompts, by model.
    counts: dict[str | None, Counts] = field(default_factory=dict)
    late: list[Late] = field(default_factory=list)

    def copy(self) -> "Notes":
        """No value inside is ever changed in place, so a copy of each container is a whole one."""
        return Notes(*map(copy.copy, _VALUES(self)))

    def to_json(self, mentions: Mentions) -> bytes:
        """A chapter stores the mentions with its notes."""
        rest = self.copy()
        rest.counts = {}
        return _STORED.dump_json((rest, list(mentions.items())[-MOST_MENTIONS:], list(self.counts.items())))

    @classmethod
    def from_json(cls, stored: bytes) -> tuple["Notes", Mentions]:
        notes, mentions, counts = _STORED.validate_json(stored)
        notes.counts = dict(counts)
        return notes, dict(mentions)


_VALUES = attrgetter(*(each.name for each in fields(Notes)))
# JSON has only texts as keys, so two of the dicts go as pairs.
_STORED = TypeAdapter(
    tuple[Notes, list[tuple[Entity, Mention]], list[tuple[str | None, Counts]]], config={"defer_build": True}
)
