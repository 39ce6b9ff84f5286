"""All that one prompt is made from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ctxwire.assembly.budget.fitter import Fitter
from ctxwire.assembly.layout.frames import document_block
from ctxwire.assembly.policies.plans import Plan
from ctxwire.assembly.timeline.state import Moment
from ctxwire.assembly.timeline.timeline import History
from ctxwire.assembly.timeline.units import Item
from ctxwire.counting import REPLY_PRIMING, TokenCounter
from ctxwire.model.entities import Extractor
from ctxwire.model.header import Document
from ctxwire.model.messages import text_of


class Loaded(NamedTuple):
    document: Document
    # The unit before which it was loaded.
    before: int


@dataclass(frozen=True, kw_only=True)
class Job:
    """`overhead` is the part of the budget that the messages cannot use."""

    history: History
    plan: Plan
    budget: int
    overhead: int
    system: str | None
    # Those of this call, and those that the conversation has loaded.
    given: Sequence[Document]
    loaded: Sequence[Loaded]
    query: str
    moment: Moment
    fitter: Fitter
    extractor: Extractor
    tool_weights: Mapping[str, float]
    # How far the meaning of some units stands out as near to the query's, in standard deviations.
    similarity: Mapping[int, float]

    @property
    def limit(self) -> int:
        return self.budget - self.overhead

    @property
    def trim_line(self) -> int:
        """For the messages."""
        return int(self.plan.trim_at * self.budget) - self.overhead

    @property
    def counter(self) -> TokenCounter:
        return self.fitter.counter

    @cached_property
    def documents(self) -> list[Document]:
        """No id twice and no text twice."""
        return _distinct([*self.given, *(document for document, _ in self.loaded)])

    @cached_property
    def document_tokens(self) -> dict[str, int]:
        """In their frames."""
        return {document.id: self.counter.text(document_block(document).text) for document in self.documents}

    @cached_property
    def opening_systems(self) -> list[int]:
        """The first run of stored system messages."""
        systems = self.history.systems
        return [place for position, place in enumerate(systems[:50]) if place == systems[0] + position]

    @cached_property
    def system_items(self) -> list[Item]:
        """The given system prompt, unless the conversation begins with the same."""
        stored = (text_of(self.history.units[place].items[0].body).strip() for place in self.opening_systems)
        if not self.system or self.system.strip() in stored:
            return []
        return [Item(body := {"role": "system", "content": self.system}, None, self.counter.message(body))]

    @cached_property
    def fixed_tokens(self) -> int:
        return REPLY_PRIMING + sum(item.tokens for item in self.system_items)

    @cached_property
    def turn_start(self) -> int:
        return turn_start(self.history)


def turn_start(history: History, before: int | None = None) -> int:
    """The place of the newest user message, or of the one before that place. With none, of the newest message."""
    units = history.units
    asked = (
        place for place in reversed(range(len(units) if before is None else before)) if units[place].role == "user"
    )
    return next(asked, 0 if before is not None else len(units) if history.newest is None else history.newest)


def question_at(history: History, place: int) -> str:
    return text_of(history.units[place].items[0].body) if place < len(history.units) else ""


def _distinct(documents: Iterable[Document]) -> list[Document]:
    by_id: dict[str, Document] = {}
    for document in documents:
        by_id.setdefault(document.id, document)
    by_text: dict[str, Document] = {}
    for document in by_id.values():
        by_text.setdefault(document.text.strip(), document)
    return list(by_text.values())
