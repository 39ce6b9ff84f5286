"""Checks a tool's result and makes its parts, for a write, an event or an import."""

import base64
from collections.abc import Mapping
from typing import Any

from ctxwire.compression.media import decode, describe_binary
from ctxwire.conversation.log.entries import Change
from ctxwire.conversation.messages.writer import check_metadata
from ctxwire.conversation.runtime.scrubber import Scrubber
from ctxwire.conversation.shrink.shrinker import origin_of
from ctxwire.errors import InvalidInput
from ctxwire.model import limits
from ctxwire.model.tools import ToolCall
from ctxwire.model.values import check_count, check_name, check_number, check_text, to_json

# The parts of a result's entry beside its message. One that is None is not stored.
Details = dict[str, Any]

_BINARY = "A binary result"
TRANSIENT = origin_of(None, transient=True)
# Enough for the note that says so.
LEAST_TRANSIENT_BUDGET = 64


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
    return _described(content, details, TRANSIENT)


def _described(content: bytes, details: Details, origin: str) -> str:
    return f"{describe_binary(len(content), details['content_type'])}\n[{origin}]"
