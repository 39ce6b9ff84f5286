"""Checks a tool's result, and writes it."""

import base64
from collections.abc import Mapping
from typing import Any

from ctxwire.compression.media import decode, describe_binary
from ctxwire.conversation.appending import Appended, check_metadata
from ctxwire.conversation.compressing import Payload, Shrinker, origin_of
from ctxwire.conversation.entries import Change
from ctxwire.conversation.hinting import with_hints
from ctxwire.conversation.history import read_messages
from ctxwire.conversation.log import Log
from ctxwire.conversation.offloading import is_large, run
from ctxwire.conversation.scrubbing import Scrubber
from ctxwire.counting import TokenCounter, as_text
from ctxwire.errors import InvalidInput, VersionConflict
from ctxwire.model import limits
from ctxwire.model.messages import newest_question
from ctxwire.model.tools import ToolCall, calls_in, lasting_part, version_of
from ctxwire.model.values import check_count, check_name, check_number, check_text, to_json

# The parts of a result's entry beside its message. One that is None is not stored.
Details = dict[str, Any]

_BINARY = "A binary result"
_TRANSIENT = origin_of(None, transient=True)
# Enough for the note that says so.
LEAST_TRANSIENT_BUDGET = 64
# How many messages before a call its question is looked for.
_QUESTION_WITHIN = 100


class UnknownCall(InvalidInput):
    """Takes the call's ref."""

    status = 404

    def __str__(self) -> str:
        return f"This conversation has no tool call {self.args[0]}. It may have been rewound."


def check_details(
    call: ToolCall | str,
    status: str = "success",
    duration: float | None = None,
    content_type: str | None = None,
    transient: bool = False,
    metadata: Mapping[str, Any] | None = None,
) -> Details:
    if status not in ("success", "error"):
        raise InvalidInput(f'status must be "success" or "error", not {status!r:.40}.')
    if not isinstance(transient, bool):
        raise InvalidInput(f"transient must be True or False, not {transient!r:.40}. Its size is transient_budget.")
    if duration is not None:
        check_number("duration", duration)
    if content_type is not None:
        check_name("content_type", content_type)
    return {
        "metadata": check_metadata(metadata),
        "call": call.ref if isinstance(call, ToolCall) else call,
        "duration": duration,
        "content_type": content_type,
        "status": None if status == "success" else status,
        "transient": transient or None,
    }


def check_transient_budget(budget: int) -> None:
    check_count("transient_budget", budget)
    if budget < LEAST_TRANSIENT_BUDGET:
        raise InvalidInput(f"transient_budget must be at least {LEAST_TRANSIENT_BUDGET} tokens, not {budget}.")


async def add_tool_result(log: Log, result: object, details: Details, budget: int, key: str | None) -> Appended:
    check_transient_budget(budget)
    change, scrubber, in_thread = log.change(), log.site.scrubber, is_large(result)
    given = await run(lambda: to_content(result, details), in_thread=in_thread)
    details["metadata"] = await scrubber.value(details["metadata"])
    if isinstance(given, str):
        # Before any compression, which could cut a match in two.
        text = await scrubber.value(given)
    else:
        text = await run(lambda: add_binary(change, given, details, scrubber), in_thread=in_thread)

    change.expect_incarnation, call = await _find_call(log, details["call"])
    if call:
        is_cut = details["transient"] and isinstance(given, str)
        content = await _abridged(log, text, call, details["content_type"], budget) if is_cut else text
        message = {"role": "tool", "tool_call_id": call.id, "content": content}
        await run(lambda: change.add_message(message, original=text, **details), in_thread=in_thread)
    else:
        change.stands_for({"content": text}, details)
    try:
        # With the call gone, only a retry can succeed: its key is checked before the version, which never matches.
        version, replayed, _ = await log.commit(change, key=key, expect_version=None if call else -1)
    except VersionConflict:
        raise UnknownCall(details["call"]) from None
    return Appended(version, replayed, [])


def to_content(result: object, details: Details) -> str | bytes:
    """Bytes only if it is binary."""
    if not isinstance(result, str | bytes | bytearray):
        details["content_type"] = details["content_type"] or "application/json"
        result = to_json(result, checked=False).decode()
    content = result if isinstance(result, str) else bytes(result)
    unit = "characters" if isinstance(content, str) else "bytes"
    limits.check_limit("A result", len(content), unit, limits.ARTIFACT_BYTES)
    if (text := content if isinstance(content, str) else decode(content, details["content_type"])) is None:
        return content
    check_text("A result", text)
    return text


def add_binary(change: Change, content: bytes, details: Details, scrubber: Scrubber) -> str:
    """Adds the content as an artifact if it may be kept, and says so in `details`. Returns its description."""
    if not may_keep_binary(details, scrubber):
        return drop_binary(content, details)
    details["binary"] = change.add_artifact(_BINARY, encode_binary(content))
    return _described(content, details, origin_of(details["binary"]))


def may_keep_binary(details: Details, scrubber: Scrubber) -> bool:
    # What cannot be read cannot be redacted.
    return not (details["transient"] or scrubber.redacts)


def encode_binary(content: bytes) -> bytes:
    encoded = b'{"base64":"%b"}' % base64.b64encode(content)
    limits.check_limit(_BINARY, len(encoded), "bytes as JSON", limits.ARTIFACT_BYTES)
    return encoded


def drop_binary(content: bytes, details: Details) -> str:
    """Returns the description that is kept in its place."""
    details["transient"] = True
    return _described(content, details, _TRANSIENT)


def _described(content: bytes, details: Details, origin: str) -> str:
    return f"{describe_binary(len(content), details['content_type'])}\n[{origin}]"


async def _abridged(log: Log, text: str, call: ToolCall, content_type: str | None, budget: int) -> str:
    """What is kept of a transient result: the most useful for the question that led to its call."""
    _, earlier = await read_messages(log, before=version_of(call.ref), count=_QUESTION_WITHIN, newest=True)
    # Not the conversation's memo, where passages of the original would stay.
    memo = log.site.cache.memo(log.name, None)
    query = newest_question(earlier) or as_text(call.arguments or "")
    payload = Payload(id="", text=text, query=query, content_type=content_type, tool=call.name, origin=_TRANSIENT)
    shrinker, note = Shrinker(log.site.compressors, memo, TokenCounter()), f"\n[{_TRANSIENT}]"

    def within_budget() -> str:
        kept = shrinker.shrink(payload, budget)
        if kept == text or _TRANSIENT in kept:
            return kept
        # A denser layout or a user's compressor may have left no note.
        kept = shrinker.shrink(payload, budget - shrinker.counter.text(note) - 1)
        return kept if _TRANSIENT in kept else kept + note

    return await with_hints(log, shrinker, within_budget, in_thread=is_large(text))


async def _find_call(log: Log, ref: str) -> tuple[str | None, ToolCall | None]:
    """The conversation's incarnation, and the call."""
    version = version_of(ref)
    # A rollback may have moved the entry.
    for after, before in (version - 1, version + 1), (0, None):
        page, messages = await read_messages(log, after=after, before=before)
        for message in messages:
            for call in calls_in(message.to_openai(), message.version, message.id):
                if page and lasting_part(call.ref) == lasting_part(ref):
                    return page.head["incarnation"], call
    return None, None
