"""Reads from a call's record what the model got of one message or one document."""

import html
from collections.abc import Iterator
from contextlib import aclosing
from typing import Any

from ctxwire.conversation.prompts.prompt_records import resolved
from ctxwire.formats.neutral import NeutralMessage, Text
from ctxwire.inspector.comparisons import Replayer
from ctxwire.inspector.rows import Row, Rows, piece_text
from ctxwire.model.fields import DOCUMENT, PROFILE


def shortened_texts(replayer: Replayer, row: Row) -> dict[int | None, str]:
    """Returns what the model got of each piece of a message that was shortened, by the piece's index.

    Of a recalled message with several results, the record has only the last that was shortened, under None.
    """
    record = replayer.call.record
    listed = [resolved(text, replayer.texts) for version, _, text in record["shortened"] if version == row.version]
    pieces = row.pieces
    if not listed:
        return {}
    if len(pieces) == 1:
        return {0: listed[0]}
    texts: dict[int | None, str] = {}
    for form in record["messages"]:
        if isinstance(form, dict) and "shortened" in form and len(form["of"]) == 1:
            [[version, index]] = form["of"]
            if version == row.version:
                texts[index] = _text_of(form["parts"], pieces[index], replayer)
    return texts or {None: listed[0]}


def _text_of(recorded: list[Any], original: NeutralMessage, replayer: Replayer) -> str:
    parts = []
    for part in recorded:
        parts.append(original.parts[part] if isinstance(part, int) else Text(resolved(part["text"], replayer.texts)))
    return piece_text(original.with_parts(parts))


def document_as_sent(replayer: Replayer, name: str) -> str | None:
    """Returns the text in the document's frame, or None if the prompt has no such frame."""
    opening = f'<document id="{html.escape(name)}"'
    pieces = _written_pieces(replayer)
    for piece in pieces:
        if piece.startswith(opening):
            return next(pieces, None)
    return None


def _written_pieces(replayer: Replayer) -> Iterator[str]:
    for form in replayer.call.record["messages"]:
        if isinstance(form, dict):
            texts = (piece for piece in form.get("pieces", ()) if isinstance(piece, str | list))
            yield from (resolved(text, replayer.texts) for text in texts)


async def original_document(replayer: Replayer, name: str, rows: Rows) -> str | None:
    """Returns a document's text as it was at the call. The preferences have none, since each is its own entry."""
    request = replayer.call.record["request"]
    for given, text, _ in request["documents"]:
        if given == name:
            return str(resolved(text, replayer.texts))
    version = replayer.call.snapshot.version
    row = await _field_as_of(DOCUMENT + name, version, rows)
    if row is None and name == PROFILE and request["profile"]:
        row = await _field_as_of(PROFILE, version, rows)
    return row.passages[0].text if row else None


async def _field_as_of(field: str, version: int, rows: Rows) -> Row | None:
    # The header names the entry that set it last, which spares the walk unless it has changed since.
    current = rows.page.fields.get(field)
    start = min(current.version, version) if current else version
    async with aclosing(rows.preceding(start + 1)) as preceding:
        async for row in preceding:
            if row.entry["kind"] == "field" and row.entry["name"] == field:
                [whole] = await rows.between(row.version, row.version, whole=True)
                return whole if "value" in row.entry else None
    return None
