"""A prompt's messages with where each came from, and the account of what was kept."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field

from ctxwire.assembly.layout.frames import Written
from ctxwire.assembly.prompt import KEPT, Decision, Reason
from ctxwire.assembly.timeline.timeline import History
from ctxwire.assembly.timeline.units import Item, Unit
from ctxwire.counting import REPLY_PRIMING, TokenCounter
from ctxwire.model.entities import Entity
from ctxwire.model.messages import SYSTEM_ROLES
from ctxwire.model.summary import Summary

# Messages with one reason, from a position in `History.versions` to just before another.
_Run = tuple[int, int, Reason]


@dataclass(slots=True)
class Layout:
    """A prompt before it is copied out. Each slot is one message: a stored one, or one that assembly wrote."""

    slots: list[Item | Written] = field(default_factory=list)
    # The reasons, by version, of the messages that are in it and of those that were dropped for a reason of their own.
    reasons: dict[int, Reason] = field(default_factory=dict)
    # The compressed messages, by version, as they were sent.
    shortened: dict[int, Item] = field(default_factory=dict)
    summary: Summary | None = None
    documents: list[str] = field(default_factory=list)
    omitted_documents: list[str] = field(default_factory=list)
    ended: list[Entity] = field(default_factory=list)

    @property
    def compressed(self) -> list[int]:
        return sorted(self.shortened)

    def record_kept(self, unit: Unit, reason: Reason) -> None:
        for item in unit.items:
            if item.source:
                self.reasons[item.source.version] = reason
                if item.compressed:
                    self.shortened[item.source.version] = item

    def tokens(self, counter: TokenCounter) -> dict[str, int]:
        """Counts the tokens of each part. They add up to the cost of the prompt."""
        parts = {"system": 0, "state": 0, "summary": 0, "window": REPLY_PRIMING, "recalled": 0, "retrieved": 0}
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
        """Returns one for each run of messages with one reason, so their number follows the prompt, not the history."""
        merged: list[_Run] = []
        for start, end, reason in self._runs(history):
            if merged and merged[-1][2] == reason:
                start, _, _ = merged.pop()
            merged.append((start, end, reason))
        versions = history.versions
        return [
            Decision(versions[start], versions[end - 1], end - start, reason in KEPT, reason)
            for start, end, reason in merged
        ]

    def _runs(self, history: History) -> Iterator[_Run]:
        """Yields a run for each message that has a reason of its own, and runs for the gaps between those."""
        versions = history.versions
        summary_end = bisect_right(versions, self.summary.last) if self.summary else 0
        reasons = {**history.unusable, **self.reasons}
        gap_start = 0
        for version in sorted(reasons):
            position = bisect_left(versions, version, gap_start)
            if gap_start < position:
                yield from _left_out(gap_start, position, summary_end)
            yield position, position + 1, reasons[version]
            gap_start = position + 1
        if gap_start < len(versions):
            yield from _left_out(gap_start, len(versions), summary_end)


def _left_out(start: int, end: int, summary_end: int) -> Iterator[_Run]:
    """Splits a gap into what the summary covers and what it does not."""
    if start < summary_end:
        yield start, min(end, summary_end), "summarised"
    if end > summary_end:
        yield max(start, summary_end), end, "low value"
