"""Decides between the whole conversation and a trimmed one."""

from typing import NamedTuple

from ctxwire.assembly.budget.allocation import Trimming
from ctxwire.assembly.budget.whole_prompt import lay_out_whole
from ctxwire.assembly.budget.window import RECENT_UNITS
from ctxwire.assembly.job import Job
from ctxwire.assembly.layout.layout import Layout
from ctxwire.errors import BudgetTooSmall


class Assembled(NamedTuple):
    layout: Layout
    tokens: dict[str, int]
    # What the messages would cost with nothing left out. Where that is far over the limit, an estimate.
    demand: int
    truncated: bool


def assemble(job: Job) -> Assembled:
    demand, whole = job.fixed_tokens + job.history.starts[-1] + sum(job.document_tokens.values()), None
    if demand <= job.limit + len(job.documents) * 2:
        layout = lay_out_whole(job)
        demand = sum((tokens := layout.tokens(job.counter)).values())
        whole = Assembled(layout, tokens, demand, truncated=False) if demand <= job.limit else None
    is_all_recent = job.turn_start - len(job.history.systems) <= RECENT_UNITS + 1
    if whole and (demand <= job.trim_line or is_all_recent):
        return whole

    trimming = Trimming(job)
    if trimming.needed > job.budget:
        if whole:
            return whole
        if demand + job.overhead < trimming.needed:
            demand = sum(lay_out_whole(job).tokens(job.counter).values())
        raise BudgetTooSmall(job.budget, min(trimming.needed, demand + job.overhead))
    layout = trimming.run()
    tokens = layout.tokens(job.counter)
    # With all of the history in its window, trimming would only cost the provider's cache.
    keeps_all = trimming.window_start == 0 and not layout.ended
    return whole if whole and keeps_all else Assembled(layout, tokens, demand, truncated=True)
