"""A prompt's messages with where each came from, and the account of what was kept."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ctxwire.assembly.layout.frames import Written
from ctxwire.assembly.prompt import KEPT, Decision, Reason
from ctxwire.assembly.timeline.timeline import History
from ctxwire.assembly.timeline.units import Item
from ctxwire.counting import REPLY_PRIMING, TokenCounter
from ctxwire.model.entities import Entity
from ctxwire.model.messages import SYSTEM_ROLES
from ctxwire.model.summary import Summary


@dataclass(slots=True)
class Layout:
    slots: list[Item | Written] = field(default_factory=list)
    # By version, of the messages that are in it, and of those that were dropped for a reason of their own.
    reasons: dict[int, Reason] = field(default_factory=dict)
    # By version, as they were sent.
    shortened: dict[int, Item] = field(default_factory=dict)
    summary: Summary | None = None
    documents: list[str] = field(default_factory=list)
    omitted_documents: list[str] = field(default_factory=list)
    ended: list[Entity] = field(default_factory=list)

    @property
    def compressed(self) -> list[int]:
        return sorted(self.shortened)

    def tokens(self, counter: TokenCounter) -> dict[str, int]:
        """By part. They add up to the cost of the prompt."""
        parts = dict.fromkeys(("system", "state", "summary", "window", "recalled", "retrieved"), 0)
        parts["window"] = REPLY_PRIMING
        for slot in self.slots:
            if isinstance(slot, Item):
                parts["system" if slot.body["role"] in SYSTEM_ROLES else "window"] += slot.tokens
                continue
            # Tokens can merge or split where blocks meet, so the largest gets what the others leave of the whole.
            *others, largest = sorted(slot.blocks, key=lambda block: len(block.text))
            counts = counter.texts([block.text for block in others])
            for block, count in zip(others, counts, strict=True):
                parts[block.part] += count
            parts[largest.part] += counter.message(slot.body) - sum(counts)
        return parts

    def decisions(self, history: History) -> list[Decision]:
        """One for each run of messages with the same reason, so their number follows the prompt and not the history."""
        runs: list[tuple[int, int, Reason]] = []
        for start, end, reason in self._runs(history):
            if runs and runs[-1][2] == reason:
                runs[-1] = runs[-1][0], end, reason
            elif start < end:
                runs.append((start, end, reason))
        versions = history.versions
        return [Decision(versions[start], versions[end - 1], end - start, why in KEPT, why) for start, end, why in runs]

    def _runs(self, history: History) -> Iterator[tuple[int, int, Reason]]:
        versions, position = history.versions, 0
        summarised = bisect_right(versions, self.summary.last) if self.summary else 0
        reasons: Mapping[int, Reason] = {**history.unusable, **self.reasons}
        for version in [*sorted(reasons), None]:
            at = len(versions) if version is None else bisect_left(versions, version, position)
            if position < at:
                if position < (middle := min(max(summarised, position), at)):
                    yield position, middle, "summarised"
                if middle < at:
                    yield middle, at, "low value"
            if version is not None:
                yield at, (position := at + 1), reasons[version]
