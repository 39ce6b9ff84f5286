"""Renders a prompt for Chat Completions."""

import re
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from ctxwire.formats.arrangement import Rules
from ctxwire.formats.attachments import PDF, Forms, base64_of, data_url_of, media_type_of
from ctxwire.formats.neutral import Attachment, Body, Call, Native, NeutralMessage, Text, Working
from ctxwire.formats.parts import without_marks
from ctxwire.formats.repairs import FAILED, json_arguments, tool_name
from ctxwire.formats.target import Family
from ctxwire.model.values import copy_json

# OpenAI takes up to 40 characters. LiteLLM keeps Gemini's signature in an id, and shortens that itself for others.
_CALL_ID = re.compile(r"(?!null\Z).{1,40}|.+__thought__.+")
_NOT_IN_A_SPEAKER = re.compile(r"[\s<|\\/>]+")
# These two refuse any field that they did not define.
_STRICT: tuple[Family, ...] = ("openai", "mistral")
# Gemini's signature on a call, as Google and as LiteLLM give it.
_CALL_SEALS = ("extra_content", "provider_specific_fields")
# Gemini refuses a call with no signature. Google names this one for the calls of other models.
_FOREIGN_CALL_SEAL = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
# Anthropic refuses a request with more, also behind this API.
_MOST_CACHE_MARKS = 4


@cache
def rules_for(family: Family) -> Rules:
    # Behind any other name there may be a chat template, which wants the user and the assistant to take turns.
    is_openai = family == "openai"
    return Rules(
        "chat",
        call_ids=None if family == "mistral" else _CALL_ID,
        repeated_ids=family not in ("mistral", "claude"),
        free_systems=is_openai,
        user_after_result=is_openai,
        attachments_in_results=False,
    )


def render(
    messages: Sequence[NeutralMessage], family: Family, required: Sequence[Attachment], *, marks_in_tools: int
) -> tuple[list[Body], str | None]:
    """Renders arranged messages. Also returns why one of the `required` attachments is missing, if one is."""
    forms = Forms("Chat Completions", partial(_attachment_part, family=family), required)
    rendered = [
        {"role": message.role, "content": message.text} if message.is_simple else render_message(message, family, forms)
        for message in messages
    ]
    if messages and messages[-1].role == "assistant" and messages[-1].native:
        rendered[-1] |= messages[-1].native.body
    _limit_cache_marks(rendered, _MOST_CACHE_MARKS - marks_in_tools)
    return rendered, forms.fault


def render_alone(message: NeutralMessage) -> Body:
    """Renders a message that is part of no prompt."""
    family: Family = "unnamed"
    return render_message(message, family, Forms("", partial(_attachment_part, family=family), required=()))


def render_message(message: NeutralMessage, family: Family, forms: Forms | None) -> Body:
    """With no `forms`, it leaves out the attachments."""
    role = message.role
    rendered: Body = {"role": role}
    if role == "tool":
        rendered["tool_call_id"] = message.call_id
    if message.is_plain and not message.is_error:
        rendered["content"] = message.text
    else:
        rendered["content"] = _content(message, family, forms)
        calls = [_call(call, family, is_first=not index) for index, call in enumerate(message.calls)]
        if calls:
            rendered["content"] = rendered["content"] or None
            rendered["tool_calls"] = calls
        for working in message.workings:
            _add_working(rendered, working, family)
    if message.name and role == "tool":
        rendered["name"] = tool_name(message.name, family)
    elif message.name and family != "mistral":
        rendered["name"] = _NOT_IN_A_SPEAKER.sub("_", message.name)
    return rendered


def _limit_cache_marks(messages: Sequence[Body], most: int) -> None:
    """Removes the oldest marks, but keeps that of the instructions. A mark covers all that is before it."""
    marked = []
    for message in messages:
        if type(message["content"]) is list:
            marked += [(message, part) for part in message["content"] if "cache_control" in part]
        if "cache_control" in message:
            marked.append((message, message))
    if len(marked) <= most:
        return
    first_kept = 1 if marked[0][0]["role"] == "system" and most > 1 else 0
    for message, holder in marked[first_kept : first_kept + len(marked) - max(most, 0)]:
        del holder["cache_control"]
        if isinstance(message["content"], list):
            message["content"] = _simplest(message["content"])


def _content(message: NeutralMessage, family: Family, forms: Forms | None) -> str | list[Body]:
    parts: list[Body] = [{"type": "text", "text": FAILED}] if message.is_error else []
    for part in message.parts:
        if isinstance(part, Text):
            parts.append({"type": "text", "text": part.text, **_marks(part.marks, family)})
        elif isinstance(part, Attachment) and forms:
            form = forms.of(part)
            shown = {"type": "text", "text": form.text} if isinstance(form, Text) else form
            parts.append(shown | _marks(part.marks, family))
        elif isinstance(part, Working) and part.field == "content" and family == "mistral":
            parts.append(copy_json(part.native.body))
    return _simplest(parts)


def _simplest(parts: list[Body]) -> str | list[Body]:
    """Many chat templates read only a string, so texts with no more to them become one."""
    if all(part.keys() == {"type", "text"} for part in parts):
        return "\n\n".join([part["text"] for part in parts if part["text"]])
    return parts


def _marks(marks: Native | None, family: Family) -> Body:
    if marks is None:
        return {}
    is_as_given = marks.format == "chat" and family not in _STRICT
    taken = {
        "cache_control": is_as_given or family == "claude",
        "prompt_cache_breakpoint": is_as_given or family == "openai",
    }
    return {field: copy_json(mark) for field, mark in marks.body.items() if taken[field]}


def _call(call: Call, family: Family, *, is_first: bool) -> Body:
    name = tool_name(call.name, family)
    is_as_given = call.native.format == "chat" and family not in _STRICT
    if call.is_custom and (is_as_given or family == "openai"):
        return {"id": call.id, "type": "custom", "custom": {"name": name, "input": call.arguments or ""}}
    rendered = {"id": call.id, "type": "function", "function": {"name": name, "arguments": json_arguments(call)}}
    seals = {field: call.native.body[field] for field in _CALL_SEALS if is_as_given and call.native.body.get(field)}
    if family == "gemini" and is_first and not seals:
        seals = {"extra_content": _FOREIGN_CALL_SEAL}
    return rendered | copy_json(seals) if seals else rendered


def _add_working(rendered: Body, working: Working, family: Family) -> None:
    field = working.field
    takes_it = family not in _STRICT or (field == "audio" and family == "openai")
    if field is None or field == "content" or not takes_it:
        return
    value: Any = copy_json(working.native.body)
    if field == "thinking_blocks":
        rendered.setdefault(field, []).append(value)
    else:
        rendered[field] = value


def _attachment_part(attachment: Attachment, family: Family) -> Body | None:
    is_own = attachment.native.format == "chat"
    media_type = media_type_of(attachment)
    if attachment.kind == "document" and media_type.startswith("text/"):
        return None
    if attachment.kind == "document" and family == "mistral" and (attachment.url or attachment.measure):
        return {"type": "document_url", "document_url": attachment.url or data_url_of(attachment)}
    if is_own:
        part: Body = copy_json(without_marks(attachment.native.body))
        return part
    if attachment.kind == "image" and (attachment.url or attachment.measure):
        detail = {"detail": attachment.detail} if attachment.detail else {}
        return {"type": "image_url", "image_url": {"url": attachment.url or data_url_of(attachment), **detail}}
    if attachment.kind == "audio" and media_type in _AUDIO_FORMATS:
        audio = {"data": base64_of(attachment), "format": _AUDIO_FORMATS[media_type]}
        return {"type": "input_audio", "input_audio": audio}
    if attachment.kind == "document" and media_type == PDF:
        file = {"filename": attachment.name or "document.pdf", "file_data": data_url_of(attachment)}
        return {"type": "file", "file": file}
    if attachment.kind == "document" and attachment.file_id and attachment.native.format == "responses":
        return {"type": "file", "file": {"file_id": attachment.file_id}}
    return None


def without_seals(calls: list[Body]) -> list[Body]:
    """Returns rendered calls as the model reads them."""
    return [{field: value for field, value in call.items() if field not in _CALL_SEALS} for call in calls]
