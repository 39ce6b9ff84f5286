"""The default policy: recalls the passages that are likeliest to hold what the query needs, for their tokens.

A value is a sum of log odds. Its weights are rounded from a fit on public conversations. See docs/benchmarks.md.
"""

import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date

from ctxwire.assembly.policies.base import Past
from ctxwire.assembly.policies.dates import periods
from ctxwire.assembly.policies.query import wanted_terms
from ctxwire.assembly.timeline.timeline import History
from ctxwire.ranking import terms

# What a word in one passage lends to those around it, by their distance. Answers follow what they are about.
_LENT = {
    step: 2.5 * (1 - abs(step) / 16) + (3 * 0.85**step if 0 < step < 8 else 0.7 * 0.8**-step if -5 < step < 0 else 0)
    for step in range(-9, 13)
    if step
}
_WORDS, _ANY_WORD, _ANSWERS, _SAME_SPEAKER_GOES_ON, _COMMON_WORDS = 5.5, 1.5, 1.5, 1.2, 1.7
_ON_THE_DAY, _SOON_AFTER, _TELLS_TIME, _SAYS_WHEN = 4.5, 1.2, 0.5, 1.5
_SPEAKER, _ROLE, _FEEDBACK, _RECENCY, _MEANING = 2.0, 0.4, 2.5, 1.0, 0.8

_ASKS_WHEN = re.compile(
    r"\bwhen\b|how long|(?:what|which) (?:year|month|day|date|time)|什么时候|哪[天年]|多久|几[月号点]"
)
_SAID_BY = {
    "user": re.compile(r"\b(?:did|have|had) i\b|\bi (?:said|told|mentioned)|我(?:之前|刚才)?(?:说|提)"),
    "assistant": re.compile(r"\b(?:did|have|had) you\b|\byou (?:said|told|suggested|recommended)|[你您](?:说|推荐)"),
}
# A term in more than this share of the passages does not say where to look, but can still tell two apart.
_COMMON, _COMMON_ANYWAY = 0.15, 750
# Bounds on the work for a long conversation.
_SHORT, _MOST_COMMON, _NEWEST, _MOST_DATED = 1000, 4, 100, 500


@dataclass(frozen=True, slots=True, kw_only=True)
class Recall:
    """By words, neighbouring turns, dates, entities and feedback. With `embeddings`, by the store's embedder too."""

    embeddings: bool = False

    def rank(self, past: Past, /) -> Iterator[tuple[int, float]]:
        history, count = past._history, len(past)
        if not count:
            return
        wanted = wanted_terms(past)
        rare = min(max(_COMMON * count, 20), _COMMON_ANYWAY)
        common = [term for term in wanted if history.postings.occurrences(term) > rare]
        evidence = _of_words(past, {term: wanted[term] for term in wanted if term not in common} or wanted)
        for found in _of_dates(past), _of_meaning(past._similarity), _of_feedback(history):
            for place, value in found:
                evidence[place] += value

        ranked = set()
        if evidence:
            values, best = _values(past, evidence, common[:_MOST_COMMON]), max(0, *evidence.values())
            for place in sorted(values, key=values.__getitem__, reverse=True):
                ranked.add(place)
                yield place, max(evidence.get(place, 0) / (best or 1), 0)
        yield from ((place, 0) for place in reversed(range(count)) if place not in ranked)


def _of_words(past: Past, wanted: Mapping[str, float]) -> defaultdict[int, float]:
    history, count = past._history, len(past)
    hits, own = [], defaultdict[int, float](float)
    for term, weight in wanted.items():
        hits.append(found := history.postings.weights(term, count, history.mean_length, weight))
        for place, value in found.items():
            own[place] += value
    if not own:
        return own
    # The window repeats the words of a follow-up, and must not set the scale for the passages before it.
    best = max((value for place, value in own.items() if place < past.window), default=0) or max(own.values())
    strongest = _best(own, past.room)
    seeds = strongest[: min(max(past.room // 25, 60), 300)]

    evidence = defaultdict[int, float](float)
    for place in strongest:
        evidence[place] = _WORDS * own[place] / best + _ANY_WORD * math.sqrt(own[place] / best)
    for place in seeds:
        evidence[place + 2] += _SAME_SPEAKER_GOES_ON * own[place] / best
    # Each term counts once for a passage: fully if it is there, and otherwise by the best of its neighbours.
    for found in hits:
        lent: dict[int, float] = {}
        for seed in filter(found.__contains__, seeds):
            value = found[seed] / best
            for step, share in _LENT.items():
                if value * share > lent.get(seed + step, 0):
                    lent[seed + step] = value * share
            if history.notes[seed].asks:
                lent[seed + 1] = max(lent[seed + 1], value * (_LENT[1] + _ANSWERS))
        for place, value in lent.items():
            if place not in found:
                evidence[place] += value
    return evidence


def _best(scores: Mapping[int, float], room: int) -> list[int]:
    """Many more than the room can hold."""
    return sorted(scores, key=scores.__getitem__, reverse=True)[: max(room // 4, 400)]


def _of_dates(past: Past) -> Iterator[tuple[int, float]]:
    notes, count = past._history.notes, len(past)
    for period in periods(past.query, date.fromordinal(notes[0].day), past.now.date()):
        # People tell of an event in the days after it.
        start, end, later = (
            bisect_left(notes, day, hi=count, key=lambda noted: noted.day)
            for day in (period.start, period.stop, period.stop + 8)
        )
        weight = 1 if len(period) < 50 else 0.2
        if later - start <= _MOST_DATED and end - start < count:
            yield from ((at, weight * (_ON_THE_DAY if at < end else _SOON_AFTER)) for at in range(start, later))


def _of_meaning(similarity: Mapping[int, float]) -> Iterator[tuple[int, float]]:
    for place, deviations in similarity.items():
        yield place, _MEANING * deviations
        yield place + 1, _MEANING * deviations / 4


def _of_feedback(history: History) -> Iterator[tuple[int, float]]:
    for place, marks in history.marks.items():
        if feedback := marks.get("feedback"):
            yield place, -_FEEDBACK if isinstance(feedback, int | float) and feedback < 0 else _FEEDBACK


def _values(past: Past, evidence: Mapping[int, float], common: list[str]) -> dict[int, float]:
    history, count, query = past._history, len(past), past.query[-1000:].lower()
    notes = history.notes
    timely = _TELLS_TIME + _SAYS_WHEN * bool(_ASKS_WHEN.search(query))
    said = set(terms(query))
    by_speaker = {name: _SPEAKER for name in history.speakers if not said.isdisjoint(terms(name))}
    by_role = {role: _ROLE for role, pattern in _SAID_BY.items() if pattern.search(query)}

    candidates = range(count) if count <= _SHORT else {*range(count - _NEWEST, count), *_best(evidence, past.room)}
    # Newest first, so that of two equal passages the later is recalled.
    places = [at for at in sorted(candidates, reverse=True) if 0 <= at < count]
    values = {at: evidence.get(at, 0) + notes[at].worth + timely * notes[at].tells_time for at in places}
    for term in common:
        share = _COMMON_WORDS / len(common)
        for place in history.postings.holders_among(term, places):
            values[place] += share
    for age, place in enumerate(range(past.window - 1, max(past.window - 20, -1), -1)):
        if place in values:
            values[place] += _RECENCY * 0.8**age
    for place in places if by_speaker or by_role else ():
        body = history.units[place].items[0].body
        values[place] += by_speaker.get(str(body.get("name")), 0) + by_role.get(body["role"], 0)
    return values
