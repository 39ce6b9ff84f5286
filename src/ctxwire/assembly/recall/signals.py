"""The signals that a passage holds what a query needs. Each is an array with a number for each candidate."""

import re
from collections.abc import Mapping
from datetime import date
from typing import NamedTuple, Self

import numpy as np

from ctxwire.assembly.index import signs
from ctxwire.assembly.index.rows import ASSISTANT, USER, Rows, speaker_code
from ctxwire.assembly.index.segment import Array
from ctxwire.assembly.recall.dates import periods_in
from ctxwire.assembly.recall.search import Search
from ctxwire.words import terms

Signals = dict[str, Array]

# A subject lasts a while, so a match lends something to the passages at these distances after it.
_DISTANCES = np.array([distance for distance in range(-9, 13) if distance])


class _Shares(NamedTuple):
    """What a match lends at some of the _DISTANCES, and which of those they are."""

    values: Array
    columns: slice

    @classmethod
    def of(cls, by_distance: dict[int, float]) -> Self:
        first = _DISTANCES.tolist().index(min(by_distance))
        return cls(np.array(list(by_distance.values()), np.float32), slice(first, first + len(by_distance)))


_SAME_SUBJECT = _Shares.of({distance: 1 - abs(distance) / 16 for distance in _DISTANCES.tolist()})
_JUST_AFTER = _Shares.of({distance: 0.85**distance for distance in range(1, 8)})
_JUST_BEFORE = _Shares.of({distance: 0.8**-distance for distance in range(-4, 0)})
_NEXT = _Shares.of({1: 1})
_RECENCY_DECAY = 0.8
# The weights were fitted on chats that are up to so uneven, and beyond that would count a match against a passage.
_MOST_BREVITY = 1.25
# These count for more or less in the role that says less, and those in any chat where one role does.
_BY_BREVITY = ("match in its role", "led to a match", "specifics", "lasting")
_BY_UNEVENNESS = ("coverage", "same subject", "just after", "length")

# A term is common if it is in this share of the passages, and in more than so many.
_COMMON_SHARE = 0.15
_ALWAYS_RARE = 20

# People tell of an event in the days after it.
_SOON_AFTER_DAYS = 8
# A period of this many days or more, such as a year, says less of where to look.
_VAGUE_PERIOD_DAYS = 50
_VAGUE_PERIOD_SHARE = 0.2
# A period with more passages than this does not say where to look.
_MOST_IN_A_PERIOD = 500
# What a passage's meaning lends to the next one.
_MEANING_SHARE_OF_NEXT = 0.25

# The rest bound the work. Of a longer past than this, only the newest passages and those near a match are candidates.
_MOST_VALUED_WHOLE = 1000
_NEWEST_VALUED = 100
_TOKENS_PER_MATCH = 8
_LEAST_MATCHES = 400
# Only the best matches lend to their neighbours.
_LENDERS = 80
_QUERY_CHARACTERS = 1000

_ASKS_WHEN = re.compile(
    r"\bwhen\b|how long|(?:what|which) (?:year|month|day|date|time)|什么时候|哪[天年]|多久|几[月号点]"
)
_SAID_BY = {
    USER: re.compile(r"\b(?:did|have|had) i\b|\bi (?:said|told|mentioned)|我(?:之前|刚才)?(?:说|提)"),
    ASSISTANT: re.compile(
        r"\b(?:did|have|had) you\b|\byou (?:said|told|gave|wrote|showed|suggested|recommended)|[你您](?:说|推荐)"
    ),
}


def gather_signals(search: Search) -> tuple[Array, Signals]:
    """Returns the places of the candidates, in order, and their signals."""
    in_period, soon_after = _periods(search)
    matches = best_places(search.scores, max(search.room // _TOKENS_PER_MATCH, _LEAST_MATCHES))
    lenders = matches[:_LENDERS]
    places = _candidates(search, matches, lenders, np.flatnonzero(in_period + soon_after))
    rows = search.rows.take(places)
    feedback = _sparse(search.feedback, places)
    meaning = _sparse(search.similarity, places) + _MEANING_SHARE_OF_NEXT * _sparse(search.similarity, places - 1)
    signals = {
        **_by_words(search, places, rows, lenders),
        "in the period": in_period[places],
        "soon after": soon_after[places],
        "meaning": meaning,
        "feedback": np.sign(feedback),
        "recency": _RECENCY_DECAY ** np.abs(search.window - 1 - places) * (places < search.window),
        **_by_wording(rows, search.query[-_QUERY_CHARACTERS:].lower(), search),
    }
    # With a wordy assistant, the facts are in the few words of the user, and a subject lasts only a turn.
    brevity = _brevity(search.rows)[rows["role"]]
    when_brief = {f"{name}, if brief": brevity * signals[name] for name in _BY_BREVITY}
    unevenness = np.abs(brevity)
    when_uneven = {f"{name}, if uneven": unevenness * signals[name] for name in _BY_UNEVENNESS}
    return places, signals | {"brevity": brevity} | when_brief | when_uneven


def best_places(scores: Array, count: int) -> Array:
    """Returns the places of the best scores above 0, the best first, and of equals the latest."""
    least = np.partition(scores, -count)[-count] if count < len(scores) else 0
    places = np.flatnonzero((scores >= least) & (scores > 0))[::-1]
    best: Array = places[np.argsort(-scores[places], kind="stable")][:count]
    return best


def _candidates(search: Search, matches: Array, lenders: Array, dated: Array) -> Array:
    if search.length <= _MOST_VALUED_WHOLE:
        return np.arange(search.length)
    neighbours = (lenders[:, None] + _DISTANCES).ravel()
    marked = np.array([*search.similarity, *search.feedback], int)
    newest = np.arange(search.window - _NEWEST_VALUED, min(search.window + _NEWEST_VALUED, search.length))
    places = np.concatenate([matches, neighbours, dated, marked, marked + 1, newest])
    return np.flatnonzero(np.bincount(places[(places >= 0) & (places < search.length)]) > 0)


def _by_words(search: Search, places: Array, rows: Rows, lenders: Array) -> Signals:
    scores = search.scores[places]
    # The window repeats the words of a follow-up, and must not set the scale for the passages before it.
    is_earlier = places < search.window
    best = scores[is_earlier].max(initial=0) or scores.max(initial=0) or 1
    match = np.minimum(scores / best, 1)
    in_role = np.zeros(len(places))
    for role in np.flatnonzero(np.bincount(rows["role"])):
        is_of_role = rows["role"] == role
        in_role[is_of_role] = np.minimum(
            scores[is_of_role] / (scores[is_of_role & is_earlier].max(initial=0) or best), 1
        )

    # Each term's part of each candidate's score.
    position = np.full(search.length, -1)
    position[places] = np.arange(len(places))
    at = position[search.hits.places]
    by_term = np.zeros((len(search.terms), len(places)), np.float32)
    by_term[search.hits.terms[at >= 0], at[at >= 0]] = search.hit_scores[at >= 0] / best
    covered = (search.worths[:, None] * (by_term > 0)).sum(axis=0)
    coverage = covered / (covered.max(initial=0) or 1)

    # A term that many passages have does not say where to look, but can tell two apart.
    is_common = np.bincount(search.hits.terms, minlength=len(search.terms)) > max(
        _COMMON_SHARE * search.length, _ALWAYS_RARE
    )
    common = (by_term[is_common] > 0).sum(axis=0) / (is_common.sum() or 1)

    # A term counts once for a passage: fully if it is there, and otherwise by the best of its neighbours.
    terms, lender = np.nonzero(by_term[:, position[lenders]] * ~is_common[:, None])
    lending = position[lenders][lender]

    # Where each lender's neighbours are among the candidates, if they are there at all.
    sources = rows["source"]
    to = np.minimum(np.maximum(lending[:, None] + _DISTANCES, 0), len(places) - 1)
    is_near = (places[to] - places[lending, None] == _DISTANCES) & (sources[to] == sources[lending, None])
    cells = terms[:, None] * len(places) + to
    lacks_term = by_term == 0

    def lent(shares: _Shares, strengths: Array) -> Array:
        given = strengths[:, None] * shares.values * is_near[:, shares.columns]
        most = np.zeros(by_term.size, np.float32)
        np.maximum.at(most, cells[:, shares.columns].ravel(), given.ravel())
        total: Array = (most.reshape(by_term.shape) * lacks_term).sum(axis=0, dtype=float)
        return np.minimum(total, 1)

    def of_neighbour(values: Array, distance: int) -> Array:
        earlier, later = slice(None, -abs(distance)), slice(abs(distance), None)
        is_there = (places[later] - places[earlier] == abs(distance)) & (sources[later] == sources[earlier])
        own, other = (earlier, later) if distance > 0 else (later, earlier)
        shifted = np.zeros(len(values), values.dtype)
        shifted[own] = values[other] * is_there
        return shifted

    asks = rows["signs"] & signs.ASKS > 0
    strengths = by_term[terms, lending]
    return {
        "match": match,
        "any match": np.sqrt(match),
        "match in its role": in_role,
        "coverage": coverage,
        "common terms": common,
        "same subject": lent(_SAME_SUBJECT, strengths),
        "just after": lent(_JUST_AFTER, strengths),
        "just before": lent(_JUST_BEFORE, strengths),
        "answers a match": lent(_NEXT, strengths * asks[lending]),
        "goes on from a match": of_neighbour(in_role, -2),
        "led to a match": of_neighbour(in_role, 1) * (rows["role"] == USER),
        "follows a question": of_neighbour(asks, -1),
    }


def _by_wording(rows: Rows, query: str, search: Search) -> Signals:
    said = set(terms(query)) if search.speakers else set()
    named = [speaker_code(name) for name in search.speakers if not said.isdisjoint(terms(name))]
    roles = [role for role, pattern in _SAID_BY.items() if pattern.search(query)]
    tells_time = rows["signs"] & signs.TELLS_TIME > 0
    return {
        "named speaker": _is_among(rows["speaker"], named),
        "named role": _is_among(rows["role"], roles),
        "tells a time": tells_time,
        "answers when": tells_time * bool(_ASKS_WHEN.search(query)),
        "asks": rows["signs"] & signs.ASKS > 0,
        "lasting": rows["signs"] & (signs.STANDING | signs.PERSONAL) > 0,
        "specifics": rows["specifics"],
        "of its speaker": rows["of_speaker"],
        "of its listener": rows["of_listener"],
        "length": np.log(rows["length"] + 1.0),
    }


def _is_among(values: Array, wanted: list[int]) -> Array:
    return np.isin(values, wanted) if wanted else np.zeros(len(values), bool)


def _brevity(rows: Rows) -> Array:
    """Returns for each role how much shorter its messages are than most, as a logarithm. It is 0 between equals."""
    # The last ones say enough.
    rows = rows[-_MOST_VALUED_WHOLE:]
    is_spoken = rows["signs"] & signs.MAKES_CALLS == 0
    roles = rows["role"][is_spoken]
    counts = np.bincount(roles, minlength=4)
    means = (np.bincount(roles, rows["tokens"][is_spoken], 4) + 1) / (counts + 1)
    half = np.log(means[ASSISTANT] / means[USER]) / 2 if counts[USER] and counts[ASSISTANT] else 0
    half = min(max(half, -_MOST_BREVITY), _MOST_BREVITY)
    return np.array([half, -half, 0, 0], float)


def _periods(search: Search) -> tuple[Array, Array]:
    """Returns for each passage whether it is from a period that the query names, and whether from soon after one."""
    days = search.rows["day"]
    in_period = np.zeros(search.length)
    soon_after = np.zeros(search.length)
    for period in periods_in(search.query, date.fromordinal(int(days.min())), search.today):
        inside = (days >= period.start) & (days < period.stop)
        after = (days >= period.stop) & (days < period.stop + _SOON_AFTER_DAYS)
        if not inside.all() and np.count_nonzero(inside | after) <= _MOST_IN_A_PERIOD:
            share = 1 if len(period) < _VAGUE_PERIOD_DAYS else _VAGUE_PERIOD_SHARE
            in_period = np.maximum(in_period, share * inside)
            soon_after = np.maximum(soon_after, share * after)
    return in_period, soon_after


def _sparse(by_place: Mapping[int, float], places: Array) -> Array:
    return np.array([by_place.get(place, 0) for place in places.tolist()], float) if by_place else np.zeros(len(places))
