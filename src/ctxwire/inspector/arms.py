"""The policies of an A/B test, by what their recorded prompts looked like."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from ctxwire.assembly.prompt import Snapshot
from ctxwire.conversation.prompts.reports import OUTCOMES, tally


class Arm(NamedTuple):
    """One policy's figures. `trimmed`, `budget`, `tokens` and `outcomes` are means over its prompts."""

    policy: str
    conversations: int
    prompts: int
    trimmed: float
    budget: int
    tokens: dict[str, int]
    outcomes: dict[str, float]


def arms_of(conversations: Iterable[list[Snapshot]]) -> list[Arm]:
    prompts: defaultdict[str, list[Snapshot]] = defaultdict(list)
    members: defaultdict[str, set[int]] = defaultdict(set)
    for number, snapshots in enumerate(conversations):
        for snapshot in snapshots:
            prompts[snapshot.policy].append(snapshot)
            members[snapshot.policy].add(number)
    return [_arm(policy, len(members[policy]), prompts[policy]) for policy in sorted(prompts)]


def _arm(policy: str, conversations: int, snapshots: list[Snapshot]) -> Arm:
    tallies = list(map(tally, snapshots))
    return Arm(
        policy=policy,
        conversations=conversations,
        prompts=len(snapshots),
        trimmed=fmean(one.truncated for one in snapshots),
        budget=round(fmean(one.budget for one in snapshots)),
        tokens={part: round(fmean(one.tokens[part] for one in snapshots)) for part in snapshots[0].tokens},
        outcomes={outcome: fmean(counts[outcome] for counts in tallies) for outcome in OUTCOMES},
    )
