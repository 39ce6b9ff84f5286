"""Orders passages by how likely each is to hold what a query needs, for its tokens."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ctxwire.assembly.index import signs
from ctxwire.assembly.index.rows import USER, Rows
from ctxwire.assembly.index.segment import Array
from ctxwire.assembly.recall import weights
from ctxwire.assembly.recall.search import Search
from ctxwire.assembly.recall.signals import Signals, gather_signals

# A longer message is worth recalling in part. A tool's result is always compressed, so it is priced at no more.
LONG_TOKENS = 300
# These signals say that a passage bears on the query, with the share of a full match that each is worth.
_EVIDENCE = {
    "match": 1,
    "match in its role": 0.8,
    "answers a match": 0.8,
    "same subject": 0.4,
    "in the period": 0.6,
    "soon after": 0.2,
    "meaning": 0.15,
    "feedback": 0.4,
}
# A part takes the room of several short messages, so it must have at least this share of the likelihood.
_LEAST_LIKELIHOOD_OF_A_PART = 0.02
# A later statement of the user's may replace the best match if it covers at least this share as much of the query.
_LEAST_COVERAGE_OF_AN_UPDATE = 0.6
# A match is clear if the best one of any other role covers under this share as much.
_RIVAL_SHARE = 0.5
_MOST_LASTING = 200
# A question mostly needs several passages, so none is given more than this share of the likelihood.
_MOST_LIKELIHOOD = 0.4


class Ranking(NamedTuple):
    """Each list has places, the most wanted first."""

    places: list[int]
    # How well each of those bears on the query, from 0 to 1.
    values: list[float]
    # The user's standing instructions, and then what they said of themselves.
    lasting: list[int]
    # Long messages of which a part is worth having.
    long: list[int]


def rank(search: Search) -> Ranking:
    if not search.length:
        return Ranking([], [], [], [])
    places, signals = gather_signals(search)
    rows = search.rows.take(places)
    odds = _weighted(signals, weights.FITTED | weights.JUDGED).sum(axis=0)
    likelihood = np.minimum(odds - np.logaddexp.reduce(odds), np.log(_MOST_LIKELIHOOD))
    is_earlier = places < search.window
    earlier_coverage = signals["coverage"] * is_earlier
    likelihood[_clear_matches(earlier_coverage, rows["role"])] = np.log(_MOST_LIKELIHOOD)
    makes_calls = rows["signs"] & signs.MAKES_CALLS > 0
    price = np.where(makes_calls, np.minimum(rows["tokens"], LONG_TOKENS), rows["tokens"])
    for_tokens = likelihood - np.log(price + 1.0)
    for_tokens[_latest_statement(rows, earlier_coverage)] = np.inf

    evidence = np.minimum(_weighted(signals, _EVIDENCE).max(axis=0, initial=0), 1)
    is_long = (price > LONG_TOKENS) & is_earlier & (likelihood >= np.log(_LEAST_LIKELIHOOD_OF_A_PART))
    order = _best_first(for_tokens) if evidence.any() else np.arange(0)
    long = [at for at in _best_first(likelihood) if is_long[at]] if is_long.any() else []
    return Ranking(places[order].tolist(), evidence[order].tolist(), _lasting(search), places[long].tolist())


def _weighted(signals: Signals, by_name: Mapping[str, float]) -> Array:
    """Returns a row for each of the named signals, times its weight."""
    rows: Array = np.array([signals[name] for name in by_name], float) * np.array([*by_name.values()])[:, None]
    return rows


def _best_first(values: Array) -> Array:
    """Of two that are equal, the later is first."""
    return values.argsort(kind="stable")[::-1]


def _clear_matches(coverage: Array, roles: Array) -> list[int]:
    """Returns the index of the best match if the other side has nothing like it. No habit of a chat outweighs that."""
    best = int(_best_first(coverage)[0])
    rival = coverage[roles != roles[best]].max(initial=0)
    return [best] if rival < _RIVAL_SHARE * coverage[best] else []


def _latest_statement(rows: Rows, coverage: Array) -> list[int]:
    """Returns the index of the user's last short message on the query's subject, if there is one."""
    is_statement = (rows["role"] == USER) & (rows["tokens"] <= LONG_TOKENS)
    found: list[int] = np.flatnonzero(is_statement & (coverage >= _LEAST_COVERAGE_OF_AN_UPDATE)).tolist()
    return found[-1:]


def _lasting(search: Search) -> list[int]:
    """Of each kind, those that bear on the query are first, and then the latest."""
    flags = search.rows["signs"][: search.window]
    found: list[int] = []
    for places in (
        np.flatnonzero(flags & signs.STANDING),
        np.flatnonzero(flags & (signs.STANDING | signs.PERSONAL) == signs.PERSONAL),
    ):
        found += places[_best_first(search.scores[places])][:_MOST_LASTING].tolist()
    return found
