"""A prompt's messages with where each came from, and the account of what was kept."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ctxwire.assembly.layout.frames import Block, Memory, Written
from ctxwire.assembly.prompt import KEPT, Decision, Reason
from ctxwire.assembly.timeline.history import History
from ctxwire.assembly.timeline.units import Item, Unit
from ctxwire.counting import MESSAGE_OVERHEAD, REPLY_PRIMING
from ctxwire.formats.arrangement import Arranged
from ctxwire.formats.costs import MessageCounter
from ctxwire.formats.rendering import arrange_for_chat
from ctxwire.model.entities import Entity
from ctxwire.model.messages import SYSTEM_ROLES
from ctxwire.model.summary import Summary

_CHARACTERS_PER_TOKEN = 4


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
    # So many slots will begin the next turn's prompt too. It is 0 if all of them will.
    stable: int = 0
    # `tokens` leaves here how chat arranges the slots, for the renderer.
    arranged: Arranged | None = None

    @property
    def compressed(self) -> list[int]:
        return sorted(self.shortened)

    @property
    def memories(self) -> list[Memory]:
        blocks = [block for slot in self.slots if type(slot) is Written for block in slot.blocks]
        return [piece for block in blocks for piece in block.pieces if type(piece) is Memory]

    def record_kept(self, units: Iterable[Unit], reason: Reason) -> None:
        for unit in units:
            if unit.simple:
                self.reasons[unit.simple.stored_version] = reason
                continue
            for item in unit.items:
                self._record_item(item, "unfinished" if item.message.is_empty and not item.with_sealed else reason)

    def _record_item(self, item: Item, reason: Reason) -> None:
        for source in item.sources:
            self.reasons[source.version] = reason
        if item.compressed and item.source:
            self.shortened[item.source.version] = item

    def tokens(self, counter: MessageCounter) -> dict[str, int]:
        """Counts the tokens of each part. They add up to the cost of the prompt as it is rendered."""
        parts = {"system": 0, "state": 0, "summary": 0, "window": REPLY_PRIMING, "recalled": 0, "retrieved": 0}
        slots = self.slots
        self.arranged = arrange_for_chat([slot.message for slot in slots], counter.family)
        sent: list[int] = []
        for message, members in zip(*self.arranged, strict=True):
            sent += members
            slot = slots[members[0]] if members else None
            if type(slot) is Item and slot.message is message:
                parts["window" if slot.is_simple else _part_of(slot)] += slot.tokens
                continue
            # Tokens can merge or split where texts meet, so the longest gets what the others leave of the whole.
            shares = [share for index in members for share in _shares_of(slots[index])]
            longest = max(shares, key=_length_of, default=None)
            rest = counter.message(message)
            for share in shares:
                if share is not longest:
                    tokens = share.tokens - MESSAGE_OVERHEAD if isinstance(share, Item) else counter.text(share.text)
                    parts[_part_of(share)] += tokens
                    rest -= tokens
            parts[_part_of(longest) if longest else "window"] += rest
        if len(sent) < len(slots):
            # Chat has no form for a step of a provider's own tool, but that provider's format sends it.
            unsent = [slots[index] for index in set(range(len(slots))).difference(sent)]
            parts["window"] += sum(slot.tokens for slot in unsent if type(slot) is Item and not slot.message.is_empty)
        return parts

    def decisions(self, history: History) -> list[Decision]:
        """Returns one for each run of messages with one reason, so their number follows the prompt, not the history."""
        versions = history.versions
        summary_end = bisect_right(versions, self.summary.last) if self.summary else 0
        decisions: list[Decision] = []
        run = None
        # The messages before this position in `versions` have their decisions.
        done = 0
        for version, reason in sorted((history.notes.unusable | self.reasons).items()):
            if versions[done] != version:
                position = bisect_left(versions, version, done)
                decisions += _left_out(versions, done, position, summary_end)
                done = position
                run = None
            if run and run.reason == reason:
                run.last = version
                run.count += 1
            else:
                run = Decision(version, version, 1, reason in KEPT, reason)
                decisions.append(run)
            done += 1
        if done < len(versions):
            decisions += _left_out(versions, done, len(versions), summary_end)
        return decisions


def _part_of(share: Item | Block) -> str:
    if isinstance(share, Block):
        return share.part
    return "system" if share.message.role in SYSTEM_ROLES else "window"


def _shares_of(slot: Item | Written) -> Sequence[Item | Block]:
    return slot.blocks if isinstance(slot, Written) else [slot]


def _length_of(share: Item | Block) -> int:
    """In tokens, roughly."""
    return share.tokens if isinstance(share, Item) else len(share.text) // _CHARACTERS_PER_TOKEN


def _left_out(versions: Sequence[int], start: int, end: int, summary_end: int) -> Iterator[Decision]:
    """Splits a gap into what the summary covers and what it does not."""
    if start < summary_end:
        covered = min(end, summary_end)
        yield Decision(versions[start], versions[covered - 1], covered - start, False, "summarised")
        start = covered
    if start < end:
        yield Decision(versions[start], versions[end - 1], end - start, False, "low value")
