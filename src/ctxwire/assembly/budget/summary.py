"""Summaries with no model, and when one is due."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ctxwire.assembly.policies.plans import Plan
from ctxwire.assembly.policies.simple import Window
from ctxwire.assembly.timeline.salience import salience
from ctxwire.assembly.timeline.timeline import History
from ctxwire.counting import TokenCounter
from ctxwire.model.messages import SYSTEM_ROLES, text_of
from ctxwire.ranking import terms

SUMMARY_TOKENS = 400
# The newest units stay whole in every prompt, so no summary is made of them.
_RECENT = 6
_SENTENCE = re.compile(r"\S(?:[^.!?。！？\n]|[.!?](?=\S))*[.!?。！？]?")
_LONGEST_LINE, _READ, _MOST_UNITS = 240, 1500, 400
# What the oldest line loses against the newest, in log odds. So each summary forgets a little of the one before.
_FADING = 0.8
_BY_LABEL = {"user": 0.3, "goal": 5, "open": 1}


class Backlog(NamedTuple):
    """The units that the next summary would add to the last."""

    previous: str
    units: range


def backlog_of(history: History) -> Backlog:
    last = history.summaries[-1] if history.summaries else None
    return Backlog(last.summary.text if last else "", range(last.units if last else 0, len(history.units) - _RECENT))


def is_due(history: History, plan: Plan, *, demand: int, budget: int) -> bool:
    """Only messages that a summary would cover count, so one that is too large to keep cannot cause a loop."""
    new = backlog_of(history).units
    if not new or isinstance(plan.policy, Window):
        return False
    tokens = history.starts[new.stop] - history.starts[new.start]
    # Until the first summary, the triggers count the whole conversation.
    messages, total = (len(new), tokens) if history.summaries else (len(history.versions), history.starts[-1])
    is_near = plan.summarise_at is not None and demand >= plan.summarise_at * budget
    return (
        (is_near and (not history.summaries or tokens >= budget / 4))
        or (plan.summarise_after_messages is not None and messages >= plan.summarise_after_messages)
        or (plan.summarise_after_tokens is not None and total >= plan.summarise_after_tokens)
    )


def lines_of(history: History, units: range) -> list[str]:
    """One for each sentence, after its speaker. Results are left to recall, which can compress them for a question."""
    lines = []
    for place in units[-_MOST_UNITS:]:
        body = history.units[place].items[0].body
        if body["role"] not in SYSTEM_ROLES:
            sentences = _SENTENCE.findall(text_of(body)[:_READ])
            lines += [f"{body['role']}: {' '.join(text.split())}" for text in sentences if len(text) <= _LONGEST_LINE]
    return lines


def extract(lines: Sequence[str], budget: int, counter: TokenCounter) -> str:
    """The lines that say the most that is new, in their order, within the budget."""
    costs = [cost + 1 for cost in counter.texts(lines)]
    if sum(costs) <= budget:
        return "\n".join(lines)
    words = [set(terms(line)) for line in lines]

    def value(at: int) -> float:
        fading = _FADING * (1 - at / len(lines))
        label = _BY_LABEL.get(lines[at].partition(":")[0], 0)
        return salience(lines[at], len(words[at]) - 2)[0] + label - costs[at] / 60 - fading

    kept, said = [], set[str]()
    for at in sorted(range(len(lines)), key=value, reverse=True):
        if costs[at] <= budget and len(words[at] - said) * 3 > len(words[at]):
            kept.append(at)
            said |= words[at]
            budget -= costs[at]
    return "\n".join(lines[at] for at in sorted(kept))
