"""Renders a prompt as the `system` and `messages` of Anthropic's Messages API."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NotRequired, TypedDict

from ctxwire.errors import InvalidInput
from ctxwire.formats.anthropic.cache import place_cache_marks
from ctxwire.formats.anthropic.steps import with_paired_steps
from ctxwire.formats.arrangement import OPENING, Rules, arrange
from ctxwire.formats.attachments import IMAGE_TYPES, PDF, Forms, base64_of, media_type_of, text_of
from ctxwire.formats.neutral import Attachment, Body, Call, NeutralMessage, Working
from ctxwire.formats.parts import without_marks
from ctxwire.formats.repairs import json_arguments, tool_name
from ctxwire.model.values import copy_json, from_json

_RULES = Rules(
    "anthropic",
    call_ids=re.compile(r"[A-Za-z0-9_-]+"),
    repeated_ids=False,
    free_systems=False,
    user_after_result=True,
    attachments_in_results=True,
)
_WEB_URL = re.compile(r"https?://[^?#]*", re.IGNORECASE)
# Anthropic refuses a larger image. The bytes are 10 MB as base64.
_MOST_IMAGE_BYTES = 10 * 2**20 * 3 // 4
_MOST_IMAGE_PIXELS = 8000
# Only a toolset's calls have this field, which their results must repeat.
_TOOLSET = "toolset_name"


class AnthropicMessage(TypedDict):
    """A message whose `role` is "user" or "assistant", and whose `content` is a list of blocks."""

    # A TypedDict's values must match the SDK's exactly, and its types for these two change with its releases.
    role: Any
    content: Any


class AnthropicRequest(TypedDict):
    """The TypedDict that `Prompt.to_anthropic()` returns: keyword arguments for Anthropic's `messages.create`.

    Attributes:
        system: A text or a list of blocks. It is there only if the prompt has a system prompt.
        messages: The messages, each with a `role` and a `content`.
    """

    system: NotRequired[Any]
    messages: list[AnthropicMessage]


def render(
    given: Sequence[NeutralMessage], required: Sequence[Attachment], *, stable: int, marks_in_tools: int
) -> AnthropicRequest:
    """The first `stable` messages will begin the next turn's prompt too."""
    if not given:
        raise InvalidInput("The prompt has no messages, and Anthropic needs at least one.")
    messages, members = arrange(with_paired_steps(given), _RULES)
    instructions = None
    if messages and messages[0].role == "system":
        instructions = messages.pop(0)
        del members[0]
    messages = messages or [OPENING]
    stable_groups = max((index + 1 for index, each in enumerate(members) if _is_within(each, stable)), default=0)

    blocks = _Blocks(required)
    turns: list[AnthropicMessage] = []
    stable_blocks = 0
    for index, message in enumerate(messages):
        role = "assistant" if message.role == "assistant" else "user"
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        content = blocks.of(message)
        turns[-1]["content"] += content
        if index < stable_groups:
            stable_blocks += len(content)
    if blocks.forms.fault:
        raise InvalidInput(blocks.forms.fault)

    last = turns[-1]["content"][-1]
    if turns[-1]["role"] == "assistant" and last["type"] == "text":
        # The model would continue this text, which must not end in white space.
        last["text"] = last["text"].rstrip()
    all_blocks = [block for turn in turns for block in turn["content"]]
    system = place_cache_marks(instructions, messages, all_blocks, stable_blocks, marks_in_tools)
    return {"system": system, "messages": turns} if system else {"messages": turns}


def _is_within(members: list[int], count: int) -> bool:
    return bool(members) and members[-1] < count


class _Blocks:
    """Converts a prompt's messages, in their order."""

    def __init__(self, required: Sequence[Attachment]) -> None:
        self.forms = Forms("Anthropic", _attachment_block, required)
        self._toolsets: dict[str, Body] = {}
        self._step_ids: list[object] = []

    def of(self, message: NeutralMessage) -> list[Body]:
        blocks = list(self._content(message))
        if message.role != "tool":
            return blocks
        result = {"type": "tool_result", "tool_use_id": message.call_id, "content": blocks}
        failure = {"is_error": True} if message.is_error else {}
        return [result | failure | self._toolsets.get(message.call_id, {})]

    def _content(self, message: NeutralMessage) -> Iterator[Body]:
        for given in message.parts:
            part = self.forms.of(given) if isinstance(given, Attachment) else given
            if isinstance(part, dict):
                yield part
            elif isinstance(part, Call):
                yield self._tool_use(part)
            elif part.native and part.native.format == "anthropic":
                if "id" in part.native.body:
                    self._step_ids.append(part.native.body["id"])
                yield copy_json(without_marks(part.native.body))
            elif not isinstance(part, Working):
                yield {"type": "text", "text": part.text}

    def _tool_use(self, call: Call) -> Body:
        arguments = from_json(json_arguments(call).encode())
        block = {"type": "tool_use", "id": call.id, "name": tool_name(call.name, "claude"), "input": arguments}
        if call.native.format != "anthropic":
            return block
        given = call.native.body
        if given.get(_TOOLSET):
            self._toolsets[call.id] = {_TOOLSET: given[_TOOLSET]}
        caller = given.get("caller")
        # Only a call from Claude's own code needs to say so, and can only while that code is in the prompt.
        if isinstance(caller, dict) and caller.get("tool_id") in self._step_ids:
            block["caller"] = copy_json(caller)
        return block | self._toolsets.get(call.id, {})


def _attachment_block(attachment: Attachment) -> Body | None:
    source = _source(attachment)
    if source is None:
        return None
    if attachment.native.format == "anthropic":
        given: Body = copy_json(without_marks(attachment.native.body))
        return given | {"source": source}
    web_url = _WEB_URL.match(attachment.url or "")
    is_pdf = media_type_of(attachment) == PDF or (web_url is not None and web_url[0].lower().endswith(".pdf"))
    if media_type_of(attachment) in IMAGE_TYPES or (attachment.kind == "image" and not is_pdf):
        return {"type": "image", "source": source}
    title = {"title": attachment.name} if attachment.name and attachment.name.strip() else {}
    return {"type": "document", "source": source, **title}


def _source(attachment: Attachment) -> Body | None:
    if attachment.kind not in ("image", "document"):
        return None
    if attachment.file_id:
        return {"type": "file", "file_id": attachment.file_id} if attachment.native.format == "anthropic" else None
    if attachment.url:
        return {"type": "url", "url": attachment.url} if _WEB_URL.match(attachment.url) else None
    measure = attachment.measure
    if measure is None:
        return None
    if measure.media_type.startswith("text/") and attachment.kind == "document":
        return {"type": "text", "media_type": "text/plain", "data": text_of(attachment)}
    is_small = measure.size <= _MOST_IMAGE_BYTES and max(measure.width, measure.height) <= _MOST_IMAGE_PIXELS
    if measure.media_type == PDF or (measure.media_type in IMAGE_TYPES and is_small):
        return {"type": "base64", "media_type": measure.media_type, "data": base64_of(attachment)}
    return None
