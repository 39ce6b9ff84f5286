"""Checks messages and tool results, and writes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ctxwire.conversation.entries import Change, encode, to_timestamp
from ctxwire.conversation.log import Log
from ctxwire.errors import InvalidInput, VersionConflict
from ctxwire.model.messages import MessageLike, check_message
from ctxwire.model.tools import ToolCall, calls_in, version_of
from ctxwire.model.values import check_count, check_name, check_number, from_json


@dataclass(frozen=True, slots=True)
class Appended:
    """`version` is that of the last entry. `replayed` says that the key was known, so nothing was written."""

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
    if not given and rewind_to is None:
        raise InvalidInput("append() needs a message, or rewind_to.")
    if expect_version is not None:
        check_count("expect_version", expect_version)
    change = Change()
    if rewind_to is not None:
        check_count("rewind_to", rewind_to)
        change.add_rewind(rewind_to)
    messages, metadata = list(map(check_message, given)), check_metadata(metadata)
    content = encode([messages, metadata, rewind_to], sort_keys=True)
    change.add_messages(messages, metadata=metadata, at=to_timestamp(at))

    version, replayed, entry_ids = await log.commit(change, key=key, content=content, expect_version=expect_version)
    calls = [
        call
        for from_end, message in enumerate(messages, start=-len(messages))
        for call in calls_in(message, version + from_end + 1, entry_ids[from_end])
    ]
    return Appended(version, replayed, calls)


async def add_tool_result(
    log: Log,
    call: ToolCall | str,
    result: object,
    duration: float | None,
    content_type: str | None,
    key: str | None,
    metadata: Mapping[str, Any] | None,
) -> Appended:
    if duration is not None:
        check_number("duration", duration)
    if content_type is not None:
        check_name("content_type", content_type)
    if not isinstance(result, str):
        result, content_type = encode(result).decode(), content_type or "application/json"
    metadata = check_metadata(metadata)

    ref = call.ref if isinstance(call, ToolCall) else call
    found = await _find_call(log, ref)
    # Not the duration: a retried tool gives the same result in another time.
    content = encode([ref, result, metadata], sort_keys=True)
    change = Change()
    if found:
        message = {"role": "tool", "tool_call_id": found.id, "content": result}
        change.add_messages([message], metadata=metadata, call=ref, duration=duration, content_type=content_type)
    try:
        # With the call gone, only a retry can succeed: its key is checked before the version, which never matches.
        version, replayed, _ = await log.commit(change, key=key, content=content, expect_version=None if found else -1)
    except VersionConflict:
        raise InvalidInput(f"This conversation has no tool call {ref}. It may have been rewound.") from None
    return Appended(version, replayed, [])


def check_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any] | None:
    if not isinstance(metadata, Mapping | None):
        raise InvalidInput(f"metadata must be a dict, not {type(metadata).__name__}.")
    return from_json(encode(dict(metadata))) if metadata else None


async def _find_call(log: Log, ref: str) -> ToolCall | None:
    version = version_of(ref)
    _, messages = await log.messages(after=version - 1, before=version + 1)
    for message in messages:
        for call in calls_in(message.body, message.version, message.id):
            if call.ref == ref:
                return call
    return None
