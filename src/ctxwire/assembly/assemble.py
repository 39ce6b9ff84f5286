"""Sends a conversation whole if it can. Otherwise it allocates the budget, chooses what fills it and lays that out."""

from dataclasses import replace
from typing import NamedTuple

from ctxwire.assembly.budget.allocation import RECENT_UNITS, Allocation
from ctxwire.assembly.budget.newest_turn import least_for_newest, required_attachment_tokens
from ctxwire.assembly.budget.selection import select
from ctxwire.assembly.job import Job
from ctxwire.assembly.layout.layout import Layout
from ctxwire.assembly.layout.request_limits import limit_attachments
from ctxwire.assembly.layout.seals import drop_stale_seals
from ctxwire.assembly.layout.trimmed import Selection, lay_out_trimmed
from ctxwire.assembly.layout.whole import lay_out_whole
from ctxwire.assembly.layout.withheld import withhold
from ctxwire.errors import BudgetTooSmall

# Tokens can merge where two documents meet, so an estimate may be this much too high for each.
_SLACK_PER_DOCUMENT = 2
# The same for the history, as a share of the limit and in tokens.
_SLACK_SHARE = 0.02
_LEAST_SLACK = 20


class Assembled(NamedTuple):
    """A prompt that is laid out, with its tokens by part."""

    layout: Layout
    tokens: dict[str, int]
    # What the messages would cost with nothing left out. Where that is far over the limit, an estimate.
    demand: int
    truncated: bool


def assemble(job: Job) -> Assembled:
    """Returns a prompt within the job's limit, or raises BudgetTooSmall with a budget that would do."""
    try:
        return _assemble(job)
    except BudgetTooSmall as error:
        raise BudgetTooSmall(
            job.budget, _budget_that_works(job, error.needed), required_attachment_tokens(job)
        ) from None


def _budget_that_works(job: Job, estimate: int) -> int:
    """What rendering adds depends on what is chosen, so only a trial proves a budget."""
    while True:
        try:
            _assemble(replace(job, budget=estimate))
        except BudgetTooSmall as error:
            estimate = max(error.needed, estimate + 1)
        else:
            return estimate


def _assemble(job: Job) -> Assembled:
    demand = job.fixed_tokens + job.history.starts[-1] + sum(job.document_tokens.values())
    demand += job.counter.text(job.memory.text) if job.memory else 0
    whole = None
    # Neighbours of one role become one message, and cost a little less.
    slack = len(job.documents) * _SLACK_PER_DOCUMENT + job.limit * _SLACK_SHARE + _LEAST_SLACK
    if demand <= job.limit + slack:
        counted = _assemble_whole(job)
        demand = counted.demand
        if demand <= job.limit:
            whole = counted
    is_all_recent = job.turn_start - len(job.history.notes.systems) <= RECENT_UNITS + 1
    if whole and (demand <= job.trim_line or is_all_recent):
        return whole

    # Rendering may put messages between those that were chosen. If they do not fit, it chooses again with less room.
    for_rendering = 0
    while True:
        allocation = Allocation(job, for_rendering)
        shortfall = least_for_newest(job) - allocation.room
        if shortfall > 0:
            if whole:
                return whole
            raise BudgetTooSmall(job.budget, _smallest_budget(job, job.budget + shortfall, demand))
        selection = select(job, allocation)
        layout, tokens = _lay_out_within_limit(job, selection)
        excess = sum(tokens.values()) - job.limit
        if excess <= 0:
            break
        # It at least doubles, so that few passes are needed.
        for_rendering += max(excess, for_rendering)

    # With all of the history in its window, trimming would only cost the provider's cache.
    if whole and selection.window_start == 0 and not selection.ended:
        return whole
    return Assembled(layout, tokens, demand, truncated=True)


def _assemble_whole(job: Job) -> Assembled:
    layout = lay_out_whole(
        job.history,
        system_items=job.system_items,
        turn_start=job.turn_start,
        turn=job.turn,
        documents=job.placed_documents(),
        document_ids=[document.id for document in job.documents],
        memory=job.memory,
    )
    tokens = _finish(job, layout)
    return Assembled(layout, tokens, sum(tokens.values()), truncated=False)


def _finish(job: Job, layout: Layout) -> dict[str, int]:
    """Takes out what a provider would refuse, and returns the tokens by part."""
    limit_attachments(layout, job.counter)
    now = job.moment.now.timestamp()
    drop_stale_seals(layout, job.history.notes.answered, tools=job.tools, now=now, counter=job.counter)
    withhold(layout, job.without, job.counter)
    return layout.tokens(job.counter)


def _smallest_budget(job: Job, for_trimmed: int, demand: int) -> int:
    """A very short conversation needs less when it is whole than when it is trimmed, with a note that says so."""
    if demand + job.overhead >= for_trimmed:
        return for_trimmed
    return min(for_trimmed, _assemble_whole(job).demand + job.overhead)


def _lay_out_within_limit(job: Job, selection: Selection) -> tuple[Layout, dict[str, int]]:
    """Tokens can merge or split where texts meet, so only a count of the whole proves that it fits."""
    while True:
        layout = lay_out_trimmed(job.history, selection)
        tokens = _finish(job, layout)
        excess = sum(tokens.values()) - job.limit
        if excess <= 0 or not selection.has_optional_content:
            return layout, tokens
        while excess > 0 and selection.has_optional_content:
            excess -= selection.drop_least_valuable()
