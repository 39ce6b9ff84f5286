"""Estimates whether a reply drew on what its prompt had recalled or summarised, by the words that they share.

The prompt waits in the cache of the process that made it, until that process appends the reply, or finds it in the log
as it makes the next prompt. So the estimate costs no call to the store, and is erased with the conversation.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ctxwire.assembly.layout.frames import Block, Written
from ctxwire.assembly.layout.layout import Layout
from ctxwire.assembly.prompt import Prompt
from ctxwire.assembly.timeline.units import Item
from ctxwire.conversation.log.cache import Slot, View
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.runtime.threads import LARGE_TOKENS, run
from ctxwire.model.messages import ChatMessage, text_of
from ctxwire.model.tools import calls_in
from ctxwire.ranking import plain_words
from ctxwire.telemetry import metrics

_PARTS = ("recalled", "summary")
# Of a reply, in characters and in words.
_READ, _MOST_WORDS = 4000, 200
_SHORTEST_WORD = 3
# A long reply shares a word or two with any text by chance.
_LEAST_SHARE = 0.1
_BYTES_PER_TOKEN = 5


class Offer(NamedTuple):
    version: int
    policy: str
    tokens: int
    slots: Sequence[Item | Written]


_OFFER = Slot[Offer]()


async def after_prompt(log: Log, view: View, layout: Layout, prompt: Prompt) -> None:
    snapshot, last = prompt.snapshot, view.get(_OFFER)
    is_offered = snapshot.truncated and any(block.part in _PARTS for block in _blocks(layout.slots))
    if last or is_offered:
        _hold(log, view, Offer(snapshot.version, snapshot.policy, prompt.tokens, layout.slots) if is_offered else None)
    if last:
        since = (view.entries.get(version) for version in range(last.version + 1, snapshot.version + 1))
        await _judge(last, (seen.message.shared_body for seen in since if seen and seen.message))


async def after_append(log: Log, messages: Sequence[ChatMessage], version: int) -> None:
    view = log.cache.held(log.name)
    # One entry between them may be a summary. More could hold another's reply, which the next prompt will find.
    if not (view and (offer := view.get(_OFFER)) and 0 <= version - len(messages) - offer.version <= 1):
        return
    if any(message["role"] in ("user", "assistant") for message in messages):
        _hold(log, view, None)
        await _judge(offer, messages)


def _hold(log: Log, view: View, offer: Offer | None) -> None:
    log.cache.put(log.name, view, _OFFER, offer, offer.tokens * _BYTES_PER_TOKEN if offer else 0)


async def _judge(offer: Offer, later: Iterable[ChatMessage]) -> None:
    reply = next((message for message in later if message["role"] in ("user", "assistant")), None)
    if reply and reply["role"] == "assistant" and (words := _words_of(reply)):
        await run(lambda: _count(offer, words), in_thread=offer.tokens >= 4 * LARGE_TOKENS)


def _count(offer: Offer, words: list[str]) -> None:
    blocks = list(_blocks(offer.slots))
    others = [_said(slot.body) for slot in offer.slots if isinstance(slot, Item)]
    # Not the state, whose entities are drawn from the same messages that are recalled.
    elsewhere = "\n".join([*others, *(block.text for block in blocks if block.part == "retrieved")]).casefold()
    for part in _PARTS:
        if texts := [block._replace(pieces=block.pieces[1:-1]).text for block in blocks if block.part == part]:
            inside = "\n".join(texts).casefold()
            shown = [word for word in words if word in inside and word not in elsewhere]
            has_number = any(character.isdigit() for word in shown for character in word)
            is_used = has_number or len(shown) >= _LEAST_SHARE * len(words)
            metrics.REPLY_USES.count(offer.policy, part, "used" if is_used else "unused")


def _blocks(slots: Sequence[Item | Written]) -> Iterator[Block]:
    """Those that have something between the two pieces of a frame, which a note on omissions has not."""
    return (block for slot in slots if isinstance(slot, Written) for block in slot.blocks if len(block.pieces) > 2)


def _words_of(reply: ChatMessage) -> list[str]:
    words = dict.fromkeys(plain_words(_said(reply)[:_READ]))
    return [word for word in words if len(word) >= _SHORTEST_WORD or not word.isascii()][:_MOST_WORDS]


def _said(message: ChatMessage) -> str:
    if not message.get("tool_calls"):
        return text_of(message)
    return "\n".join([text_of(message), *(str(call.arguments) for call in calls_in(message, 0, ""))])
