"""Checks a tool's result and makes its parts, for a write, an event or an import."""

import base64
from collections.abc import Mapping
from typing import Any

from ctxwire.compression.media import decode
from ctxwire.conversation.log.entries import Change
from ctxwire.conversation.messages.writer import check_metadata
from ctxwire.conversation.runtime.scrubber import Scrubber
from ctxwire.conversation.shrink.shrinker import origin_of
from ctxwire.errors import InvalidInput
from ctxwire.formats.tool_calls import ToolCall, ref_of
from ctxwire.model import limits
from ctxwire.model.binary import describe_binary
from ctxwire.model.values import check_count, check_name, check_number, check_text, to_json

# These are the parts of a result's entry beside its message. One that is None is not stored.
Details = dict[str, Any]

# This note tells the model that a result's original was not kept.
TRANSIENT = origin_of(None, transient=True)
# A smaller budget would not hold that note.
LEAST_TRANSIENT_BUDGET = 64

# Error messages call binary content by this name.
_BINARY = "A binary result"


def check_details(
    call: ToolCall | str,
    status: str = "success",
    duration: float | None = None,
    content_type: str | None = None,
    transient: bool = False,
    metadata: Mapping[str, Any] | None = None,
) -> Details:
    """Returns the arguments as they are stored, with None for each default. Raises InvalidInput for a wrong one."""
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
        "call": ref_of(call),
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
    """Returns the result as text, or as bytes if it is binary.

    A value that is neither is written as JSON, and that becomes its content type in `details` if it has none.
    """
    if isinstance(result, bytes | bytearray):
        limits.check_limit("A result", len(result), "bytes", limits.ARTIFACT_BYTES)
        content = bytes(result)
        text = decode(content, details["content_type"])
        if text is None:
            return content
    else:
        if isinstance(result, str):
            text = result
        else:
            details["content_type"] = details["content_type"] or "application/json"
            text = to_json(result, checked=False).decode()
        limits.check_limit("A result", len(text), "characters", limits.ARTIFACT_BYTES)
    check_text("A result", text)
    return text


def add_binary(change: Change, content: bytes, details: Details, scrubber: Scrubber) -> str:
    """Adds the content as an artifact if it may be kept, and says so in `details`. Returns its description."""
    if not may_keep_binary(details, scrubber):
        return drop_binary(content, details)
    details["binary"] = change.add_artifact(_BINARY, encode_binary(content))
    return _description(content, details, origin_of(details["binary"]))


def may_keep_binary(details: Details, scrubber: Scrubber) -> bool:
    """Says whether binary content may be stored. A store that redacts keeps none, since it cannot read it."""
    return not (details["transient"] or scrubber.redacts)


def encode_binary(content: bytes) -> bytes:
    """Returns the JSON in which binary content is stored."""
    encoded = b'{"base64":"%b"}' % base64.b64encode(content)
    limits.check_limit(_BINARY, len(encoded), "bytes as JSON", limits.ARTIFACT_BYTES)
    return encoded


def drop_binary(content: bytes, details: Details) -> str:
    """Marks the result as transient in `details`. Returns the description that is kept in place of the content."""
    details["transient"] = True
    return _description(content, details, TRANSIENT)


def _description(content: bytes, details: Details, origin: str) -> str:
    return f"{describe_binary(len(content), details['content_type'])}\n[{origin}]"
