"""The terms that recall looks for: the query's own, their kin, and those that a follow-up leaves unsaid."""

import re

from ctxwire.assembly.policies.base import Past
from ctxwire.assembly.timeline.state import candidates_for
from ctxwire.ranking import terms

_OF_ASKING = frozenset(terms("kind type sort mention describe say tell talk discuss likely name many long ask thing"))
_POINTS_BACK = re.compile(r"\b(?:that|it|this|those|these|them|there|one|other|same|he|she|they)\b|[那这它他她呢]")
_ASKING, _KIN, _OF_ENTITY, _BORROWED = 0.3, 0.3, 0.7, 0.6
_MOST_TERMS, _MOST_BORROWED = 32, 8
_READ = 2000


def wanted_terms(past: Past) -> dict[str, float]:
    """Each with its weight."""
    postings, query = past._history.postings, past.query
    said = terms(" ".join([query if len(query) <= 2 * _READ else f"{query[:_READ]} {query[-_READ:]}", *past.entities]))
    # The newest turn is in the index too.
    known = [term for term in dict.fromkeys(said) if postings.first(term) < len(past)]
    own = sorted(known, key=postings.occurrences)[:_MOST_TERMS]

    wanted = dict.fromkeys(
        (kin for term in said[:_MOST_TERMS] if term not in _OF_ASKING for kin in postings.kin(term)), _KIN
    )
    for entity in candidates_for(query, past._history.mentions, most=3):
        wanted |= dict.fromkeys(terms(entity.value), _OF_ENTITY)
    is_short = len(said) <= 3 or len(query) <= 14
    if not said or (is_short and _POINTS_BACK.search(query.lower())):
        wanted |= _borrowed(past)
    return wanted | {term: _ASKING if term in _OF_ASKING else 1 for term in own}


def _borrowed(past: Past) -> dict[str, float]:
    """The rarest terms of the last two turns that also occur before them. The last turn's weigh more."""
    postings, weights = past._history.postings, dict[str, float]()
    recent = range(max(len(past) - 4, 0), len(past))
    for place in recent:
        weights |= dict.fromkeys(terms(past[place].text[:_READ]), _BORROWED / (1 if place >= len(past) - 2 else 2))
    rarest = sorted(weights, key=lambda term: postings.occurrences(term) / weights[term])
    known = (term for term in rarest if postings.first(term) < recent.start)
    return {term: weights[term] for term, _ in zip(known, range(_MOST_BORROWED), strict=False)}
