"""Checks messages, and writes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ctxwire.conversation.log.entries import check_datetime
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.prompts import reply_use
from ctxwire.conversation.runtime.threads import is_large, run
from ctxwire.errors import InvalidInput
from ctxwire.model import limits
from ctxwire.model.messages import MessageLike, check_message
from ctxwire.model.tools import ToolCall, calls_in
from ctxwire.model.values import check_count, from_json, to_json
from ctxwire.telemetry.instruments import is_counting


@dataclass(frozen=True, slots=True)
class Appended:
    """What a write did.

    `version` is that of its last entry. `replayed` says that its key was known, so nothing was written.
    `tool_calls` are those that its messages make, with their real arguments also where those were redacted.
    """

    version: int
    replayed: bool
    tool_calls: list[ToolCall]


async def append(
    log: Log,
    given: Sequence[MessageLike],
    key: str | None,
    expect_version: int | None = None,
    metadata: Mapping[str, Any] | None = None,
    at: datetime | None = None,
    rewind_to: int | None = None,
) -> Appended:
    """Does what `Conversation.append` describes."""
    if not given and rewind_to is None:
        raise InvalidInput("append() needs a message, or rewind_to.")
    if expect_version is not None:
        check_count("expect_version", expect_version)
    limits.check_limit("The write", len(given), "messages", limits.WRITE_ENTRIES)
    change = log.change()
    if rewind_to is not None:
        check_count("rewind_to", rewind_to)
        change.add_rewind(rewind_to)
    timestamp = None if at is None else check_datetime("at", at).isoformat()
    messages = list(map(check_message, given))
    metadata = check_metadata(metadata)
    stored = messages
    if log.scrubber.redacts:
        stored = await log.scrubber.messages(messages)
        metadata = await log.scrubber.value(metadata)

    def add_all() -> None:
        for message in stored:
            change.add_message(message, metadata=metadata, at=timestamp)

    await run(add_all, in_thread=is_large(stored))
    version, replayed, write_id = await log.commit(change, key=key, expect_version=expect_version)
    if is_counting() and rewind_to is None and not replayed:
        await reply_use.after_append(log, stored, version)
    # From the messages as given, since a tool needs the arguments that redaction hides.
    calls: list[ToolCall] = []
    for place, message in enumerate(messages):
        # The messages are the write's last entries. A rewind may come before them.
        later = len(messages) - 1 - place
        calls += calls_in(message, version - later, f"{write_id}{len(change) - 1 - later}")
    return Appended(version, replayed, calls)


def check_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Returns a copy of the metadata as JSON, or None if it is empty."""
    if metadata is not None and not isinstance(metadata, Mapping):
        raise InvalidInput(f"metadata must be a dict, not {type(metadata).__name__}.")
    return from_json(to_json(dict(metadata))) if metadata else None
