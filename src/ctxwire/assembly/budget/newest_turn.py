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
# At its least, a message is only a note. The newest one and its question keep this many tokens of their words.
_LEAST_WORDS_TOKENS = 40


def least_for_newest(job: Job) -> int:
    """Returns what the newest message costs when it is compressed as far as it can be, with its question."""
    newest = job.history.notes.newest
    if newest is None:
        return 0
    return _least_with_words(job.turn[newest], job.fitter) + _least_for_question(job) + _least_for_results(job)


def required_attachment_tokens(job: Job) -> int:
    items = [item for unit in job.turn.values() for item in unit.items if item.required_attachments]
    required = [each for item in items for each in item.message.attachments[-item.required_attachments :]]
    return sum(map(job.counter.attachment, required))


def fit_turn(job: Job, room: int, for_essentials: int) -> dict[int, Unit]:
    """Chooses the newest message, the question that led to it, and then the turn's other units from the newest back.

    Those others leave `for_essentials` free. Results count at their floor, and are not cut yet.
    """
    newest_place = job.history.notes.newest
    if newest_place is None:
        return {}
    newest = job.turn[newest_place]
    chosen = {}
    room -= _least_for_results(job)
    if job.turn_start != newest_place:
        chosen[job.turn_start] = _fit_question(job, newest, room)
        room -= chosen[job.turn_start].tokens
    chosen[newest_place] = _fit_newest(job, newest, room, for_essentials)
    room -= unit_floor(chosen[newest_place], job.fitter)
    for place in job.results_with_newest:
        room += _least_for_results(job)
        chosen[place] = _fit_newest(job, job.turn[place], room, for_essentials)
        room -= unit_floor(chosen[place], job.fitter)
    room -= for_essentials

    for place in sorted(job.turn, reverse=True):
        if room < NEWEST_TURN.minimum or place <= job.turn_start:
            break
        if place in chosen or place in job.kept_systems:
            continue
        unit = job.turn[place]
        if unit.results:
            unit = _fit_opening(unit, int(job.limit * _CALL_SHARE), job.fitter)
        floor = unit_floor(unit, job.fitter)
        if floor <= room:
            chosen[place] = unit
            room -= floor
    return chosen


def _fit_question(job: Job, newest: Unit, room: int) -> Unit:
    """The question gets what the newest message leaves. If both are large, it gets up to half of the room."""
    if_both_are_large = min(room // 2, room - _least_with_words(newest, job.fitter))
    allowance = max(room - newest.tokens, if_both_are_large, _least_for_question(job))
    return _fit_opening(job.turn[job.turn_start], allowance, job.fitter)


def _least_for_question(job: Job) -> int:
    """Returns the least for the question that led to the newest message, or 0 if that is the question itself."""
    if job.turn_start == job.history.notes.newest:
        return 0
    return _least_with_words(job.turn[job.turn_start], job.fitter)


def _least_for_results(job: Job) -> int:
    return sum(_least(job.turn[place], job.fitter) for place in job.results_with_newest)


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
    allowance = room - max(for_others, 0)
    if not newest.results:
        allowance = max(allowance, _least_with_words(newest, job.fitter))
    return _fit_opening(newest, allowance, job.fitter)


def _fit_opening(unit: Unit, allowance: int, fitter: Fitter) -> Unit:
    """Brings the unit's first message as near to the allowance as it can. Results have their own budget."""
    opening = unit.items[0]
    if opening.tokens > allowance:
        opening = fitter.fit(opening, max(allowance, fitter.least(opening)))
    return Unit([opening, *unit.results])


def _least_with_words(unit: Unit, fitter: Fitter) -> int:
    if unit.tokens <= _LEAST_WORDS_TOKENS and not unit.results:
        # Finding the least takes a run of the compressor.
        return unit.tokens
    least = _least(unit, fitter)
    return least if unit.results else min(unit.tokens, least + _LEAST_WORDS_TOKENS)


def _least(unit: Unit, fitter: Fitter) -> int:
    return sum(map(fitter.least, unit.items))
