"""A conversation as assembly needs it, kept up one entry at a time."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ctxwire.assembly.prompt import Reason
from ctxwire.assembly.timeline.extractor import annotate, intent_of
from ctxwire.assembly.timeline.salience import asks, price, salience
from ctxwire.assembly.timeline.units import Unit, unit_of
from ctxwire.counting import TokenCounter, as_text
from ctxwire.model.entities import Entity, Extractor
from ctxwire.model.fields import ENTITY, MARK, SHOWN_STATE
from ctxwire.model.messages import SYSTEM_ROLES, Message, text_of
from ctxwire.model.summary import Summary
from ctxwire.model.tools import calls_in, lasting_part
from ctxwire.ranking import Postings, terms
from ctxwire.telemetry.logs import with_traceback

logger = logging.getLogger("ctxwire")

# In characters. Beyond this, a large result is still found by the names and ids in it.
_INDEXED = 20_000
_MARKS = frozenset({"pinned", "feedback"})
_FEW_ENTITIES = 8
_EMPTY_BYTES, _UNIT_BYTES = 4000, 600
_NOT_INDEXED = frozenset({"role", "content", "tool_call_id", "name"})


class Field(NamedTuple):
    """One change of a field. `before` is the unit that it is shown before: the first that no prompt has had yet."""

    name: str
    value: Any
    short_lived: bool
    stored_at: int
    before: int


class Notes(NamedTuple):
    """What is known of a unit beside its messages."""

    turn: int
    day: int
    # The values of its entities, in lower case.
    entities: tuple[str, ...]
    intent: str | None
    asks: bool
    tells_time: bool
    # Its salience less its price.
    worth: float


class StoredSummary(NamedTuple):
    id: str
    summary: Summary
    # How many units it covers.
    units: int


@dataclass(frozen=True, slots=True, kw_only=True)
class History:
    """A timeline as of one version. Units are known by their places. Only `postings` goes on growing."""

    version: int
    units: Sequence[Unit]
    notes: Sequence[Notes]
    # The tokens before each unit, and then of all.
    starts: Sequence[int]
    # The tokens of the largest unit.
    largest: int
    postings: Postings
    mean_length: float
    # Of every visible message, and why some of them can be in no prompt.
    versions: Sequence[int]
    unusable: Mapping[int, Reason]
    systems: Sequence[int]
    with_results: Sequence[int]
    # The unit of the newest message, which for a late result is not the last.
    newest: int | None
    # The last unit that names each entity, the latest last.
    mentions: dict[Entity, int]
    speakers: frozenset[str]
    fields: Mapping[str, Field]
    shown_changes: Sequence[Field]
    marks: Mapping[int, Mapping[str, Any]]
    summaries: Sequence[StoredSummary]


class Timeline:
    """Not for two threads at once. The histories that it returns are."""

    def __init__(self, counter: TokenCounter, extractor: Extractor) -> None:
        self.version = 0
        self._counter, self._extractor = counter, extractor
        self._members: list[list[Message]] = []
        self._units: list[Unit] = []
        self._notes: list[Notes] = []
        self._starts = [0]
        self._postings = Postings()
        self._terms = self._largest = 0
        self._versions: list[int] = []
        self._unusable: dict[int, Reason] = {}
        self._systems: list[int] = []
        self._with_results: list[int] = []
        self._newest: int | None = None
        self._mentions: dict[Entity, int] = {}
        self._speakers: set[str] = set()
        self._fields: dict[str, Field] = {}
        self._shown_changes: list[Field] = []
        self._marks: dict[int, Mapping[str, Any]] = {}
        self._summaries: list[StoredSummary] = []
        # Units by the id of each message, by the ref of each call, and by the model's id of their latest call.
        self._by_id: dict[str, int] = {}
        self._by_ref: dict[str, int] = {}
        self._by_call_id: dict[str, int] = {}
        self._changed: set[int] = set()

    @property
    def size(self) -> int:
        """In bytes, roughly. The messages themselves are the cache's."""
        return _EMPTY_BYTES + self._postings.size + _UNIT_BYTES * len(self._versions) + 300 * len(self._mentions)

    def add_message(self, message: Message) -> None:
        self._versions.append(message.version)
        place = self._place_of(message)
        if place is None:
            self._unusable[message.version] = "stray"
            return
        text = text_of(message.shared_body)
        if place == len(self._members):
            self._open(message, text)
        self._members[place].append(message)
        self._by_id[message.id] = place
        self._changed.add(place)
        if message.role not in SYSTEM_ROLES:
            self._newest = place
        fields = message.shared_body.items()
        others = [as_text(_plain(name, value)) for name, value in fields if value and name not in _NOT_INDEXED]
        self._index(place, message, "\n".join([text[:_INDEXED], *(other[:1000] for other in others)]))
        if marks := {name: value for name, value in message.shared_metadata.items() if name in _MARKS}:
            self._mark(place, marks)

    def add_field(self, entry: Mapping[str, Any], stored_at: int) -> None:
        name, value = entry["name"], entry.get("value")
        if name.startswith(MARK):
            if (place := self._by_id.get(name.removeprefix(MARK))) is not None and isinstance(value, dict):
                self._mark(place, value)
            return
        field = Field(name, value, bool(entry.get("short_lived")), stored_at, self._first_unsent())
        if is_shown(name):
            self._shown_changes.append(field)
        self._fields.pop(name, None)
        if value is not None:
            self._fields[name] = field

    def add_summary(self, entry_id: str, version: int, entry: Mapping[str, Any]) -> None:
        # By id: a rewind may have hidden its last message while it was being made, and a merge may have moved it.
        if (place := self._by_id.get(entry["last_id"])) is not None:
            parts = {name: entry[name] for name in ("goal", "confirmed", "open", "objects") if name in entry}
            last = self._members[place][0].version
            summary = Summary(version=version, first=self._versions[0], last=last, text=entry["text"], **parts)
            self._summaries.append(StoredSummary(entry_id, summary, place + 1))

    def history(self) -> History:
        self._settle()
        return History(
            version=self.version,
            units=self._units.copy(),
            notes=self._notes.copy(),
            starts=self._starts.copy(),
            largest=self._largest,
            postings=self._postings,
            mean_length=self._terms / (len(self._units) or 1),
            versions=self._versions.copy(),
            unusable=self._unusable.copy(),
            systems=self._systems.copy(),
            with_results=self._with_results.copy(),
            newest=self._newest,
            mentions=self._mentions.copy(),
            speakers=frozenset(self._speakers),
            fields=self._fields.copy(),
            shown_changes=self._shown_changes.copy(),
            marks=self._marks.copy(),
            summaries=self._summaries.copy(),
        )

    def _first_unsent(self) -> int:
        """The question or call that waits for an answer, or else the next unit. The last prompt ended before it."""
        for place in reversed(range(len(self._members))):
            opening = self._members[place][0]
            if opening.role not in SYSTEM_ROLES:
                is_answer = opening.role == "assistant" and self._with_results[-1:] != [place]
                return len(self._members) if is_answer else place
        return len(self._members)

    def _place_of(self, message: Message) -> int | None:
        """None for a result that answers no call."""
        if message.call_ref:
            return self._by_ref.get(lasting_part(message.call_ref))
        if message.role == "tool":
            return self._by_call_id.get(message.shared_body["tool_call_id"])
        if message.role == "function" and self._members and self._members[-1][0].shared_body.get("function_call"):
            return len(self._members) - 1
        return len(self._members)

    def _open(self, message: Message, text: str) -> None:
        place, body, is_user = len(self._members), message.shared_body, message.role == "user"
        self._members.append([])
        if message.role in SYSTEM_ROLES:
            self._systems.append(place)
        if body.get("tool_calls") or body.get("function_call"):
            self._with_results.append(place)
        for call in calls_in(body, message.version, message.id):
            self._by_ref[lasting_part(call.ref)] = self._by_call_id[call.id] = place
        if isinstance(name := body.get("name"), str) and message.role != "function":
            self._speakers.add(name)
        turn = (self._notes[-1].turn if place else 0) + is_user
        self._notes.append(Notes(turn, message.at.toordinal(), (), None, asks(text), False, 0))

    def _index(self, place: int, message: Message, text: str) -> None:
        found, given, intent = list[Entity](), list[str](), None
        try:
            if message.role not in SYSTEM_ROLES:
                found, given = annotate(text, message.shared_metadata, self._extractor)
            if message.role == "user" or "intent" in message.shared_metadata:
                intent = intent_of(text, message.shared_metadata, self._extractor)
        except Exception as error:
            # The message stays in the log, so this fault would fail every later prompt.
            logger.error("The extractor failed on version %d. %s", message.version, with_traceback(error))
        # Of a result that lists many things, no one is what the conversation is about.
        for entity in found if message.role != "tool" or len(found) <= _FEW_ENTITIES else ():
            self._mentions.pop(entity, None)
            self._mentions[entity] = place
        words, notes = terms(" ".join([text, *given])), self._notes[place]
        self._terms += len(words)
        odds, tells_time = salience(text, self._postings.add(place, words))
        tokens = sum(member.tokens for member in self._members[place])
        self._notes[place] = notes._replace(
            entities=notes.entities + tuple(value.casefold() for value in (*given, *(one.value for one in found))),
            intent=intent or notes.intent,
            tells_time=tells_time,
            worth=odds - price(tokens),
        )

    def _mark(self, place: int, marks: Mapping[str, Any]) -> None:
        self._marks[place] = {**self._marks.get(place, {}), **marks}

    def _settle(self) -> None:
        """Builds the units that are new or have gained a result."""
        for place in sorted(self._changed):
            opening, *results = self._members[place]
            self._units[place : place + 1] = [unit := unit_of(opening, results, self._counter)]
            self._largest = max(self._largest, unit.tokens)
            if results:
                for result in results:
                    self._unusable.pop(result.version, None)
                self._unusable |= dict.fromkeys(unit.superseded, "superseded")
        if self._changed:
            del self._starts[min(self._changed) + 1 :]
            for unit in self._units[len(self._starts) - 1 :]:
                self._starts.append(self._starts[-1] + unit.tokens)
        self._changed.clear()


def is_shown(field_name: str) -> bool:
    return field_name in SHOWN_STATE or field_name.startswith(ENTITY)


def _plain(name: str, value: Any) -> object:
    """A call's arguments are JSON within JSON, whose escapes would split its words."""
    if name != "tool_calls":
        return value
    return " ".join(f"{call.name} {call.arguments}" for call in calls_in({name: value}, 0, ""))
