"""Takes out the sealed reasoning that its provider would no longer accept.

A provider may bind such reasoning to the prompt that it was written for, and refuse it after any other.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ctxwire.assembly.layout.frames import Written
from ctxwire.assembly.layout.layout import Layout
from ctxwire.assembly.timeline.units import Item
from ctxwire.formats.costs import MessageCounter
from ctxwire.formats.stored import Answered
from ctxwire.formats.target import checks_prefix

# 96 bits, which no two prompts of a conversation share by chance.
_DIGEST_CHARACTERS = 24


class Digest:
    """Tells the start of a prompt from any with other tools or messages. Reasoning is no part of it."""

    def __init__(self, tools: str) -> None:
        self._hash = hashlib.sha256(tools.encode())

    def add(self, slots: Iterable[Item | Written]) -> None:
        described = []
        for slot in slots:
            message = slot.message
            if not message.is_simple and message.is_empty:
                continue
            if type(slot) is Item and slot.sources and not slot.compressed:
                # A stored message never changes, so its id spares reading it.
                described.append(slot.sources[-1].id)
            else:
                arguments = [call.arguments for call in message.calls]
                described.append(repr((message.text, len(message.attachments), arguments)))
        self._hash.update("\0".join([*described, ""]).encode())

    def __str__(self) -> str:
        return self._hash.hexdigest()[:_DIGEST_CHARACTERS]


def drop_stale_seals(
    layout: Layout, answered: Mapping[int, Answered], *, tools: str, now: float, counter: MessageCounter
) -> None:
    """`answered` has the prompt that each answer was written for, where that is known. `now` is in seconds."""
    sealed = [index for index, slot in enumerate(layout.slots) if not slot.is_simple and slot.message.has_sealed]
    if not sealed:
        return
    digest = Digest(tools)
    for index, slot in enumerate(layout.slots[: sealed[-1] + 1]):
        if isinstance(slot, Item) and slot.message.has_sealed:
            is_in_turn = layout.reasons.get(slot.sources[0].version) == "turn"
            prompt = answered.get(slot.sources[0].version)
            if _has_expired(slot, now) or _is_misplaced(prompt, str(digest), counter, is_in_turn=is_in_turn):
                bare = slot.message.without_sealed()
                layout.slots[index] = replace(slot, message=bare, tokens=counter.message(bare))
        digest.add([layout.slots[index]])


def _has_expired(item: Item, now: float) -> bool:
    return any(working.expires_at is not None and working.expires_at <= now for working in item.message.workings)


def _is_misplaced(prompt: Answered | None, digest: str, counter: MessageCounter, *, is_in_turn: bool) -> bool:
    if prompt is None or prompt.digest == digest:
        return False
    # Within a turn, most models need their reasoning back, and do not check what is before it.
    return not is_in_turn or checks_prefix(counter.model or prompt.reported_model)
