"""The messages that assembly writes itself. They have the user's role, since their text is not orders.

Text cannot close the frame that it is in. Nothing else in it is changed.
"""

import html
import re
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Literal, NamedTuple

from ctxwire.assembly.timeline.units import Unit
from ctxwire.model.header import Document
from ctxwire.model.messages import ROLES, ChatMessage, text_of
from ctxwire.model.tools import calls_in

Part = Literal["state", "summary", "recalled", "retrieved"]

_TAGS = {"state": "state", "summary": "summary", "document": "document", "recalled": f"recalled|@(?:{'|'.join(ROLES)})"}
_DELIMITERS = {name: re.compile(rf"<(?=\s*+/?\s*+(?:{tag}))", re.IGNORECASE) for name, tag in _TAGS.items()}
_NOT_IN_A_LABEL = re.compile(r"[^\w.-]+")

RECALLED_OPENING, RECALLED_CLOSING = '<recalled note="earlier messages, oldest first">', "\n</recalled>"


class Quote(NamedTuple):
    """The whole text of a stored message. A record of the prompt keeps only its version."""

    version: int
    text: str


class Block(NamedTuple):
    part: Part
    pieces: Sequence[str | Quote]

    @property
    def text(self) -> str:
        return "".join([piece if isinstance(piece, str) else piece.text for piece in self.pieces])


class Written(NamedTuple):
    """One message, of blocks that each begin a line."""

    blocks: Sequence[Block]

    @property
    def body(self) -> ChatMessage:
        return {"role": "user", "content": "\n".join(block.text for block in self.blocks)}


def document_block(document: Document, text: str | None = None) -> Block:
    kind = "" if document.kind == "knowledge" else f' kind="{document.kind}"'
    inner = _safe("document", document.text if text is None else text)
    return Block("retrieved", [f'<document id="{html.escape(document.id)}"{kind}>\n', inner, "\n</document>"])


def escaped_text(document: Document) -> str:
    return _safe("document", document.text)


def state_block(lines: Sequence[str]) -> Block:
    return Block("state", ["<state>\n", _safe("state", "\n".join(lines)), "\n</state>"])


def summary_block(text: str) -> Block:
    return Block("summary", ["<summary>\n", _safe("summary", text), "\n</summary>"])


def omission_block(messages: int, documents: int) -> list[Block]:
    counts = {"message": messages, "document": documents}
    omitted = [f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items() if count]
    return [Block("recalled", [f"[{' and '.join(omitted)} omitted]"])] if omitted else []


def recalled_block(units: Sequence[tuple[Unit, int]], today: int) -> Block:
    """Units in their order, each with its day. Days are named unless all is of today."""
    pieces: list[str | Quote] = [RECALLED_OPENING]
    last_day = today if all(day == today for _, day in units) else None
    for unit, day in units:
        if day != last_day:
            pieces.append(day_line(last_day := day))
        pieces += quoted(unit)
    return Block("recalled", [*pieces, RECALLED_CLOSING])


def day_line(day: int) -> str:
    return f"\n{date.fromordinal(day):%d %b %Y}".replace("\n0", "\n")


def quoted(unit: Unit) -> Iterator[str | Quote]:
    for item in unit.items:
        body = item.body
        name = item.call.name if item.call else body.get("name")
        label = f" {_NOT_IN_A_LABEL.sub('_', name)[:64]}" if isinstance(name, str) else ""
        yield f"\n<@{body['role']}{label}>"
        text = text_of(body)
        is_stored = item.source is not None and not item.compressed and not _DELIMITERS["recalled"].search(text)
        yield Quote(item.source.version, text) if item.source and is_stored else _safe("recalled", text)
        if len(body) > 2 or not isinstance(body.get("content"), str):
            yield _safe("recalled", _beside_text(body))


def _beside_text(body: ChatMessage) -> str:
    parts = body["content"] if isinstance(body.get("content"), list) else []
    notes = [f"[{part['type'][:40]} not shown]" for part in parts if part["type"] != "text"]
    notes += [f"[called {call.name} with {call.arguments}]" for call in calls_in(body, 0, "")]
    if isinstance(call := body.get("function_call"), dict):
        notes.append(f"[called {call.get('name')} with {call.get('arguments')}]")
    return "".join(notes)


def _safe(frame: str, text: str) -> str:
    return _DELIMITERS[frame].sub("&lt;", text)
