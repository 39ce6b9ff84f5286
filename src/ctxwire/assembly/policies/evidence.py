"""The evidence that a passage holds what a query needs: its words, its date, its meaning and its feedback.

A score is in log odds, so scores add up. The weights are rounded from a fit on public conversations, which
docs/benchmarks.md describes.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import date

from ctxwire.assembly.policies.base import IndexedPast
from ctxwire.assembly.policies.dates import periods_in
from ctxwire.assembly.timeline.timeline import History

# The passage whose words match best gets this, and the others in proportion.
_WORD_MATCH = 5.5
# This goes by the square root of that proportion, since any match at all is far better than none.
_ANY_WORD_MATCH = 1.5
# The passage after a matching question is likely to be its answer.
_ANSWERS_A_MATCH = 1.5
# A speaker often stays on the subject in their next message, two passages on.
_SAME_SPEAKER_GOES_ON = 1.2

# A match lends something to the passages around it, since a subject lasts a while. That fades evenly with distance.
_SAME_SUBJECT = 2.5
_SAME_SUBJECT_FADES_OVER = 16
_DISTANCES = range(-9, 13)
# The nearest get more, which decays with each passage. Answers follow what they are about, so later ones get most.
_JUST_AFTER = 3
_JUST_AFTER_DECAY = 0.85
_JUST_AFTER_REACH = 7
_JUST_BEFORE = 0.7
_JUST_BEFORE_DECAY = 0.8
_JUST_BEFORE_REACH = 4

# A passage from a period that the query names gets this.
_IN_THE_PERIOD = 4.5
# People tell of an event in the days after it.
_SOON_AFTER = 1.2
_SOON_AFTER_DAYS = 8
# A period of this many days or more, such as a year, says less of where to look.
_VAGUE_PERIOD_DAYS = 50
_VAGUE_PERIOD_FACTOR = 0.2

# A passage gets this for each standard deviation by which its meaning stands out, and the next one a share of that.
_MEANING = 0.8
_MEANING_SHARE_OF_NEXT = 0.25
# Good feedback adds this, and bad feedback takes it away.
_FEEDBACK = 2.5

# The rest bound the work for a long conversation. A shortlist has many more passages than the room can hold.
_TOKENS_PER_SHORTLISTED = 4
_LEAST_SHORTLISTED = 400
# Only the best matches lend to their neighbours: about as many as the room can hold.
_TOKENS_PER_LENDER = 25
_LEAST_LENDERS = 60
_MOST_LENDERS = 300
# A period with more passages than this does not say where to look.
_MOST_IN_A_PERIOD = 500


def _lent_at(distance: int) -> float:
    """Returns what the best match lends to the passage that is `distance` places after it."""
    lent = _SAME_SUBJECT * (1 - abs(distance) / _SAME_SUBJECT_FADES_OVER)
    if 0 < distance <= _JUST_AFTER_REACH:
        lent += _JUST_AFTER * _JUST_AFTER_DECAY**distance
    elif 0 < -distance <= _JUST_BEFORE_REACH:
        lent += _JUST_BEFORE * _JUST_BEFORE_DECAY**-distance
    return lent


_LENT_BY_DISTANCE = {distance: _lent_at(distance) for distance in _DISTANCES if distance}


def gather_evidence(past: IndexedPast, term_weights: Mapping[str, float]) -> dict[int, float]:
    """Returns the sum of all the evidence, by place. Some neighbours' places may be outside of the past."""
    evidence = _score_by_words(past, term_weights)
    for scores in (_score_by_dates(past), _score_by_meaning(past.similarity), _score_by_feedback(past.history)):
        for place, score in scores:
            evidence[place] += score
    return evidence


def shortlist(scores: Mapping[int, float], room: int) -> list[int]:
    """Returns the places with the best scores, the best first."""
    length = max(room // _TOKENS_PER_SHORTLISTED, _LEAST_SHORTLISTED)
    return sorted(scores, key=scores.__getitem__, reverse=True)[:length]


def _score_by_words(past: IndexedPast, term_weights: Mapping[str, float]) -> defaultdict[int, float]:
    history = past.history
    matches_by_term = [
        history.postings.weights(term, len(past), history.mean_length, weight) for term, weight in term_weights.items()
    ]
    bm25 = defaultdict[int, float](float)
    for matches in matches_by_term:
        for place, score in matches.items():
            bm25[place] += score
    evidence = defaultdict[int, float](float)
    if not bm25:
        return evidence

    # The window repeats the words of a follow-up, and must not set the scale for the passages before it.
    best_before_window = max((score for place, score in bm25.items() if place < past.window), default=0)
    best = best_before_window or max(bm25.values())
    strongest = shortlist(bm25, past.room)
    for place in strongest:
        evidence[place] = _WORD_MATCH * bm25[place] / best + _ANY_WORD_MATCH * math.sqrt(bm25[place] / best)

    lender_count = min(max(past.room // _TOKENS_PER_LENDER, _LEAST_LENDERS), _MOST_LENDERS)
    lenders = strongest[:lender_count]
    for place in lenders:
        evidence[place + 2] += _SAME_SPEAKER_GOES_ON * bm25[place] / best
    # Each term counts once for a passage: fully if it is there, and otherwise by the best of its neighbours.
    for matches in matches_by_term:
        strengths = {place: matches[place] / best for place in lenders if place in matches}
        for place, score in _lend_to_neighbours(history, strengths).items():
            if place not in matches:
                evidence[place] += score
    return evidence


def _lend_to_neighbours(history: History, strengths: Mapping[int, float]) -> dict[int, float]:
    """Returns, for each passage near a match of one term, the most that any of those matches lends it."""
    lent: dict[int, float] = {}
    for place, strength in strengths.items():
        for distance, share in _LENT_BY_DISTANCE.items():
            if strength * share > lent.get(place + distance, 0):
                lent[place + distance] = strength * share
        if history.notes[place].asks:
            as_answer = strength * (_LENT_BY_DISTANCE[1] + _ANSWERS_A_MATCH)
            lent[place + 1] = max(lent[place + 1], as_answer)
    return lent


def _score_by_dates(past: IndexedPast) -> Iterator[tuple[int, float]]:
    notes = past.history.notes

    def first_place_from(day: int) -> int:
        return bisect_left(notes, day, hi=len(past), key=lambda noted: noted.day)

    for period in periods_in(past.query, date.fromordinal(notes[0].day), past.now.date()):
        start = first_place_from(period.start)
        end = first_place_from(period.stop)
        soon_after_end = first_place_from(period.stop + _SOON_AFTER_DAYS)
        covers_everything = end - start >= len(past)
        if covers_everything or soon_after_end - start > _MOST_IN_A_PERIOD:
            continue
        factor = 1 if len(period) < _VAGUE_PERIOD_DAYS else _VAGUE_PERIOD_FACTOR
        for place in range(start, soon_after_end):
            yield place, factor * (_IN_THE_PERIOD if place < end else _SOON_AFTER)


def _score_by_meaning(similarity: Mapping[int, float]) -> Iterator[tuple[int, float]]:
    for place, deviations in similarity.items():
        yield place, _MEANING * deviations
        yield place + 1, _MEANING * deviations * _MEANING_SHARE_OF_NEXT


def _score_by_feedback(history: History) -> Iterator[tuple[int, float]]:
    for place, marks in history.marks.items():
        feedback = marks.get("feedback")
        if feedback:
            is_bad = isinstance(feedback, int | float) and feedback < 0
            yield place, -_FEEDBACK if is_bad else _FEEDBACK
