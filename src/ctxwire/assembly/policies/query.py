"""The terms that recall looks for: the query's own, their kin, and those that a follow-up leaves unsaid."""

import re
from itertools import islice

from ctxwire.assembly.policies.base import IndexedPast
from ctxwire.assembly.timeline.state import entities_named_by
from ctxwire.ranking import terms

_ASKING_TERMS = frozenset(
    terms("kind type sort mention describe say tell talk discuss likely name many long ask thing")
)
_POINTS_BACK = re.compile(r"\b(?:that|it|this|those|these|them|there|one|other|same|he|she|they)\b|[那这它他她呢]")

# A term of the query weighs 1. One that only frames a question, as in "what kind of", says little of its subject.
_ASKING_WEIGHT = 0.3
# A term that is merely akin to one of the query's may mean something else.
_KIN_WEIGHT = 0.3
# The id that "my contract" may mean is a good guess.
_ENTITY_WEIGHT = 0.7
# So is a term that a follow-up borrows from the last turn. One from the turn before that weighs half.
_BORROWED_WEIGHT = 0.6

# A query that points back is a follow-up if it has at most this many terms, or this many characters.
_FOLLOW_UP_TERMS = 3
_FOLLOW_UP_CHARACTERS = 14
# A turn is taken to be a question and its answer.
_PASSAGES_PER_TURN = 2

# Each term costs a pass over the passages that have it, so there are bounds on how many are looked for.
_MOST_TERMS = 32
_MOST_BORROWED = 8
_MOST_ENTITIES = 3
# This much is read of a passage, and of each end of a long query.
_READ_CHARACTERS = 2000


def weigh_query_terms(past: IndexedPast) -> dict[str, float]:
    """Returns the terms to look for, each with its weight."""
    postings = past.history.postings
    said = terms(" ".join([_both_ends(past.query), *past.entities]))

    # A term that is wanted for several reasons keeps the weight of the last.
    weights: dict[str, float] = {}
    for term in said[:_MOST_TERMS]:
        if term not in _ASKING_TERMS:
            weights |= dict.fromkeys(postings.kin(term), _KIN_WEIGHT)
    for entity in entities_named_by(past.query, past.history.mentions, most=_MOST_ENTITIES):
        weights |= dict.fromkeys(terms(entity.value), _ENTITY_WEIGHT)
    if _is_follow_up(past.query, said):
        weights |= _borrow_terms(past)

    # The newest turn is in the index too, so a term counts only if it first occurs before that.
    known = [term for term in dict.fromkeys(said) if postings.first(term) < len(past)]
    for term in sorted(known, key=postings.occurrences)[:_MOST_TERMS]:
        weights[term] = _ASKING_WEIGHT if term in _ASKING_TERMS else 1
    return weights


def _both_ends(query: str) -> str:
    if len(query) <= 2 * _READ_CHARACTERS:
        return query
    return f"{query[:_READ_CHARACTERS]} {query[-_READ_CHARACTERS:]}"


def _is_follow_up(query: str, said: list[str]) -> bool:
    if not said:
        return True
    is_short = len(said) <= _FOLLOW_UP_TERMS or len(query) <= _FOLLOW_UP_CHARACTERS
    return is_short and bool(_POINTS_BACK.search(query.lower()))


def _borrow_terms(past: IndexedPast) -> dict[str, float]:
    """Returns the rarest terms of the last two turns that also occur before them, with their weights."""
    postings = past.history.postings
    last_turn_start = len(past) - _PASSAGES_PER_TURN
    recent_start = max(last_turn_start - _PASSAGES_PER_TURN, 0)
    weights: dict[str, float] = {}
    for place in range(recent_start, len(past)):
        weight = _BORROWED_WEIGHT if place >= last_turn_start else _BORROWED_WEIGHT / 2
        weights |= dict.fromkeys(terms(past[place].text[:_READ_CHARACTERS]), weight)
    rarest_first = sorted(weights, key=lambda term: postings.occurrences(term) / weights[term])
    known = (term for term in rarest_first if postings.first(term) < recent_start)
    return {term: weights[term] for term in islice(known, _MOST_BORROWED)}
