"""Fits the newest turn, which comes before everything else."""

from ctxwire.assembly.budget.allocation import NEWEST_TURN
from ctxwire.assembly.budget.result_shares import unit_floor
from ctxwire.assembly.fitting.fitter import Fitter
from ctxwire.assembly.job import Job
from ctxwire.assembly.timeline.units import Unit

# Once the newest message must be compressed anyway, up to this share of its room is left for the history.
_HISTORY_SHARE = 0.4
# The share of the limit that one earlier call's own text and arguments may take, so that several calls fit.
_CALL_SHARE = 0.25


def least_for_newest(job: Job) -> int:
    """Returns what the newest message costs when it is compressed as far as it can be."""
    newest = job.history.newest
    return 0 if newest is None else _least(job.history.units[newest], job.fitter)


def fit_turn(job: Job, room: int, for_essentials: int) -> dict[int, Unit]:
    """Chooses the newest message, the question that led to it, and then the turn's other units from the newest back.

    Those others leave `for_essentials` free. Results count at their floor, and are not cut yet.
    """
    newest_place = job.history.newest
    if newest_place is None:
        return {}
    newest = job.history.units[newest_place]
    chosen = {}
    if job.turn_start != newest_place:
        question = _fit_question(job, newest, room)
        if question:
            chosen[job.turn_start] = question
            room -= question.tokens
    chosen[newest_place] = _fit_newest(job, newest, room, for_essentials)
    room -= unit_floor(chosen[newest_place], job.fitter) + for_essentials

    for place in reversed(range(job.turn_start + 1, len(job.history.units))):
        if room < NEWEST_TURN.minimum:
            break
        if place in chosen or place in job.kept_systems:
            continue
        unit = job.history.units[place]
        if unit.results:
            unit = _fit_opening(unit, int(job.limit * _CALL_SHARE), job.fitter)
        floor = unit_floor(unit, job.fitter)
        if floor <= room:
            chosen[place] = unit
            room -= floor
    return chosen


def _fit_question(job: Job, newest: Unit, room: int) -> Unit | None:
    """The question gets what the newest message leaves. If both are large, it gets up to half of the room."""
    question = job.history.units[job.turn_start]
    if_both_are_large = min(room // 2, room - least_for_newest(job))
    allowance = max(room - newest.tokens, if_both_are_large)
    if _least(question, job.fitter) > allowance:
        return None
    return _fit_opening(question, allowance, job.fitter)


def _fit_newest(job: Job, newest: Unit, room: int, for_essentials: int) -> Unit:
    floor = unit_floor(newest, job.fitter)
    if floor <= room:
        return newest
    history = job.history
    systems = sum(history.units[place].tokens for place in job.kept_systems if place < job.turn_start)
    earlier_messages = history.starts[job.turn_start] - systems
    history_need = earlier_messages + max(sum(job.document_tokens.values()), for_essentials)
    for_others = min(history_need, int(room * _HISTORY_SHARE))
    if newest.results:
        # Its results need the room more than its calls' arguments do.
        results_floor = floor - newest.items[0].tokens
        for_others = max(for_others, room // 2, results_floor)
    return _fit_opening(newest, room - max(for_others, 0), job.fitter)


def _fit_opening(unit: Unit, allowance: int, fitter: Fitter) -> Unit:
    """Brings the unit's first message as near to the allowance as it can. Results have their own budget."""
    opening = unit.items[0]
    if opening.tokens > allowance:
        opening = fitter.fit(opening, max(allowance, fitter.least(opening)))
    return Unit([opening, *unit.results])


def _least(unit: Unit, fitter: Fitter) -> int:
    return sum(map(fitter.least, unit.items))
