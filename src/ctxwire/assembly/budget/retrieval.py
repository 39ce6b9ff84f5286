"""Chooses what varies with the query: the state, recalled messages and documents."""

from collections.abc import Container, Iterable, Iterator
from itertools import chain

from ctxwire.assembly.budget.allocation import (
    DOCUMENTS,
    LASTING_SHARE,
    PARTS_SHARE,
    RECALL,
    STATE,
    STRONG_MATCHES_SHARE,
)
from ctxwire.assembly.budget.offers import (
    STRONG,
    Offer,
    may_fit,
    named_offers,
    past_of,
    pinned_places,
    ranked_offers,
    read_ahead,
    worth_taking,
)
from ctxwire.assembly.budget.result_shares import result_floor
from ctxwire.assembly.budget.result_weights import Importance
from ctxwire.assembly.job import Job
from ctxwire.assembly.layout import frames
from ctxwire.assembly.layout.frames import DAY_TOKENS, FRAME_TOKENS, LABEL_TOKENS
from ctxwire.assembly.layout.trimmed import Selection
from ctxwire.assembly.policies.base import IndexedPast
from ctxwire.assembly.policies.recall import Recall
from ctxwire.assembly.policies.simple import Window
from ctxwire.assembly.prompt import Reason
from ctxwire.assembly.recall.excerpts import MOST_LASTING_TOKENS, MOST_PART_TOKENS, lasting_part, marked, matching_part
from ctxwire.assembly.timeline.state import field_line, state_lines
from ctxwire.assembly.timeline.timeline import is_shown
from ctxwire.assembly.timeline.units import Item, Unit
from ctxwire.counting import MESSAGE_OVERHEAD
from ctxwire.formats.neutral import Text
from ctxwire.model.header import DOCUMENT_KINDS, Document
from ctxwire.ranking import bm25

# A message or a line of the state that is cut to fewer tokens says too little.
WORTH_CUTTING = 80
_MOST_LASTING = 60
# A shorter stretch of a long message says too little.
_LEAST_PART_TOKENS = 40
# The share of the room that one recalled message is cut to, and that its results may claim of what is free.
_ITEM_SHARE = 0.4
# A result that the query names is likely to hold the answer, so it may claim more.
_REFERRED_SHARE = 0.8
# The share of what is free that a document is cut to, which leaves something for the next.
_CUT_DOCUMENT_SHARE = 0.6
# Recall ends once more offers than this have not fitted.
_MOST_MISSES = 25
# Mere filling counts as this many misses, since skipping ahead would only scatter short, unrelated messages.
_MISSES_FOR_FILLING = 8
# The state's need is estimated from its latest lines, which bounds the work.
_MOST_STATE_LINES = 50

# What `frames` adds, in tokens, roughly.
_STATE_FRAME_TOKENS = 8
_NEWLINE_TOKENS = 1


def essentials_need(job: Job) -> int:
    """Returns the room in which the state, the pinned messages and the documents would all fit."""
    history = job.history
    need = sum(job.document_tokens.values()) + len(job.documents) * _NEWLINE_TOKENS
    lines = [field_line(field) for name, field in history.notes.fields.items() if is_shown(name)][-_MOST_STATE_LINES:]
    if lines:
        state_tokens = sum(job.counter.texts(lines)) + len(lines) * _NEWLINE_TOKENS + FRAME_TOKENS
        # The state gets only its share of whatever is reserved.
        need += int(state_tokens / STATE.share)
    for place in pinned_places(job):
        need += history.tokens_of(place) + FRAME_TOKENS + DAY_TOKENS
    return need


class Retrieval:
    """Adds the state, recalled units and documents to a selection, within `room`.

    A recalled result is paid for at its floor. It claims some more tokens, which stay unspent for it to grow into.
    """

    def __init__(self, job: Job, importance: Importance, chosen: Selection, room: int) -> None:
        self._job = job
        self._importance = importance
        self._chosen = chosen
        self._room = room
        self.spent = 0
        self._claimed = 0
        self._days: set[int] = set()
        # Of the units that are recalled only in part.
        self._part_costs: dict[int, int] = {}
        self._document_costs: dict[str, int] = {}
        # The documents that do not fit whole, and those of them that wait for the valued messages.
        self._cut: list[Document] = []
        self._waiting: list[Document] = []

    def fill(self, skip: Container[int]) -> None:
        """`skip` has the places of the units that are in the prompt already, with nothing left out."""
        self._add_state()
        job = self._job
        offers: Iterator[Offer] = iter(())
        if not isinstance(job.plan.policy, Window):
            past = past_of(job, self._chosen.window_start, self._room - self.spent)
            offers = worth_taking(job.history, named_offers(job, self._importance), past, skip)
            # What is left of these goes after the documents, and the policy's own offers after that.
            offers = self._add_strong_matches(offers)
            if isinstance(job.plan.policy, Recall):
                read_ahead(job.history, past, _MOST_LASTING)
                self._add_lasting(past, skip)
                self._add_parts(past, skip)
            offers = chain(offers, worth_taking(job.history, ranked_offers(job, past), past, skip))
        if job.documents:
            offers = self._add_strong_matches(offers)
            self._add_documents()
        self._add_units(offers)
        self._add_waiting_documents()

    def grow_documents(self, spare: int) -> None:
        """Shares `spare` among the documents that were cut or left out."""
        for done, document in enumerate(self._cut):
            if spare < DOCUMENTS.minimum:
                return
            even_share = spare // (len(self._cut) - done)
            room = self._document_costs.get(document.id, 0) + max(even_share, DOCUMENTS.minimum)
            spare -= self._put_document(document, room, room)

    @property
    def _free(self) -> int:
        return self._room - self.spent - self._claimed

    def _add_state(self) -> None:
        job = self._job
        chosen = self._chosen
        lines, chosen.ended = state_lines(job.history, job.query, job.moment, chosen.window_start)
        allowance = max(STATE.share_of(self._room), min(self._room, STATE.minimum)) - _STATE_FRAME_TOKENS
        for line, cost in zip(lines, job.counter.texts(lines), strict=True):
            if cost >= allowance >= WORTH_CUTTING:
                # Half is left for the lines after it.
                line = job.fitter.shrink_text(line, allowance // 2)
                cost = job.counter.text(line)
            if cost < allowance:
                self.spent += cost + (_NEWLINE_TOKENS if chosen.state else _STATE_FRAME_TOKENS)
                allowance -= cost + _NEWLINE_TOKENS
                chosen.state.append(line)

    def _add_lasting(self, past: IndexedPast, skip: Container[int]) -> None:
        """Adds what the user has asked for from now on, or said of themselves, whatever the query."""
        units = self._job.history.units
        places = [place for place in past.ranking.lasting if place not in skip][:_MOST_LASTING]
        units.require(places)
        most = self.spent + self._room * LASTING_SHARE
        seen = set()
        for place in places:
            unit = units[place]
            text = unit.items[0].message.text
            span = lasting_part(text, unit.tokens)
            words = text[slice(*span)].strip().casefold()
            if words not in seen:
                seen.add(words)
                self._add_part(place, span, "lasting", min(most - self.spent, MOST_LASTING_TOKENS))

    def _add_parts(self, past: IndexedPast, skip: Container[int]) -> None:
        """Adds the best stretch of the long messages that match best. They would not be worth their tokens whole."""
        tokens = min(int(self._room * PARTS_SHARE), MOST_PART_TOKENS)
        places = [place for place in past.ranking.long if place not in skip]
        places = places[: int(self._room * PARTS_SHARE) // MOST_PART_TOKENS or 1]
        if tokens < _LEAST_PART_TOKENS:
            return
        units = self._job.history.units
        units.require(places)
        for place in places:
            opening = units[place].items[0]
            text = opening.message.text
            span = matching_part(text, opening.tokens, past.search.worth_by_term, tokens)
            self._add_part(place, span, "recalled", 2 * tokens)

    def _add_part(self, place: int, span: tuple[int, int], reason: Reason, most: float) -> None:
        unit = self._job.history.units[place]
        if place in self._chosen.recalled or unit.results:
            return
        item = unit.items[0]
        text = marked(item.message.text, *span)
        if text != item.message.text.strip():
            item = item.changed(item.message.with_parts([Text(text)]), self._job.counter)
        cost = self._cost_when_quoted(item)
        if cost <= min(most, self._free - self._framing(place)):
            self._put_unit(place, Unit([item]), reason, cost)
            if item.compressed:
                self._part_costs[place] = cost

    def _add_strong_matches(self, offers: Iterator[Offer]) -> Iterator[Offer]:
        """Takes offers until one is weak or they have had their share. Returns the offers that are left."""
        for_documents = self._room * (1 - STRONG_MATCHES_SHARE) if self._job.documents else 0
        for offer in offers:
            if offer.value < STRONG or (self._chosen.recalled and self._free < for_documents):
                return chain([offer], offers)
            self._add_unit(offer)
        return offers

    def _add_units(self, offers: Iterable[Offer]) -> None:
        misses = 0
        for offer in offers:
            is_filling = not offer.value
            if is_filling and self._waiting:
                self._add_waiting_documents()
            if not (self._add_simple(offer) or self._add_unit(offer)):
                misses += _MISSES_FOR_FILLING if is_filling else 1
            if misses > _MOST_MISSES or self._free < RECALL.minimum:
                return

    def _add_simple(self, offer: Offer) -> bool:
        """Does what `_add_unit` does for the usual offer, which needs no cut and no more framing."""
        place = offer.place
        history = self._job.history
        recalled = self._chosen.recalled
        unit = history.units[place]
        if not unit.simple or place in recalled or history.days[place] not in self._days:
            return False
        cost = self._cost_when_quoted(unit.simple)
        if cost > self._free:
            return False
        self.spent += cost
        recalled[place] = unit
        self._chosen.recall_reasons[place] = offer.reason
        return True

    def _add_unit(self, offer: Offer) -> bool:
        """Returns whether the unit is now among the recalled. It takes the place of any part of it."""
        job = self._job
        part_cost = self._part_costs.get(offer.place, 0)
        if offer.place in self._chosen.recalled and not part_cost:
            return True
        free = self._free + part_cost - self._framing(offer.place)
        if not may_fit(job.history, offer, free, can_be_cut=not part_cost):
            return False
        unit = job.history.units[offer.place]
        results = unit.results
        opening, opening_cost = self._fit_opening(unit, offer.value, free)
        floors = sum(result_floor(result, job.fitter) for result in results)
        cost = opening_cost + floors
        if cost > free:
            return False
        self._put_unit(offer.place, Unit([opening, *results]), offer.reason, cost - part_cost)
        self._part_costs.pop(offer.place, None)
        if results and offer.value >= STRONG:
            need = sum(result.tokens for result in results) - floors
            share = _REFERRED_SHARE if offer.reason == "referred" else _ITEM_SHARE
            self._claimed += min(need, int((free - cost) * share))
        return True

    def _framing(self, place: int) -> int:
        """Returns what one more unit costs beside its own text."""
        for_day = 0 if self._job.history.days[place] in self._days else DAY_TOKENS
        return for_day + (0 if self._chosen.recalled else FRAME_TOKENS)

    def _put_unit(self, place: int, unit: Unit, reason: Reason, cost: int) -> None:
        self.spent += cost + self._framing(place)
        self._chosen.recalled[place] = unit
        self._chosen.recall_reasons.setdefault(place, reason)
        self._days.add(self._job.history.days[place])

    def _fit_opening(self, unit: Unit, value: float, free: int) -> tuple[Item, int]:
        """Returns the unit's first message and its cost. Only a call or a strong match is ever cut."""
        opening = unit.items[0]
        cost = self._cost_when_quoted(opening)
        allowance = min(free, max(int(self._room * _ITEM_SHARE), WORTH_CUTTING))
        is_long_call = cost > allowance and unit.results
        is_long_match = cost > free and value >= STRONG and allowance >= WORTH_CUTTING
        if is_long_call or is_long_match:
            fitter = self._job.fitter
            opening = fitter.fit(opening, max(allowance, fitter.least(opening)))
            cost = self._cost_when_quoted(opening)
        return opening, cost

    def _cost_when_quoted(self, item: Item) -> int:
        # Plain text need not be counted again, unless it has a "<", which may be escaped and then takes more tokens.
        if item.is_plain_text and "<" not in item.message.text:
            return item.tokens - MESSAGE_OVERHEAD + LABEL_TOKENS
        return self._job.counter.text(frames.Block("recalled", frames.quote_item(item)).text)

    def _add_documents(self) -> None:
        job = self._job
        ranked = bm25(job.query, [document.text for document in job.documents])
        scores = {document.id: score for document, score in zip(job.documents, ranked, strict=True)}

        def priority(document: Document) -> tuple[object, ...]:
            # Knowledge that shares no word with the query is no answer to it. What is known of the user seldom does.
            is_unrelated = document.kind == "knowledge" and not scores[document.id]
            return is_unrelated, DOCUMENT_KINDS.index(document.kind), -scores[document.id]

        for document in sorted(job.documents, key=priority):
            fits = job.document_tokens[document.id] < self._free
            if not fits:
                self._cut.append(document)
            if fits or scores[document.id]:
                self._add_document(document)
            else:
                # "Summarise it" shares no word with its document, which is still worth more than mere filling.
                self._waiting.append(document)

    def _add_waiting_documents(self) -> None:
        while self._waiting:
            self._add_document(self._waiting.pop(0))

    def _add_document(self, document: Document) -> None:
        allowance = max(int(self._free * _CUT_DOCUMENT_SHARE), DOCUMENTS.minimum)
        self.spent += self._put_document(document, self._free, allowance)

    def _put_document(self, document: Document, room: int, allowance: int) -> int:
        """Puts it in whole if there is room, or else cut to the allowance. Returns the tokens that this adds."""
        job = self._job
        block = frames.document_block(document)
        cost = job.document_tokens[document.id] + _NEWLINE_TOKENS
        if cost > room >= DOCUMENTS.minimum:
            frame_tokens = job.counter.text(frames.document_block(document, "").text) + 2 * _NEWLINE_TOKENS
            # It is escaped first, since that adds tokens.
            text = job.fitter.shrink_text(frames.escaped_text(document), allowance - frame_tokens)
            block = frames.document_block(document, text)
            cost = job.counter.text(block.text) + _NEWLINE_TOKENS
        if cost > room:
            return 0
        added = cost - self._document_costs.get(document.id, 0)
        self._chosen.documents[document.id] = block
        self._document_costs[document.id] = cost
        return added
