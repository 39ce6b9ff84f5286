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
from ctxwire.inspector.tool_names import with_tools

# By the names that they have in snapshots.
BUILT_IN: dict[str, Policy] = {
    "Recall": Recall(),
    "Window": Window(),
    "KeepRatio": KeepRatio(),
    "WeightedScore": WeightedScore(),
}


class NotOnRecord(InvalidInput):
    """The prompt or entry that was asked for is not stored."""

    status = 404


class Difference(NamedTuple):
    """A message, and what became of it in each of the prompts that are compared."""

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
        texts = await snapshots.texts_of(log, call.record)
        if texts is None:
            raise NotOnRecord("Newer prompts have just pushed this one off the record. Choose a later one.")
        return cls(log, tenants_of(store).prompts, call, texts)

    @property
    def query(self) -> str | None:
        """What steered recall, if that was not the newest user message."""
        query: str | None = prompt_records.resolved(self.call.record["request"]["query"], self.texts)
        return query

    @property
    def tools(self) -> list[Any]:
        """The tool definitions, as the caller passed them."""
        return list(prompt_records.resolved(self.call.record["request"]["tools"], self.texts) or ())

    async def prompt(self, policy: str | None = None, budget: int | None = None) -> Prompt:
        """Returns the prompt under another policy or budget. With neither, it is the prompt as it was sent."""
        record = self.call.record
        if policy is None and budget is None:
            return await snapshots.replay_record(self.log, self.settings, record, self.texts, None, None)

        own = self.call.snapshot.policy
        if policy is None and own not in policy_names(self.settings):
            raise InvalidInput(f"The prompt's policy, {own}, is its store's own. Name that with --store module:name.")
        chosen = policy_named(self.settings, policy or own)
        changed = self._with_recorded_reserve(budget)
        return await snapshots.replay_record(self.log, self.settings, record, self.texts, chosen, changed)

    def _with_recorded_reserve(self, budget: int | None) -> Budget | int | None:
        recorded = self.call.record["request"]["budget"]
        # A Budget is on record as a list, with its reserve second.
        if budget is not None and isinstance(recorded, list):
            return Budget(budget, recorded[1])
        return budget

    def caveat(self, rebuilt: Prompt) -> str | None:
        """Returns a warning if the prompt that was rebuilt from the record is not the one that was sent."""
        if self.call.record["redacted"]:
            return "Personal data in its system prompt, query or documents was redacted for the record."
        if rebuilt.hash != self.call.snapshot.hash:
            return "This differs from what was sent, as it does once a conversation that it quotes has been erased."
        return None

    async def doubt(self, again: Prompt | None) -> str | None:
        """Returns a warning if the recorded policy and budget give another prompt here than the one that was sent.

        A record has only its policy's name, and a comparison would then blame the budget for the difference.
        `again` is the prompt under the recorded policy and budget, if the caller has it already.
        """
        sent = self.call.snapshot
        if self.call.record["redacted"]:
            return None
        with suppress(BudgetTooSmall):
            again = again or await self.prompt(sent.policy)
            if again.hash == sent.hash:
                return None
        return (
            f"Even with the same budget, {sent.policy} gives another prompt here than the one that was sent. "
            "If its settings or compressors are your own, name the Store that has them, with --store module:name."
        )


async def differences(snapshots: Sequence[Snapshot], rows: Rows) -> list[Difference]:
    """Returns the messages that some of these prompts have and others lack, oldest first."""
    kept = [_kept_versions(snapshot) for snapshot in snapshots]
    disputed = await rows.at(set.union(*kept) - set.intersection(*kept))
    found = []
    for row in await with_tools(disputed.values(), rows):
        fates = list(filter(None, (fate_of(row, snapshot, rows) for snapshot in snapshots)))
        if len(set(fates)) > 1:
            found.append(Difference(row, fates))
    return found


def _kept_versions(snapshot: Snapshot) -> set[int]:
    versions: set[int] = set()
    for decision in snapshot.decisions:
        if decision.kept:
            versions.update(range(decision.first, decision.last + 1))
    return versions
