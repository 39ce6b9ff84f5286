"""Fits the newest turn, which comes before everything else."""

from collections.abc import Sequence

from ctxwire.assembly.budget.fitter import Fitter
from ctxwire.assembly.budget.result_shares import floor_of
from ctxwire.assembly.job import Job
from ctxwire.assembly.timeline.units import Unit

# Once the newest message must be compressed anyway, this share of its room is left for the history.
_HISTORY_SHARE = 0.4
_UNIT_SHARE = 0.25


def least_of(job: Job) -> int:
    """What the newest message needs."""
    newest = job.history.newest
    return 0 if newest is None else _least(job.history.units[newest], job.fitter)


def fit_turn(job: Job, room: int, pinned: Sequence[int], aside: int) -> dict[int, Unit]:
    """The newest message, the question that led to it, then the rest from the newest back. Results are not cut yet.

    The rest leaves `aside` free.
    """
    history, fitter, start = job.history, job.fitter, job.turn_start
    if history.newest is None:
        return {}
    chosen, newest = {}, history.units[history.newest]
    if start != history.newest:
        allowance = max(room - newest.tokens, min(room - least_of(job), room // 2))
        if _least(question := history.units[start], fitter) <= allowance:
            chosen[start] = _fit_opening(question, allowance, fitter)
            room -= chosen[start].tokens
    if (floor := _floor(newest, fitter)) > room:
        others = history.starts[start] - sum(history.units[place].tokens for place in pinned if place < start)
        for_history = min(others + max(sum(job.document_tokens.values()), aside), int(room * _HISTORY_SHARE))
        # Its results need the room more than its calls' arguments do.
        spared = max(for_history, room // 2) if newest.results else for_history
        newest = _fit_opening(newest, room - max(spared, floor - newest.items[0].tokens), fitter)
    chosen[history.newest] = newest
    room -= _floor(newest, fitter) + aside

    for place in reversed(range(start + 1, len(history.units))):
        if room < 5:
            break
        if place not in chosen and place not in pinned:
            unit = history.units[place]
            unit = _fit_opening(unit, int(job.limit * _UNIT_SHARE), fitter) if unit.results else unit
            if (floor := _floor(unit, fitter)) <= room:
                chosen[place] = unit
                room -= floor
    return chosen


def _fit_opening(unit: Unit, allowance: int, fitter: Fitter) -> Unit:
    """Brings its first message as near to the allowance as it can. Results have their own budget."""
    opening = unit.items[0]
    if opening.tokens > allowance:
        opening = fitter.fit(opening, max(allowance, fitter.least(opening)))
    return Unit([opening, *unit.results])


def _least(unit: Unit, fitter: Fitter) -> int:
    return sum(map(fitter.least, unit.items))


def _floor(unit: Unit, fitter: Fitter) -> int:
    return unit.items[0].tokens + sum(floor_of(item, fitter) for item in unit.results)
