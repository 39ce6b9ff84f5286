"""Records a prompt as where each of its parts came from, so that any later release can rebuild it.

A record's "messages" is a list of parts, each in one of three forms:

    [first, last]                      the stored messages with these versions, unchanged
    {"pieces": [text or version, …]}   a message that assembly wrote, where a version stands for that message's text
    {"message": …, "content": text}    any other message; "content" is there if that is a string

A short text stands in the record. A long one is stored apart, once however many prompts have it, and the record has
the reference `[name]` in its place. docs/format.md has the whole format.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from datetime import datetime
from typing import Any

from ctxwire.assembly.layout.frames import Quote, Written
from ctxwire.assembly.layout.layout import Layout
from ctxwire.assembly.prompt import KEPT, Budget, Decision, Prompt, Snapshot
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.prompts.loading import LoadedConversation
from ctxwire.conversation.prompts.request import Request
from ctxwire.conversation.prompts.settings import PromptSettings
from ctxwire.conversation.runtime.threads import LARGE_TOKENS, run
from ctxwire.conversation.runtime.tracing import store_span
from ctxwire.errors import StoreUnavailable
from ctxwire.model import limits
from ctxwire.model.messages import ChatMessage, Message, text_of
from ctxwire.model.values import copy_json, to_json
from ctxwire.storage.codec import pack
from ctxwire.storage.names import fingerprint

logger = logging.getLogger("ctxwire")

PromptRecord = dict[str, Any]

FORMAT = 1
# For a shorter text, a reference and a value of its own would save little.
_APART_FROM_CHARACTERS = 200
# Encoding either of these would hold up the event loop.
_LARGE_PROMPT_TOKENS = 4 * LARGE_TOKENS
_LARGE_DOCUMENTS_CHARACTERS = 100_000
_SNAPSHOT_FIELDS = [field.name for field in fields(Snapshot)]


async def record(
    log: Log,
    settings: PromptSettings,
    conversation: LoadedConversation,
    request: Request,
    layout: Layout,
    prompt: Prompt,
) -> None:
    """Stores a record of the prompt. One that cannot be recorded is still good, so a failure is only logged."""
    page = conversation.page
    if page is None or not settings.snapshots:
        return

    with store_span("record_prompt"):
        values = await _encode(log, conversation, request, layout, prompt)
        if sum(len(value) for value in values.values()) > limits.MESSAGE_BYTES:
            logger.warning("A prompt was not recorded: with its documents it has over %d bytes.", limits.MESSAGE_BYTES)
            return
        try:
            # Its system prompt and documents may hold what was erased.
            if await log.is_from_before_erasure(page):
                return
            await log.backend.add_prompt(log.name, page.head["incarnation"], values, settings.snapshots)
        except StoreUnavailable as error:
            logger.warning("A prompt was not recorded: %s", error)


async def _encode(
    log: Log, conversation: LoadedConversation, request: Request, layout: Layout, prompt: Prompt
) -> dict[str, bytes]:
    """Returns the values to store, by name: the texts that go apart, and then the record."""
    # The caller's own texts have not been through the redactor, as everything in the log has.
    document_texts = [document.text for document in request.documents]
    given = [request.system, request.query, document_texts]
    needs_redaction = log.scrubber.redacts and await log.scrubber.value(given) != given
    encoder = _Encoder(log.scrubber.text if needs_redaction else None)

    def encode() -> dict[str, bytes]:
        recorded = {
            "format": FORMAT,
            "snapshot": _encode_snapshot(prompt.snapshot),
            "service": log.store.service,
            "tip": conversation.view.entries[prompt.snapshot.version].id,
            "lapsed_before": conversation.moment.lapsed_before,
            "redacted": needs_redaction,
            "request": encoder.request(request),
            "messages": encoder.messages(layout),
            "shortened": encoder.shortened(layout),
        }
        return {**encoder.stored_apart, f"p{prompt.snapshot.id}": pack(to_json(recorded, checked=False))}

    is_large = prompt.tokens >= _LARGE_PROMPT_TOKENS or sum(map(len, document_texts)) > _LARGE_DOCUMENTS_CHARACTERS
    return await run(encode, in_thread=is_large or needs_redaction)


class _Encoder:
    """Encodes the sections of one record, and collects the values that they refer to in `stored_apart`."""

    def __init__(self, redact: Callable[[str], str] | None) -> None:
        self.stored_apart: dict[str, bytes] = {}
        self._redact = redact

    def request(self, request: Request) -> dict[str, object]:
        budget = request.budget
        return {
            "budget": [budget.window, budget.reserve] if isinstance(budget, Budget) else budget,
            "query": self._text(request.query) if request.query else request.query,
            "system": self._text(request.system) if request.system else request.system,
            "tools": self._store_apart(request.tools) if request.tools else None,
            "documents": [[document.id, self._text(document.text), document.kind] for document in request.documents],
            "profile": request.profile,
            "model": request.model,
        }

    def messages(self, layout: Layout) -> list[object]:
        parts: list[object] = []
        for slot in layout.slots:
            if isinstance(slot, Written):
                parts.append({"pieces": self._pieces(slot)})
            elif slot.source and slot.is_as_stored:
                _add_version(parts, slot.source.version)
            else:
                parts.append(self._message(slot.body))
        return parts

    def shortened(self, layout: Layout) -> list[object]:
        # A long text is among the messages too, and so takes no more room here.
        return [[version, item.tokens, self._text(text_of(item.body))] for version, item in layout.shortened.items()]

    def _message(self, body: ChatMessage) -> dict[str, object]:
        if not isinstance(body.get("content"), str):
            return {"message": self._store_apart(body)}
        content = self._text(body["content"])
        # The key stays, so that the rebuilt message has its keys in the same order.
        rest = body | {"content": None}
        if rest.keys() == {"role", "content"}:
            return {"message": rest, "content": content}
        return {"message": self._store_apart(rest), "content": content}

    def _pieces(self, written: Written) -> list[object]:
        pieces: list[object] = []
        for position, block in enumerate(written.blocks):
            if position:
                pieces.append(self._text("\n"))
            for piece in block.pieces:
                pieces.append(piece.version if isinstance(piece, Quote) else self._text(piece))
        return pieces

    def _text(self, text: str) -> object:
        if self._redact:
            text = self._redact(text)
        return text if len(text) < _APART_FROM_CHARACTERS else self._store_apart(text)

    def _store_apart(self, value: object) -> list[str]:
        encoded = to_json(value, checked=False)
        name = f"t{fingerprint(encoded)}"
        if name not in self.stored_apart:
            self.stored_apart[name] = pack(encoded)
        return [name]


def _add_version(parts: list[object], version: int) -> None:
    """Extends the last part if that is a range which ends just before this version, or else begins a range."""
    last = parts[-1] if parts else None
    if isinstance(last, list) and last[1] == version - 1:
        last[1] = version
    else:
        parts.append([version, version])


def _encode_snapshot(snapshot: Snapshot) -> dict[str, object]:
    encoded = {name: getattr(snapshot, name) for name in _SNAPSHOT_FIELDS}
    encoded["at"] = snapshot.at.isoformat()
    encoded["decisions"] = [(each.first, each.last, each.count, each.reason) for each in snapshot.decisions]
    return encoded


def snapshot_in(recorded: PromptRecord) -> Snapshot:
    """Returns the snapshot that the prompt had."""
    values = {name: recorded["snapshot"][name] for name in _SNAPSHOT_FIELDS}
    values["at"] = datetime.fromisoformat(values["at"])
    values["decisions"] = [
        Decision(first, last, count, reason in KEPT, reason) for first, last, count, reason in values["decisions"]
    ]
    return Snapshot(**values)


def references_in(recorded: PromptRecord) -> list[str]:
    """Returns the names of the values that the record refers to, which are stored apart."""
    request = recorded["request"]
    values = [request["query"], request["system"], request["tools"]]
    values += [text for _, text, _ in request["documents"]]
    values += [text for _, _, text in recorded["shortened"]]
    for part in recorded["messages"]:
        if isinstance(part, dict):
            values += part["pieces"] if "pieces" in part else part.values()
    return sorted({value[0] for value in values if isinstance(value, list)})


def versions_in(recorded: PromptRecord) -> Iterator[int]:
    """Yields the versions of the stored messages that the prompt sends or quotes."""
    for part in recorded["messages"]:
        if isinstance(part, list):
            first, last = part
            yield from range(first, last + 1)
        elif "pieces" in part:
            yield from (piece for piece in part["pieces"] if isinstance(piece, int))


def resolved(value: Any, texts: Mapping[str, Any]) -> Any:
    """Returns what a reference stands for in `texts`. Any other value of a record stands for itself."""
    return copy_json(texts[value[0]]) if isinstance(value, list) else value


def messages_in(recorded: PromptRecord, texts: Mapping[str, Any], stored: Mapping[int, Message]) -> list[ChatMessage]:
    """Rebuilds the prompt's messages. `texts` must have all of `references_in`, and `stored` all of `versions_in`."""
    messages = []
    for part in recorded["messages"]:
        if isinstance(part, list):
            first, last = part
            messages += [stored[version].to_openai() for version in range(first, last + 1)]
        elif "pieces" in part:
            content = "".join(_text_of_piece(piece, texts, stored) for piece in part["pieces"])
            messages.append({"role": "user", "content": content})
        else:
            message = dict(resolved(part["message"], texts))
            if "content" in part:
                message["content"] = resolved(part["content"], texts)
            messages.append(message)
    return messages


def _text_of_piece(piece: object, texts: Mapping[str, Any], stored: Mapping[int, Message]) -> str:
    if isinstance(piece, int):
        return text_of(stored[piece].shared_body)
    text: str = resolved(piece, texts)
    return text
