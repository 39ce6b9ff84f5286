"""Checks messages, and writes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from ctxwire.conversation.log.entries import check_datetime
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.prompts import answered, reply_use
from ctxwire.conversation.runtime.threads import LARGE, is_large, run
from ctxwire.errors import InvalidInput
from ctxwire.formats.answers.objects import dump
from ctxwire.formats.apart import find_large_data
from ctxwire.formats.given import Appendable, Given, check_messages
from ctxwire.formats.neutral import Body, NeutralMessage
from ctxwire.formats.reader import is_only_text, read
from ctxwire.formats.stored import Message
from ctxwire.formats.tool_calls import ToolCall, calls_in
from ctxwire.model import limits
from ctxwire.model.values import check_count, from_json, to_json
from ctxwire.telemetry.instruments import is_counting


@dataclass(frozen=True, slots=True)
class Appended:
    """What a write did.

    Attributes:
        version: The version of its last entry.
        replayed: Whether its key was known, so that nothing was written.
        tool_calls: The calls that its messages make, without results. They have their real arguments, also where
            those were redacted.
    """

    version: int
    replayed: bool
    tool_calls: list[ToolCall]


async def append(
    log: Log,
    given: Sequence[Appendable],
    key: str | None,
    expect_version: int | None = None,
    metadata: Mapping[str, Any] | None = None,
    at: datetime | None = None,
    rewind_to: int | None = None,
    draft_id: str | None = None,
) -> Appended:
    """Does what `Conversation.append` describes. `draft_id` says under which id followers have read its words."""
    if not given and rewind_to is None:
        raise InvalidInput("append() needs a message, or rewind_to.")
    limits.check_limit("The write", len(given), "messages", limits.WRITE_ENTRIES)
    messages = await run(lambda: check_messages(given), in_thread=is_large(given))
    if not messages and rewind_to is None:
        raise InvalidInput("This answer has no output to append.")
    return await write(log, messages, key, expect_version, metadata, at, rewind_to, draft_id)


async def write(
    log: Log,
    messages: Sequence[Given],
    key: str | None,
    expect_version: int | None = None,
    metadata: Mapping[str, Any] | None = None,
    at: datetime | None = None,
    rewind_to: int | None = None,
    draft_id: str | None = None,
) -> Appended:
    """Does the same with messages that are checked."""
    if expect_version is not None:
        check_count("expect_version", expect_version)
    change = log.change()
    change.draft_id = draft_id
    if rewind_to is not None:
        check_count("rewind_to", rewind_to)
        change.add_rewind(rewind_to)
    timestamp = None if at is None else check_datetime("at", at).isoformat()
    shared = check_metadata(metadata)
    bodies = [message.body for message in messages]
    metadatas = [_metadata_of(message, shared) for message in messages]

    # From the messages as given, since a tool needs the arguments that redaction hides.
    answers = _answers_among(messages)
    prompt = None
    if 0 in answers and rewind_to is None and not messages[0].original:
        prompt = await answered.prompt_of(log, list(answers.values()), metadatas[max(answers)] or {})
    if log.scrubber.redacts:
        bodies = await log.scrubber.messages(bodies)
        metadatas = await log.scrubber.value(metadatas)

    def add_all() -> None:
        for place, message in enumerate(messages):
            details: dict[str, Any] = {"at": timestamp, "prompt": None if place else prompt}
            if draft_id and not place:
                details["draft"] = draft_id
            if message.begins_answer:
                details["begins_answer"] = True
            if message.original:
                details |= _details_of(message.original)
            change.add_message(bodies[place], message.format, metadata=metadatas[place], **details)

    await run(add_all, in_thread=_is_slow_to_add(bodies))
    version, replayed, write_id = await log.commit(change, key=key, expect_version=expect_version)
    if is_counting() and rewind_to is None and not replayed:
        await reply_use.after_append(log, change.messages, version)
    calls: list[ToolCall] = []
    for place, answer in answers.items():
        # The messages are the write's last entries. A rewind may come before them.
        later = len(messages) - 1 - place
        calls += calls_in(answer, version - later, f"{write_id}{len(change) - 1 - later}")
    return Appended(version, replayed, calls)


async def prompt_answered_by(log: Log, messages: Sequence[Given]) -> dict[str, Any] | None:
    """Returns what to store of the last prompt, if these messages begin with its answer."""
    answers = _answers_among(messages)
    return await answered.prompt_of(log, list(answers.values()), {}) if 0 in answers else None


def _is_slow_to_add(bodies: Sequence[Body]) -> bool:
    if len(bodies) == 1 and is_only_text(bodies[0]):
        return len(bodies[0]["content"]) >= LARGE
    return is_large(bodies) or any(any(find_large_data(body)) for body in bodies if not is_only_text(body))


def _metadata_of(message: Given, shared: dict[str, Any] | None) -> dict[str, Any] | None:
    if message.original:
        return message.learned or None
    return {**(shared or {}), **message.learned} if message.learned else shared


def _details_of(original: Message) -> dict[str, object]:
    """Returns what a copy keeps of its original's entry."""
    return {
        "at": original.at.isoformat(),
        "actor": original.actor_id,
        "service": original.service,
        "request": original.request_id,
        "status": "error" if original.status == "error" else None,
        "duration": original.duration,
        "content_type": original.content_type,
        "transient": original.transient or None,
    }


async def pending_messages(log: Log, given: Sequence[Appendable]) -> list[Given]:
    """Returns the messages as `append` would store them."""
    limits.check_limit("pending", len(given), "messages", limits.CONVERSATION_ENTRIES)
    messages = await run(lambda: check_messages(given), in_thread=is_large(given))
    bodies = await log.scrubber.messages([message.body for message in messages])
    return [message._replace(body=body) for message, body in zip(messages, bodies, strict=True)]


def _answers_among(messages: Sequence[Given]) -> dict[int, NeutralMessage]:
    """Returns the assistant's messages by their places."""
    answers = {}
    for place, given in enumerate(messages):
        if given.body.get("role") in ("assistant", None):
            [message] = read(given.body, given.format)
            if message.role == "assistant":
                answers[place] = message
    return answers


def check_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Returns a copy of the metadata as JSON, or None if it is empty."""
    if metadata is not None and not isinstance(metadata, Mapping):
        raise InvalidInput(f"metadata must be a dict, not {type(metadata).__name__}.")
    if not metadata:
        return None
    # An answer's usage is most often given as the SDK's object.
    plain = {name: dump(name, value) if isinstance(value, BaseModel) else value for name, value in metadata.items()}
    copy: dict[str, Any] = from_json(to_json(plain))
    return copy
