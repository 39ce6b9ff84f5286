"""Records a prompt as where each of its parts came from, so that any later release can rebuild it.

`recorded_messages.py` has the forms of its messages.

A short text stands in the record. A long one is stored apart, once however many prompts have it, and the record has
the reference `[name]` in its place. docs/format.md has the whole format.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import astuple, fields
from datetime import datetime
from typing import Any

import pydantic_core

from ctxwire.assembly.layout.layout import Layout
from ctxwire.assembly.prompt import KEPT, Budget, Decision, Prompt, Remembered, Snapshot, Without
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.prompts import recorded_messages
from ctxwire.conversation.prompts.recorded_messages import encode_messages
from ctxwire.conversation.prompts.request import Request
from ctxwire.conversation.prompts.settings import PromptSettings
from ctxwire.conversation.prompts.timelines.loading import LoadedConversation
from ctxwire.conversation.runtime.threads import LARGE_TOKENS, run
from ctxwire.conversation.runtime.tracing import store_span
from ctxwire.errors import StoreUnavailable
from ctxwire.formats.stored import Answered
from ctxwire.model import limits
from ctxwire.model.values import copy_json, from_json, to_json
from ctxwire.propagation.context import current_credential
from ctxwire.storage.codec import pack
from ctxwire.storage.names import fingerprint
from ctxwire.telemetry.tracing import Trace

logger = logging.getLogger("ctxwire")

PromptRecord = dict[str, Any]

FORMAT = 2
# 0.1.0 wrote the first.
KNOWN_FORMATS = (1, FORMAT)
# For a shorter text, a reference and a value of its own would save little.
_APART_FROM_CHARACTERS = 200
# Encoding either of these would hold up the event loop.
_LARGE_PROMPT_TOKENS = 4 * LARGE_TOKENS
_LARGE_DOCUMENTS_CHARACTERS = 100_000
_SNAPSHOT_FIELDS = [field.name for field in fields(Snapshot)]
_WITHOUT_FIELDS = [field.name for field in fields(Without)]


async def record(
    log: Log,
    settings: PromptSettings,
    conversation: LoadedConversation,
    request: Request,
    layout: Layout,
    prompt: Prompt,
    awaited: Answered,
) -> None:
    """Stores a record of the prompt. One that cannot be recorded is still good, so a failure is only logged."""
    page = conversation.page
    if page is None or not settings.snapshots:
        return

    with store_span("record_prompt"):
        values = await _encode(log, conversation, request, layout, prompt, awaited)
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
    log: Log, conversation: LoadedConversation, request: Request, layout: Layout, prompt: Prompt, awaited: Answered
) -> dict[str, bytes]:
    """Returns the values to store, by name: the texts that go apart, and then the record."""
    # The caller's own texts have not been through the redactor, as everything in the log has.
    document_texts = [document.text for document in request.documents]
    given = [request.system, request.query, document_texts]
    needs_redaction = log.scrubber.redacts and await log.scrubber.value(given) != given
    encoder = _Encoder(log.scrubber.text if needs_redaction else None)

    # Another task may have taken the timeline further than this prompt's read.
    assert conversation.page
    head = conversation.page.head
    version = prompt.snapshot.version
    tip_id = head["last_id"] if version == head["version"] else conversation.view.entries[version].id
    traces = _current_trace_ids()

    def encode() -> dict[str, bytes]:
        recorded = {
            "format": FORMAT,
            "snapshot": _encode_snapshot(prompt.snapshot),
            "service": log.store.service,
            "tip": tip_id,
            "lapsed_before": conversation.moment.lapsed_before,
            "redacted": needs_redaction,
            "request": encoder.request(request),
            "messages": encode_messages(layout.slots, encoder.text),
            "rendering": prompt.rendering.setting._asdict(),
            "answered": awaited.to_dict(),
            "shortened": encoder.shortened(layout),
        }
        if traces:
            recorded["traces"] = traces
        # All of it is plain JSON already, so the quicker encoder is safe.
        return {**encoder.stored_apart, f"p{prompt.snapshot.id}": pack(pydantic_core.to_json(recorded))}

    is_large = prompt.tokens >= _LARGE_PROMPT_TOKENS or sum(map(len, document_texts)) > _LARGE_DOCUMENTS_CHARACTERS
    return await run(encode, in_thread=is_large or needs_redaction)


def _current_trace_ids() -> list[str]:
    """Returns the trace ids that logs may show for this prompt. A service's own span can be in another trace."""
    sources = [current_credential(), Trace.recording()]
    return list(dict.fromkeys(source.trace_id for source in sources if source))


def is_known_as(recorded: PromptRecord, wanted: str) -> bool:
    """Says whether `wanted` is the id of the prompt's snapshot, of its request or of its trace."""
    snapshot = recorded["snapshot"]
    traces = recorded.get("traces", [])
    # Spans have an id of another form as its W3C equivalent.
    in_spans = [Trace.named(trace_id).trace_id for trace_id in traces]
    return wanted in (snapshot["id"], snapshot["request_id"], *traces, *in_spans)


class _Encoder:
    """Encodes the sections of one record, and collects the values that they refer to in `stored_apart`."""

    def __init__(self, redact: Callable[[str], str] | None) -> None:
        self.stored_apart: dict[str, bytes] = {}
        self._redact = redact

    def request(self, request: Request) -> dict[str, object]:
        budget = request.budget
        return {
            "budget": [budget.window, budget.reserve] if isinstance(budget, Budget) else budget,
            "query": self.text(request.query) if request.query else request.query,
            "system": self._system(request.system),
            "tools": self._store_apart(request.tools) if request.tools else None,
            "documents": [[document.id, self.text(document.text), document.kind] for document in request.documents],
            "profile": request.profile,
            "model": request.model,
            "memory": request.memory,
            "without": {name: value for name in _WITHOUT_FIELDS if (value := getattr(request.without, name))},
        }

    def shortened(self, layout: Layout) -> list[object]:
        # A long text is among the messages too, and so takes no more room here.
        return [[version, item.tokens, self.text(item.message.text)] for version, item in layout.shortened.items()]

    def _system(self, system: object) -> object:
        if not isinstance(system, list):
            return self.text(system) if system and isinstance(system, str) else system
        if self._redact:
            # The redactor keeps JSON valid.
            system = from_json(self._redact(to_json(system, checked=False).decode()).encode())
        return self._store_apart(system)

    def text(self, text: str) -> object:
        if self._redact:
            text = self._redact(text)
        return text if len(text) < _APART_FROM_CHARACTERS else self._store_apart(text)

    def _store_apart(self, value: object) -> list[str]:
        encoded = to_json(value, checked=False)
        name = f"t{fingerprint(encoded)}"
        if name not in self.stored_apart:
            self.stored_apart[name] = pack(encoded)
        return [name]


def _encode_snapshot(snapshot: Snapshot) -> dict[str, object]:
    encoded = {name: getattr(snapshot, name) for name in _SNAPSHOT_FIELDS}
    encoded["at"] = snapshot.at.isoformat()
    encoded["decisions"] = [(each.first, each.last, each.count, each.reason) for each in snapshot.decisions]
    encoded["memory"] = [astuple(each) for each in snapshot.memory]
    return encoded


def snapshot_in(recorded: PromptRecord) -> Snapshot:
    """Returns the snapshot that the prompt had."""
    stored = {"correction": 0, "memory": [], **recorded["snapshot"]}
    values = {name: stored[name] for name in _SNAPSHOT_FIELDS}
    values["at"] = datetime.fromisoformat(values["at"])
    values["decisions"] = [
        Decision(first, last, count, reason in KEPT, reason) for first, last, count, reason in values["decisions"]
    ]
    values["memory"] = [Remembered(*each) for each in values["memory"]]
    return Snapshot(**values)


def references_in(recorded: PromptRecord) -> list[str]:
    """Returns the names of the values that the record refers to, which are stored apart."""
    request = recorded["request"]
    values = [request["query"], request["system"], request["tools"]]
    values += [text for _, text, _ in request["documents"]]
    values += [text for _, _, text in recorded["shortened"]]
    values += recorded_messages.texts_in(recorded["messages"])
    return sorted({value[0] for value in values if isinstance(value, list)})


def resolved(value: Any, texts: Mapping[str, Any]) -> Any:
    """Returns what a reference stands for in `texts`. Any other value of a record stands for itself."""
    return copy_json(texts[value[0]]) if isinstance(value, list) else value
