"""Records a prompt as where each of its parts came from, so that it can be rebuilt by any later release.

A stored message is named by its version. Other text is kept, and a long one only once however many prompts have it.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from datetime import datetime
from typing import Any

from ctxwire.assembly.layout.frames import Quote, Written
from ctxwire.assembly.layout.layout import Layout
from ctxwire.assembly.prompt import KEPT, Budget, Decision, Prompt, Snapshot
from ctxwire.assembly.timeline.units import Item
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.prompts.request import Request
from ctxwire.conversation.prompts.timelines import Present
from ctxwire.conversation.runtime.threads import LARGE_TOKENS, run
from ctxwire.errors import StoreUnavailable
from ctxwire.model import limits
from ctxwire.model.messages import ChatMessage, Message, text_of
from ctxwire.model.values import copy_json, to_json
from ctxwire.storage.codec import pack
from ctxwire.storage.naming import fingerprint

logger = logging.getLogger("ctxwire")

Record = dict[str, Any]

FORMAT = 1
_APART_FROM = 200
_SNAPSHOT_FIELDS = [field.name for field in fields(Snapshot)]


async def record(log: Log, present: Present, request: Request, layout: Layout, prompt: Prompt) -> None:
    """A prompt that cannot be recorded is still good, so a failure is only logged."""
    if not (present.settings.snapshots and present.page):
        return
    given = [request.system, request.query, [document.text for document in request.documents]]
    # These have not been through the redactor, as everything in the log has.
    is_redacted = log.scrubber.redacts and await log.scrubber.value(given) != given
    writer = _Writer(log.scrubber.text if is_redacted else str)

    def encode() -> dict[str, bytes]:
        written = {
            "format": FORMAT,
            "snapshot": _describe(prompt.snapshot),
            "service": log.store.service,
            "tip": present.view.entries[prompt.snapshot.version].id,
            "lapsed_before": present.moment.lapsed_before,
            "redacted": is_redacted,
            "request": writer.request(request),
            "messages": list(writer.slots(layout)),
            "shortened": writer.shortened(layout),
        }
        return {**writer.texts, f"p{prompt.snapshot.id}": pack(to_json(written, checked=False))}

    is_large = prompt.tokens >= 4 * LARGE_TOKENS or sum(len(document.text) for document in request.documents) > 10**5
    values = await run(encode, in_thread=is_large or is_redacted)
    if sum(map(len, values.values())) > limits.MESSAGE_BYTES:
        logger.warning("A prompt was not recorded: with its documents it has over %d bytes.", limits.MESSAGE_BYTES)
        return
    try:
        await log.backend.keep(log.name, present.page.head["incarnation"], values, present.settings.snapshots)
    except StoreUnavailable as error:
        logger.warning("A prompt was not recorded: %s", error)


class _Writer:
    def __init__(self, redact: Callable[[str], str]) -> None:
        self.texts: dict[str, bytes] = {}
        self._redact = redact

    def request(self, request: Request) -> Record:
        budget = request.budget
        return {
            "budget": [budget.window, budget.reserve] if isinstance(budget, Budget) else budget,
            "query": request.query and self._text(request.query),
            "system": request.system and self._text(request.system),
            "tools": self._apart(request.tools) if request.tools else None,
            "documents": [[one.id, self._text(one.text), one.kind] for one in request.documents],
            "profile": request.profile,
            "model": request.model,
        }

    def slots(self, layout: Layout) -> Iterator[object]:
        run: list[int] = []
        for slot in layout.slots:
            version = slot.source.version if isinstance(slot, Item) and slot.source and slot.is_as_stored else None
            if run and version != run[1] + 1:
                yield run
                run = []
            if version is not None:
                run = [run[0] if run else version, version]
            elif isinstance(slot, Written):
                yield {"pieces": self._pieces(slot)}
            else:
                yield self._message(slot.body)
        if run:
            yield run

    def shortened(self, layout: Layout) -> list[object]:
        """A long text is among the messages too, and so takes no more room."""
        return [[version, item.tokens, self._text(text_of(item.body))] for version, item in layout.shortened.items()]

    def _message(self, body: ChatMessage) -> Record:
        content = body.get("content")
        text = {"content": self._text(content)} if isinstance(content, str) else {}
        rest = body | dict.fromkeys(text)
        return {"message": rest if len(rest) == 2 and text else self._apart(rest), **text}

    def _pieces(self, written: Written) -> list[object]:
        pieces = [piece for block in written.blocks for piece in ("\n", *block.pieces)][1:]
        return [piece.version if isinstance(piece, Quote) else self._text(piece) for piece in pieces]

    def _text(self, text: str) -> object:
        text = self._redact(text)
        return text if len(text) < _APART_FROM else self._apart(text)

    def _apart(self, value: object) -> list[str]:
        encoded = to_json(value, checked=False)
        if (name := f"t{fingerprint(encoded)}") not in self.texts:
            self.texts[name] = pack(encoded)
        return [name]


def _describe(snapshot: Snapshot) -> Record:
    described = {name: getattr(snapshot, name) for name in _SNAPSHOT_FIELDS}
    decisions = [(one.first, one.last, one.count, one.reason) for one in snapshot.decisions]
    return described | {"at": snapshot.at.isoformat(), "decisions": decisions}


def snapshot_in(recorded: Record) -> Snapshot:
    described = {name: recorded["snapshot"][name] for name in _SNAPSHOT_FIELDS}
    decisions = [Decision(first, last, count, why in KEPT, why) for first, last, count, why in described["decisions"]]
    described.update(at=datetime.fromisoformat(described["at"]), decisions=decisions)
    return Snapshot(**described)


def texts_in(recorded: Record) -> list[str]:
    """The names of those that are kept apart."""
    request, slots = recorded["request"], [slot for slot in recorded["messages"] if isinstance(slot, dict)]
    values = [request["query"], request["system"], request["tools"], *(text for _, text, _ in request["documents"])]
    values += [value for slot in slots for value in slot.get("pieces") or slot.values()]
    values += [text for _, _, text in recorded["shortened"]]
    return sorted({value[0] for value in values if isinstance(value, list)})


def versions_in(recorded: Record) -> Iterator[int]:
    """Of the stored messages that the prompt sends or quotes."""
    for slot in recorded["messages"]:
        if isinstance(slot, list):
            yield from range(slot[0], slot[1] + 1)
        else:
            yield from (piece for piece in slot.get("pieces", ()) if isinstance(piece, int))


def resolved(value: Any, texts: Mapping[str, Any]) -> Any:
    return copy_json(texts[value[0]]) if isinstance(value, list) else value


def messages_in(recorded: Record, texts: Mapping[str, Any], stored: Callable[[int], Message]) -> list[ChatMessage]:
    messages = []
    for slot in recorded["messages"]:
        if isinstance(slot, list):
            messages += [stored(version).to_openai() for version in range(slot[0], slot[1] + 1)]
        elif "pieces" in slot:
            pieces = [
                text_of(stored(one).shared_body) if isinstance(one, int) else resolved(one, texts)
                for one in slot["pieces"]
            ]
            messages.append({"role": "user", "content": "".join(pieces)})
        else:
            text = {"content": resolved(slot["content"], texts)} if "content" in slot else {}
            messages.append(resolved(slot["message"], texts) | text)
    return messages
