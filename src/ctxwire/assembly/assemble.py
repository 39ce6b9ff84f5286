"""Sends a conversation whole if it can. Otherwise it allocates the budget, chooses what fills it and lays that out."""

from typing import NamedTuple

from ctxwire.assembly.budget.allocation import RECENT_UNITS, Allocation
from ctxwire.assembly.budget.newest_turn import least_for_newest
from ctxwire.assembly.budget.selection import select
from ctxwire.assembly.job import Job
from ctxwire.assembly.layout.layout import Layout
from ctxwire.assembly.layout.trimmed import Selection, lay_out_trimmed
from ctxwire.assembly.layout.whole import lay_out_whole
from ctxwire.errors import BudgetTooSmall

# Tokens can merge where two documents meet, so an estimate may be this much too high for each.
_SLACK_PER_DOCUMENT = 2
# What a recalled message costs, roughly. It says how many to drop at once from a prompt that is too large.
_TOKENS_PER_DROP = 50


class Assembled(NamedTuple):
    """A prompt that is laid out, with its tokens by part."""

    layout: Layout
    tokens: dict[str, int]
    # What the messages would cost with nothing left out. Where that is far over the limit, an estimate.
    demand: int
    truncated: bool


def assemble(job: Job) -> Assembled:
    """Returns a prompt within the job's limit, or raises BudgetTooSmall with the budget that would do."""
    demand = job.fixed_tokens + job.history.starts[-1] + sum(job.document_tokens.values())
    whole = None
    if demand <= job.limit + len(job.documents) * _SLACK_PER_DOCUMENT:
        counted = _assemble_whole(job)
        demand = counted.demand
        if demand <= job.limit:
            whole = counted
    is_all_recent = job.turn_start - len(job.history.systems) <= RECENT_UNITS + 1
    if whole and (demand <= job.trim_line or is_all_recent):
        return whole

    allocation = Allocation(job)
    shortfall = least_for_newest(job) - allocation.room
    if shortfall > 0:
        if whole:
            return whole
        raise BudgetTooSmall(job.budget, _smallest_budget(job, job.budget + shortfall, demand))
    selection = select(job, allocation)
    layout, tokens = _lay_out_within_limit(job, selection)

    # With all of the history in its window, trimming would only cost the provider's cache.
    if whole and selection.window_start == 0 and not selection.ended:
        return whole
    return Assembled(layout, tokens, demand, truncated=True)


def _assemble_whole(job: Job) -> Assembled:
    layout = lay_out_whole(
        job.history,
        system_items=job.system_items,
        turn_start=job.turn_start,
        documents=job.placed_documents(),
        document_ids=[document.id for document in job.documents],
    )
    tokens = layout.tokens(job.counter)
    return Assembled(layout, tokens, sum(tokens.values()), truncated=False)


def _smallest_budget(job: Job, for_trimmed: int, demand: int) -> int:
    """A very short conversation needs less when it is whole than when it is trimmed, with a note that says so."""
    if demand + job.overhead >= for_trimmed:
        return for_trimmed
    return min(for_trimmed, _assemble_whole(job).demand + job.overhead)


def _lay_out_within_limit(job: Job, selection: Selection) -> tuple[Layout, dict[str, int]]:
    """Tokens can merge or split where texts meet, so only a count of the whole proves that it fits."""
    while True:
        layout = lay_out_trimmed(job.history, selection)
        tokens = layout.tokens(job.counter)
        excess = sum(tokens.values()) - job.limit
        if excess <= 0 or not selection.has_optional_content:
            return layout, tokens
        for _ in range(1 + excess // _TOKENS_PER_DROP):
            selection.drop_least_valuable()
