"""One call's prompt under other policies or another budget."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ctxwire.assembly.policies.base import Policy
from ctxwire.assembly.policies.plans import Plan
from ctxwire.assembly.policies.recall import Recall
from ctxwire.assembly.policies.simple import KeepRatio, WeightedScore, Window
from ctxwire.assembly.prompt import Budget, Prompt, Snapshot
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.prompts import prompt_records, snapshots
from ctxwire.conversation.prompts.settings import PromptSettings
from ctxwire.conversation.store import Store, tenants_of
from ctxwire.errors import BudgetTooSmall, InvalidInput
from ctxwire.inspector.calls import Call, Fate, fate_of
from ctxwire.inspector.rows import Row, Rows

# By the names that they have in snapshots.
BUILT_IN: dict[str, Policy] = {type(one).__name__: one for one in (Recall(), Window(), KeepRatio(), WeightedScore())}


class NotOnRecord(InvalidInput):
    status = 404


class Difference(NamedTuple):
    row: Row
    fates: list[Fate]


def policy_names(settings: PromptSettings) -> list[str]:
    return list(dict.fromkeys([*settings.plans, *BUILT_IN]))


def policy_named(settings: PromptSettings, name: str) -> str | Policy | Plan:
    if name in settings.plans:
        return name
    for known, policy in BUILT_IN.items():
        if known.lower() == name.lower().replace("-", ""):
            return policy
    raise InvalidInput(
        f"There is no policy {name!r} here. Choose one of {', '.join(policy_names(settings))}, "
        "or name the Store that has it, with --store module:name."
    )


@dataclass(frozen=True, slots=True)
class Replayer:
    """A call with the texts that its record names, which are read once for any number of prompts."""

    log: Log
    settings: PromptSettings
    call: Call
    texts: dict[str, Any]

    @classmethod
    async def of(cls, store: Store, log: Log, call: Call) -> Self:
        if (texts := await snapshots.texts_of(log, call.record)) is None:
            raise NotOnRecord("Newer prompts have just pushed this one off the record. Choose a later one.")
        return cls(log, tenants_of(store).prompts, call, texts)

    @property
    def query(self) -> str | None:
        """What steered recall, if that was not the newest user message."""
        query: str | None = prompt_records.resolved(self.call.record["request"]["query"], self.texts)
        return query

    async def prompt(self, policy: str | None = None, budget: int | None = None) -> Prompt:
        """With neither a policy nor a budget, as it was sent. A budget that had a reserve keeps it."""
        log, record, own = self.log, self.call.record, self.call.snapshot.policy
        was = record["request"]["budget"]
        changed = Budget(budget, was[1]) if budget is not None and isinstance(was, list) else budget
        if policy is None and budget is not None and own not in policy_names(self.settings):
            raise InvalidInput(f"The prompt's policy, {own}, is its store's own. Name that with --store module:name.")
        chosen = None if policy is None and budget is None else policy_named(self.settings, policy or own)
        return await snapshots.replay_record(log, self.settings, record, self.texts, chosen, changed)

    async def doubt(self, again: Prompt | None) -> str | None:
        """A record has only its policy's name. If that gives another prompt here, a comparison would blame the budget.

        `again` is the prompt under the recorded policy and budget, if the caller has it already.
        """
        sent = self.call.snapshot
        with suppress(BudgetTooSmall):
            if self.call.record["redacted"] or (again or await self.prompt(sent.policy)).hash == sent.hash:
                return None
        return (
            f"Even with the same budget, {sent.policy} gives another prompt here than the one that was sent. "
            "If its settings or compressors are your own, name the Store that has them, with --store module:name."
        )


async def differences(snapshots: Sequence[Snapshot], rows: Rows) -> list[Difference]:
    """The messages that some of these prompts have and others lack, oldest first."""
    kept = [
        {version for one in snapshot.decisions if one.kept for version in range(one.first, one.last + 1)}
        for snapshot in snapshots
    ]
    found = []
    for row in (await rows.at(set.union(*kept) - set.intersection(*kept))).values():
        fates = [fate for snapshot in snapshots if (fate := fate_of(row, snapshot, rows))]
        if len(set(fates)) > 1:
            found.append(Difference(row, fates))
    return found
