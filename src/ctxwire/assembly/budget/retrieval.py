"""What varies with the query: the state, recalled messages and documents."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from ctxwire.assembly.budget.result_shares import floor_of
from ctxwire.assembly.budget.result_weights import Importance
from ctxwire.assembly.job import Job, question_at
from ctxwire.assembly.layout import frames
from ctxwire.assembly.layout.frames import Block
from ctxwire.assembly.policies.base import Past
from ctxwire.assembly.policies.simple import Window
from ctxwire.assembly.prompt import Reason
from ctxwire.assembly.timeline.extractor import annotate, intent_of
from ctxwire.assembly.timeline.state import line_of, state_lines
from ctxwire.assembly.timeline.timeline import is_shown
from ctxwire.assembly.timeline.units import Item, Unit
from ctxwire.counting import MESSAGE_OVERHEAD
from ctxwire.errors import InvalidConfig
from ctxwire.model.entities import Entity
from ctxwire.model.header import DOCUMENT_KINDS, Document
from ctxwire.ranking import bm25
from ctxwire.telemetry.logs import with_traceback

logger = logging.getLogger("ctxwire")

_STATE_SHARE, _ITEM_SHARE, _ASIDE_SHARE = 0.25, 0.4, 0.25
_MOST_LINES = 50
# Where there are documents, history takes this much before them, and only with passages of at least this value.
_BEFORE_DOCUMENTS, _STRONG = 0.6, 0.5
_WORTH_CUTTING = 80
# Of the room, for a document that does not fit.
_CUT_SHARE = 0.6
_PATIENCE = 25
_FRAME_TOKENS, _DAY_TOKENS = 18, 7

_Offer = tuple[int, float, Reason]


def set_aside(job: Job, room: int) -> int:
    """What a long turn or window must leave of the room for the state, pinned messages and documents."""
    history = job.history
    shown = [line_of(field) for name, field in history.fields.items() if is_shown(name)][-_MOST_LINES:]
    wanted = sum(job.document_tokens.values()) + len(job.documents)
    if shown:
        wanted += int((sum(job.counter.texts(shown)) + len(shown) + _FRAME_TOKENS) / _STATE_SHARE)
    for place in _pinned(job, job.turn_start):
        wanted += history.units[place].tokens + _FRAME_TOKENS + _DAY_TOKENS
    return min(wanted, int(max(room, 0) * _ASIDE_SHARE))


def _pinned(job: Job, end: int) -> list[int]:
    """The newest first."""
    marks = {} if isinstance(job.plan.policy, Window) else job.history.marks
    return sorted((place for place in marks if marks[place].get("pinned") and place < end), reverse=True)


class Retrieval:
    """Fills `room`. Results are admitted at their floor, and `claimed` is held back for them to grow into."""

    def __init__(self, job: Job, importance: Importance, room: int) -> None:
        self._job, self._importance = job, importance
        self._room = self.left = room
        self.claimed = 0
        self.state: list[str] = []
        self.ended: list[Entity] = []
        # In the order in which they were chosen.
        self.units: dict[int, Unit] = {}
        self.reasons: dict[int, Reason] = {}
        self.documents: dict[str, Block] = {}
        self._days: set[int] = set()
        self._costs: dict[str, int] = {}
        # The documents that do not fit whole, and those of them that wait for the valued messages.
        self._cut: list[Document] = []
        self._waiting: list[Document] = []

    def fill(self, end: int, window: int, whole: Mapping[int, object]) -> None:
        """From the units before `end`. Those in `whole` are in the prompt with nothing left out."""
        self._add_state(window)
        offers: Iterator[_Offer] = (offer for offer in self._offers(end, window) if offer[0] not in whole)
        offers = (offer for offer in offers if offer[0] < window or offer[1] >= _STRONG)
        if self._job.documents:
            offers = self._add_strong(offers)
            self._add_documents()
        self._add_units(offers)
        self._add_waiting()

    def blocks(self) -> list[Block]:
        notes = self._job.history.notes
        dated = [(self.units[place], notes[place].day) for place in sorted(self.units)]
        return [
            *([frames.state_block(self.state)] if self.state else []),
            *([frames.recalled_block(dated, self._job.moment.now.toordinal())] if dated else []),
            *self.documents.values(),
        ]

    def grow_documents(self, spare: int) -> None:
        """Those that were cut or left out share what nothing else has used."""
        for done, document in enumerate(self._cut):
            if spare < _WORTH_CUTTING:
                return
            room = self._costs.get(document.id, 0) + max(spare // (len(self._cut) - done), _WORTH_CUTTING)
            spare -= self._put_document(document, room, room)

    def give_up(self) -> bool:
        """The least valuable thing in it, if it has any."""
        for chosen in (self.units, self.documents):
            if chosen:
                chosen.popitem()
                return True
        return bool(self.state and self.state.pop())

    def _add_state(self, window: int) -> None:
        job = self._job
        lines, self.ended = state_lines(job.history, job.query, job.moment, window)
        allowance = max(int(self._room * _STATE_SHARE), min(self._room, 60)) - 8
        for line, cost in zip(lines, job.counter.texts(lines), strict=True):
            if cost >= allowance >= _WORTH_CUTTING:
                line = job.fitter.shrink_text(line, allowance // 2)
                cost = job.counter.text(line)
            if cost < allowance:
                self.left -= cost + (1 if self.state else 8)
                allowance -= cost + 1
                self.state.append(line)

    def _offers(self, end: int, window: int) -> Iterator[_Offer]:
        job = self._job
        if isinstance(job.plan.policy, Window):
            return
        yield from ((place, 1, "pinned") for place in _pinned(job, end))
        yield from ((place, 1, "referred") for place in self._importance.referred_to() if place < end)
        best = 0.0
        for place, value in job.plan.policy.rank(self._past(end, window)):
            if not isinstance(place, int) or not 0 <= place < end:
                raise InvalidConfig(f"The policy ranked {place!r:.40}, and the places are 0 to {end - 1}.")
            best = max(best, value)
            yield place, value / (best or 1), "recalled" if value > 0 else "spare"

    def _past(self, end: int, window: int) -> Past:
        job, history = self._job, self._job.history
        is_newest = end < len(history.units) and job.query == question_at(history, end)
        metadata = history.units[end].opening.shared_metadata if is_newest else {}
        found, given, intent = list[Entity](), list[str](), None
        try:
            found, given = annotate(job.query, metadata, job.extractor)
            intent = intent_of(job.query, metadata, job.extractor)
        except Exception as error:
            logger.error("The extractor failed on the query. %s", with_traceback(error))
        return Past(
            history,
            length=end,
            window=window,
            room=self.left,
            query=job.query,
            entities=[value.casefold() for value in (*given, *(entity.value for entity in found))],
            intent=intent,
            now=job.moment.now,
            similarity=job.similarity,
        )

    def _add_strong(self, offers: Iterator[_Offer]) -> Iterator[_Offer]:
        """Returns the offers that are left."""
        for offer in offers:
            if offer[1] < _STRONG or (self.units and self.left - self.claimed < self._room * (1 - _BEFORE_DOCUMENTS)):
                return chain([offer], offers)
            self._add_unit(*offer)
        return offers

    def _add_units(self, offers: Iterable[_Offer]) -> None:
        misses = 0
        for offer in offers:
            if self._waiting and not offer[1]:
                self._add_waiting()
            if not self._add_unit(*offer):
                # Skipping ahead would only scatter short, unrelated messages over the past.
                misses += 1 if offer[1] else _PATIENCE // 3
            if misses > _PATIENCE or self.left - self.claimed < 6:
                return

    def _add_unit(self, place: int, value: float, reason: Reason) -> bool:
        if place in self.units:
            return True
        job, room = self._job, self.left - self.claimed
        unit, day = job.history.units[place], job.history.notes[place].day
        extra = _FRAME_TOKENS * (not self.units) + _DAY_TOKENS * (day not in self._days)
        opening, cost = unit.items[0], self._cost(unit.items[0])
        allowance = min(room - extra, max(int(self._room * _ITEM_SHARE), _WORTH_CUTTING))
        is_worth_cutting = (value >= _STRONG and allowance >= _WORTH_CUTTING) or unit.results
        if is_worth_cutting and cost > (allowance if unit.results else room - extra):
            opening = job.fitter.fit(opening, max(allowance, job.fitter.least(opening)))
            cost = self._cost(opening)
        floors = sum(floor_of(item, job.fitter) for item in unit.results)
        if (cost := cost + floors + extra) > room:
            return False
        self.units[place], self.reasons[place] = Unit([opening, *unit.results]), reason
        self._days.add(day)
        self.left -= cost
        if value >= _STRONG:
            need = sum(item.tokens for item in unit.results) - floors
            self.claimed += min(need, int((room - cost) * (0.8 if reason == "referred" else _ITEM_SHARE)))
        return True

    def _cost(self, item: Item) -> int:
        # A "<" may be escaped, which takes more tokens.
        if len(item.body) == 2 and isinstance(text := item.body.get("content"), str) and "<" not in text:
            # Its label costs about as much as a message's overhead.
            return item.tokens - MESSAGE_OVERHEAD + 3
        return self._job.counter.text(Block("recalled", list(frames.quoted(Unit([item])))).text)

    def _add_documents(self) -> None:
        job = self._job
        scores = dict(
            zip((one.id for one in job.documents), bm25(job.query, [one.text for one in job.documents]), strict=True)
        )

        def priority(document: Document) -> tuple[object, ...]:
            # Knowledge that shares no word with the query is no answer to it. What is known of the user seldom does.
            is_unrelated = document.kind == "knowledge" and not scores[document.id]
            return is_unrelated, DOCUMENT_KINDS.index(document.kind), -scores[document.id]

        for document in sorted(job.documents, key=priority):
            fits = job.document_tokens[document.id] < self.left - self.claimed
            if not fits:
                self._cut.append(document)
            if fits or scores[document.id]:
                self._add_document(document)
            else:
                # "Summarise it" shares no word with its document, which is still worth more than mere filling.
                self._waiting.append(document)

    def _add_waiting(self) -> None:
        while self._waiting:
            self._add_document(self._waiting.pop(0))

    def _add_document(self, document: Document) -> None:
        room = self.left - self.claimed
        self.left -= self._put_document(document, room, max(int(room * _CUT_SHARE), _WORTH_CUTTING))

    def _put_document(self, document: Document, room: int, allowance: int) -> int:
        """Whole if there is room, or else cut to the allowance. Returns the tokens that this adds."""
        job, block = self._job, frames.document_block(document)
        cost = job.document_tokens[document.id] + 1
        if cost > room >= _WORTH_CUTTING:
            allowance -= job.counter.text(frames.document_block(document, "").text) + 2
            # Escaped first, since that adds tokens.
            block = frames.document_block(document, job.fitter.shrink_text(frames.escaped_text(document), allowance))
            cost = job.counter.text(block.text) + 1
        if cost > room:
            return 0
        added = cost - self._costs.get(document.id, 0)
        self.documents[document.id], self._costs[document.id] = block, cost
        return added
