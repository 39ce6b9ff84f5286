"""All that one prompt is made from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from ctxwire.assembly.fitting.fitter import Fitter
from ctxwire.assembly.layout.frames import Block, document_block
from ctxwire.assembly.policies.base import IndexedPast
from ctxwire.assembly.policies.plans import Plan
from ctxwire.assembly.prompt import Without
from ctxwire.assembly.timeline.history import History
from ctxwire.assembly.timeline.state import Moment
from ctxwire.assembly.timeline.units import Item, Unit
from ctxwire.counting import REPLY_PRIMING
from ctxwire.formats.costs import MessageCounter
from ctxwire.formats.neutral import NeutralMessage
from ctxwire.model.entities import Extractor
from ctxwire.model.header import Document

# Every prompt keeps the opening system messages, so an endless run of them would leave no prompt possible.
_MOST_OPENING_SYSTEMS = 50
_LEAST_UNIT_TOKENS = 20


class Loaded(NamedTuple):
    """A document, and the place of the unit before which it was loaded."""

    document: Document
    before: int


@dataclass(kw_only=True)
class Job:
    """The inputs of one prompt, and what follows from them directly."""

    history: History
    plan: Plan
    budget: int
    # The part of the budget that the messages cannot use: the tools, the reserve for the reply, and the correction.
    overhead: int
    system: Sequence[NeutralMessage]
    # The definitions of the tools, as one text.
    tools: str
    # The documents of this call, and those that the conversation has loaded.
    given: Sequence[Document]
    loaded: Sequence[Loaded]
    query: str
    moment: Moment
    fitter: Fitter
    extractor: Extractor
    tool_weights: Mapping[str, float]
    # How far the meaning of some units stands out as near to the query's, in standard deviations.
    similarity: Mapping[int, float]
    without: Without
    # What the user's other conversations have for the query, and the tokens that are kept free for it.
    memory: Block | None = None
    memory_room: int = 0
    # By the window's start and the room. Assembly may begin again, and need not rank again.
    pasts: dict[tuple[int, int], IndexedPast] = field(default_factory=dict)

    @property
    def limit(self) -> int:
        """The most that the messages may cost."""
        return self.budget - self.overhead

    @property
    def trim_line(self) -> int:
        """The cost of the messages above which a conversation is trimmed."""
        return int(self.plan.trim_at * self.budget) - self.overhead

    @property
    def counter(self) -> MessageCounter:
        return self.fitter.counter

    @cached_property
    def documents(self) -> list[Document]:
        """The given documents and then the loaded ones, with no id twice and no text twice."""
        return _distinct([*self.given, *(loaded.document for loaded in self.loaded)])

    @cached_property
    def document_tokens(self) -> dict[str, int]:
        """What each document costs in its frame, by its id."""
        return {document.id: self.counter.text(document_block(document).text) for document in self.documents}

    def placed_documents(self) -> list[Loaded]:
        """Returns the documents with their places in a whole prompt. The given ones go before the newest turn."""
        given_ids = {document.id for document in self.given}
        sent = {document.id: document for document in self.documents}
        placed = [
            Loaded(document, before)
            for document, before in self.loaded
            if document.id not in given_ids and sent.get(document.id) is document
        ]
        return placed + [Loaded(document, self.turn_start) for document in self.given if document.id in sent]

    @cached_property
    def opening_systems(self) -> list[int]:
        """The places of the first unbroken run of stored system messages."""
        systems = self.history.notes.systems[:_MOST_OPENING_SYSTEMS]
        return [place for position, place in enumerate(systems) if place == systems[0] + position]

    @cached_property
    def kept_systems(self) -> list[int]:
        """The places of the stored system messages that every prompt keeps: the first run, and the last one."""
        return sorted({*self.opening_systems, *self.history.notes.systems[-1:]})

    @cached_property
    def system_items(self) -> list[Item]:
        """The given system prompt, unless the conversation begins with the same."""
        stored = [self.history.units[place].items[0].message.text.strip() for place in self.opening_systems]
        new = [message for message in self.system if message.text.strip() not in stored]
        return [Item(message, (), self.counter.message(message)) for message in new]

    @cached_property
    def fixed_tokens(self) -> int:
        """What the prompt costs with no stored message in it."""
        return REPLY_PRIMING + sum(item.tokens for item in self.system_items)

    @cached_property
    def turn_start(self) -> int:
        """The place where the newest turn starts."""
        return turn_start(self.history)

    @cached_property
    def results_with_newest(self) -> list[int]:
        """The place of the results that came in one message with the newest words, if any did."""
        history = self.history
        if history.notes.newest is None or history.units[history.notes.newest].opening.piece is None:
            return []
        version = history.units[history.notes.newest].opening.version
        last_calls = history.notes.with_results[-1:]
        return [place for place in last_calls if place > self.turn_start and version in history.units[place].versions]

    @cached_property
    def turn(self) -> dict[int, Unit]:
        """The units of the newest turn by place, with their sealed reasoning.

        The attachments of its question and of its newest message are required. Its other results have been seen.
        """
        history = self.history
        places = range(self.turn_start, len(history.units))
        if history.starts[-1] - history.starts[self.turn_start] > self.limit:
            # Each unit costs some tokens however it is cut, so the rest of a long turn need not be read.
            places = places[-(max(self.limit, 0) // _LEAST_UNIT_TOKENS + 1) :]
        history.units.require(places)
        units = {place: history.units[place].with_sealed() for place in places}
        if history.notes.newest is not None:
            for place in {self.turn_start, history.notes.newest, *self.results_with_newest}:
                unit = history.units[place].with_sealed()
                units[place] = unit if unit.simple else Unit([item.requiring_attachments() for item in unit.items])
        return units


def turn_start(history: History, before: int | None = None) -> int:
    """Returns the place of the newest user message, or of the last one before the place `before`.

    Words that came in one message with results begin no turn. With no other user message, an earlier turn starts at 0
    and the newest turn at the newest message.
    """
    end = len(history.units) if before is None else before
    for place in history.questions_before(end):
        if history.units[place].opening.piece is None:
            return place
    if before is not None:
        return 0
    return end if history.notes.newest is None else history.notes.newest


def newest_question(history: History) -> str:
    """Returns what the user has said in the newest turn."""
    start = turn_start(history)
    places = takewhile(lambda place: place >= start, history.questions_before(len(history.units)))
    return "\n".join([question_at(history, place) for place in sorted(places)])


def question_at(history: History, place: int) -> str:
    """Returns the text of the unit's first message, or "" for a place past the end."""
    return history.units[place].items[0].message.text if place < len(history.units) else ""


def _distinct(documents: Iterable[Document]) -> list[Document]:
    by_id: dict[str, Document] = {}
    for document in documents:
        by_id.setdefault(document.id, document)
    by_text: dict[str, Document] = {}
    for document in by_id.values():
        by_text.setdefault(document.text.strip(), document)
    return list(by_text.values())
