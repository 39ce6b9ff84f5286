"""The messages that assembly writes itself. They have the user's role, since their text is not orders.

Text cannot close the frame that it is in. Nothing else in it is changed.
"""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import ClassVar, Literal, NamedTuple

from ctxwire.assembly.prompt import Remembered
from ctxwire.assembly.recall.excerpts import marked
from ctxwire.assembly.timeline.units import Item, Unit
from ctxwire.formats.neutral import NeutralMessage, not_shown, said
from ctxwire.formats.repairs import FAILED
from ctxwire.formats.stored import Message
from ctxwire.model.header import Document
from ctxwire.model.messages import ROLES

# The part of a snapshot's tokens that a block counts towards.
Part = Literal["state", "summary", "recalled", "retrieved"]

# The tags that each frame uses. Recalled messages each begin with a label such as <@user>.
_LABELS = f"@(?:{'|'.join(ROLES)})"
_TAGS = {
    "state": "state",
    "summary": "summary",
    "document": "document",
    "recalled": f"recalled|{_LABELS}",
    "memory": f"memory|{_LABELS}",
}
# Each finds a "<" that would open or close one of its frame's tags.
_DELIMITERS = {frame: re.compile(rf"<(?=\s*+/?\s*+(?:{tag}))", re.IGNORECASE) for frame, tag in _TAGS.items()}
_NOT_IN_A_LABEL = re.compile(r"[^\w.-]+")
# A caller chooses a name, so it could be of any length.
_MOST_NAME_CHARACTERS = 64

_RECALLED_OPENING = '<recalled note="earlier messages, oldest first">'
_RECALLED_CLOSING = "\n</recalled>"
_MEMORY_OPENING = '<memory note="from other conversations with this user, oldest first">'
_MEMORY_CLOSING = "\n</memory>"

# What a frame of quotations adds, in tokens, roughly: once, for each day, and for each message.
FRAME_TOKENS = 18
DAY_TOKENS = 7
LABEL_TOKENS = 3


class Quote(NamedTuple):
    """The whole text of a stored message. A record of the prompt keeps only its version."""

    version: int
    text: str


class Memory(NamedTuple):
    """Words from another conversation. A record of the prompt keeps only where they are, so they go when that does."""

    source: Remembered
    message: Message

    @property
    def text(self) -> str:
        return _escape("memory", marked(own_words(self.message), self.source.start, self.source.end))


@dataclass(slots=True)
class Block:
    """One frame with what it holds, or the note on what was left out."""

    part: Part
    pieces: Sequence[str | Quote | Memory]
    text: str = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.text = "".join([piece if isinstance(piece, str) else piece.text for piece in self.pieces])


@dataclass(slots=True)
class Written:
    """One message, of blocks that each begin a line."""

    blocks: Sequence[Block]
    message: NeutralMessage = field(init=False, repr=False, compare=False)
    # As an `Item` has it.
    is_simple: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self.message = said("user", "\n".join([block.text for block in self.blocks]))


def own_words(message: Message) -> str:
    """Returns its text without the tool results that Anthropic's format puts in a user's message."""
    return "\n".join(piece.text for piece in message.pieces if piece.role in ("user", "assistant"))


def document_block(document: Document, text: str | None = None) -> Block:
    """Frames the document's own text, or `text` in its place."""
    kind = "" if document.kind == "knowledge" else f' kind="{document.kind}"'
    inner = _escape("document", document.text if text is None else text)
    return Block("retrieved", [f'<document id="{html.escape(document.id)}"{kind}>\n', inner, "\n</document>"])


def escaped_text(document: Document) -> str:
    return _escape("document", document.text)


def state_block(lines: Sequence[str]) -> Block:
    return Block("state", ["<state>\n", _escape("state", "\n".join(lines)), "\n</state>"])


def summary_block(text: str) -> Block:
    return Block("summary", ["<summary>\n", _escape("summary", text), "\n</summary>"])


def omission_block(messages: int, documents: int) -> list[Block]:
    """Returns a note such as "[3 messages and 1 document omitted]", or no block if nothing was."""
    omitted = []
    for noun, count in {"message": messages, "document": documents}.items():
        if count:
            omitted.append(f"1 {noun}" if count == 1 else f"{count} {noun}s")
    return [Block("recalled", [f"[{' and '.join(omitted)} omitted]"])] if omitted else []


def recalled_block(units: Sequence[tuple[Unit, int]], today: int) -> Block:
    """Frames units that each come with their day. The days are named, unless all of them are today."""
    pieces: list[str | Quote] = [_RECALLED_OPENING]
    last_day = today if {day for _, day in units} == {today} else None
    for unit, day in units:
        if day != last_day:
            pieces.append(_day_line(day))
            last_day = day
        for item in unit.items:
            pieces += quote_item(item)
    return Block("recalled", [*pieces, _RECALLED_CLOSING])


def memory_block(memories: Sequence[Memory]) -> Block:
    """Frames them by conversation, each with its date."""
    begun: dict[str, datetime] = {}
    for memory in sorted(memories, key=lambda memory: memory.message.at):
        begun.setdefault(memory.source.conversation_id, memory.message.at)

    def order(memory: Memory) -> tuple[datetime, str, int]:
        return begun[memory.source.conversation_id], memory.source.conversation_id, memory.source.version

    pieces: list[str | Memory] = [_MEMORY_OPENING]
    last = None
    for memory in sorted(memories, key=order):
        message = memory.message
        occasion = memory.source.conversation_id, message.at.toordinal()
        if occasion != last:
            pieces.append(_day_line(message.at.toordinal()))
            last = occasion
        pieces += [_label(message.role, message.neutral.name), memory]
    return Block("recalled", [*pieces, _MEMORY_CLOSING])


def quote_item(item: Item) -> Sequence[str | Quote]:
    """Returns a recalled message's label, its text, and notes on whatever else it has."""
    if not item.quoted:
        # In one step, since threads share an item.
        item.quoted[:] = list(_quoted_pieces(item))
    return item.quoted


def _quoted_pieces(item: Item) -> Iterator[str | Quote]:
    message = item.message
    yield _label(message.role, item.call.name if item.call else message.name)
    if message.is_error:
        yield FAILED

    text = message.text
    source = item.source
    if source and source.piece is None and text == source.text and not _DELIMITERS["recalled"].search(text):
        yield Quote(source.version, text)
    else:
        yield _escape("recalled", text)
    if not item.is_plain_text:
        yield _escape("recalled", _describe_attachments_and_calls(message))


def _label(role: str, name: str | None) -> str:
    named = "" if name is None else " " + _NOT_IN_A_LABEL.sub("_", name)[:_MOST_NAME_CHARACTERS]
    return f"\n<@{role}{named}>"


def _day_line(day: int) -> str:
    return "\n" + f"{date.fromordinal(day):%d %b %Y}".removeprefix("0")


def _describe_attachments_and_calls(message: NeutralMessage) -> str:
    notes = [not_shown(attachment.kind).text for attachment in message.attachments]
    notes += [f"[called {call.name} with {call.arguments}]" for call in message.calls]
    return "".join(notes)


def _escape(frame: str, text: str) -> str:
    return _DELIMITERS[frame].sub("&lt;", text)
