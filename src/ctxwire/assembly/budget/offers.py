"""The earlier units that a trimmed prompt could recall, the most wanted first."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ctxwire.assembly.budget.result_weights import Importance
from ctxwire.assembly.index.signs import MAKES_CALLS
from ctxwire.assembly.job import Job, question_at
from ctxwire.assembly.policies.base import IndexedPast, Past
from ctxwire.assembly.policies.recall import Recall
from ctxwire.assembly.policies.simple import Window
from ctxwire.assembly.prompt import Reason
from ctxwire.assembly.recall.ranking import LONG_TOKENS
from ctxwire.assembly.timeline.extractor import find_entities, find_intent
from ctxwire.assembly.timeline.history import History
from ctxwire.assembly.timeline.state import entities_named_by, extracted_entities, supplied_entities
from ctxwire.counting import MESSAGE_OVERHEAD
from ctxwire.errors import InvalidConfig

# An offer with this much of the best value is a strong match: it goes before documents, and is cut if it must be.
STRONG = 0.5
# Offers are read in runs of this many times the room, so that one read is mostly enough.
_READ_AHEAD = 1.3
_LEAST_READ_AHEAD = 28
# "My contract" means one of the last few.
_MOST_MEANT = 3


@dataclass(slots=True)
class Offer:
    """A unit that could be recalled. The best has a value of 1, and mere filling has 0."""

    place: int
    value: float
    reason: Reason


def pinned_places(job: Job) -> list[int]:
    """Returns those before the newest turn, the latest first."""
    if isinstance(job.plan.policy, Window):
        return []
    pinned = [place for place, marks in job.history.notes.marks.items() if marks.get("pinned")]
    return sorted((place for place in pinned if place < job.turn_start), reverse=True)


def named_offers(job: Job, importance: Importance) -> Iterator[Offer]:
    """Yields pinned units, and then results that the query names."""
    for place in pinned_places(job):
        yield Offer(place, 1, "pinned")
    for place in importance.referred_to():
        if place < job.turn_start:
            yield Offer(place, 1, "referred")


def ranked_offers(job: Job, past: Past) -> Iterator[Offer]:
    best = 0.0
    length = len(past)
    for place, value in job.plan.policy.rank(past):
        if not isinstance(place, int) or not 0 <= place < length:
            raise InvalidConfig(f"The policy ranked {place!r:.40}, and the places are 0 to {length - 1}.")
        if value > best:
            best = value
        yield Offer(place, value / (best or 1), "recalled" if value > 0 else "spare")


def worth_taking(history: History, offers: Iterable[Offer], past: Past, skip: Container[int]) -> Iterator[Offer]:
    """Leaves out what is in the prompt already, and asks for unread units many at a time."""
    run: list[Offer] = []
    tokens = 0
    units = history.units
    for offer in offers:
        # What the window has in a cut form is worth a second copy only if it is a strong match.
        if offer.place in skip or (offer.place >= past.window and offer.value < STRONG):
            continue
        if not run and (offer.place >= units.closed or offer.place in units.read):
            yield offer
            continue
        run.append(offer)
        tokens += min(history.tokens_of(offer.place), LONG_TOKENS)
        if tokens > _READ_AHEAD * past.room and len(run) >= _LEAST_READ_AHEAD:
            break
    units.require(offer.place for offer in run)


def read_ahead(history: History, past: IndexedPast, most_lasting: int) -> None:
    """Asks at once for all that Recall is likely to choose."""
    if history.units.closed:
        ranking = past.ranking
        places = np.array(ranking.places[: past.room // MESSAGE_OVERHEAD + _LEAST_READ_AHEAD], int)
        costs = np.minimum(history.rows["tokens"][places], LONG_TOKENS) * (places < past.window)
        count = np.searchsorted(np.cumsum(costs), past.room) + _LEAST_READ_AHEAD
        history.units.require([*ranking.lasting[:most_lasting], *ranking.long[:2], *ranking.places[:count]])


def may_fit(history: History, offer: Offer, free: int, *, can_be_cut: bool) -> bool:
    """Only a call or a strong match is ever cut."""
    if history.tokens_of(offer.place) - MESSAGE_OVERHEAD <= free:
        return True
    return can_be_cut and (offer.value >= STRONG or bool(history.rows["signs"][offer.place] & MAKES_CALLS))


def past_of(job: Job, window: int, room: int) -> IndexedPast:
    if (window, room) in job.pasts:
        return job.pasts[window, room]
    history = job.history
    end = job.turn_start
    if not isinstance(job.plan.policy, Recall):
        # Only Recall works from the index alone.
        history.units.require(range(end))
    query_is_stored = end < len(history.units) and job.query == question_at(history, end)
    metadata = history.units[end].opening.shared_metadata if query_is_stored else {}
    past = IndexedPast(
        history,
        length=end,
        window=window,
        room=room,
        query=job.query,
        entities=find_entities(job.query, metadata, job.extractor).folded_values(),
        intent=find_intent(job.query, metadata, job.extractor),
        now=job.moment.now,
        extractor=job.extractor,
    )
    supplied, _ = supplied_entities(history, job.moment)
    latest_first = chain(reversed(supplied), (entity for entity, _ in extracted_entities(history, job.moment)))
    past.meant = [entity.value for entity in entities_named_by(job.query, latest_first, most=_MOST_MEANT)]
    past.similarity = job.similarity
    job.pasts[window, room] = past
    return past
