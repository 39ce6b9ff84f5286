"""Renders a prompt as the `input` of OpenAI's Responses."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

from ctxwire.errors import InvalidInput
from ctxwire.formats.arrangement import Rules, arrange
from ctxwire.formats.attachments import IMAGE_TYPES, Forms, data_url_of, media_type_of
from ctxwire.formats.neutral import Attachment, Body, Call, NeutralMessage, Part, Text, Working
from ctxwire.formats.parts import without_marks
from ctxwire.formats.repairs import FAILED, json_arguments, tool_name
from ctxwire.formats.responses.reader import FUNCTION_CALL, FUNCTION_OUTPUT
from ctxwire.formats.target import Family
from ctxwire.model.values import copy_json

_RULES = Rules(
    "responses",
    call_ids=re.compile(r".{1,64}"),
    repeated_ids=False,
    free_systems=True,
    user_after_result=True,
    attachments_in_results=True,
)
_BREAKPOINT = "prompt_cache_breakpoint"
# Only an answer has this field.
_ANSWER_ONLY = "created_by"


class ResponsesRequest(TypedDict):
    """The TypedDict that `Prompt.to_responses()` returns: keyword arguments for OpenAI's `responses.create`.

    Attributes:
        input: The prompt, as items of the Responses API.
    """

    # The SDK's type for an item changes with its releases.
    input: list[Any]


def render(given: Sequence[NeutralMessage], required: Sequence[Attachment], family: Family) -> ResponsesRequest:
    messages = arrange(given, _RULES).messages
    if not messages:
        raise InvalidInput("The prompt has no messages, and Responses needs at least one.")
    results = {message.call_id: message for message in messages if message.role == "tool"}
    items = _Items(results, required, family)
    rendered = [item for message in messages for item in items.of(message)]
    if items.forms.fault:
        raise InvalidInput(items.forms.fault)
    return {"input": rendered}


def items_alone(messages: Sequence[NeutralMessage]) -> list[Body]:
    """Renders messages that are part of no prompt."""
    items = _Items({}, required=(), family="unnamed")
    return [item for message in messages for item in items.of(message)]


class _Items:
    """Converts a prompt's messages, in their order. `results` has each result by the id of its call."""

    def __init__(self, results: Mapping[str, NeutralMessage], required: Sequence[Attachment], family: Family) -> None:
        self.forms = Forms("Responses", attachment_part, required)
        self._results = results
        self._family = family
        # The type of the item that each call was sent as.
        self._call_types: dict[str, str] = {}

    def of(self, message: NeutralMessage) -> list[Body]:
        if message.role == "assistant":
            return list(self._answer(message))
        if message.role == "tool":
            return [self._result(message)]
        return [{"role": message.role, "content": self._content(message)}]

    def _answer(self, message: NeutralMessage) -> Iterator[Body]:
        """OpenAI takes an item's id only after the reasoning that came with it, and that only before such an item."""
        parts = [part for part in message.parts if not isinstance(part, Working) or _own_item(part)]
        if self._family == "openai":
            # It refuses an open model's plain reasoning.
            parts = [part for part in parts if not isinstance(part, Working) or part.is_sealed]
        reasoning = [part for part in parts if isinstance(part, Working) and part.is_reasoning]
        after_reasoning = parts[parts.index(reasoning[0]) :] if reasoning else []
        is_intact = all(map(self._is_as_it_came, after_reasoning))
        has_reasoned = False
        for part in parts:
            if isinstance(part, Working):
                if is_intact or not part.is_bound:
                    has_reasoned |= part.is_reasoning and is_intact
                    yield _as_input(part.native.body)
            elif isinstance(part, Call):
                yield self._call(part, with_id=has_reasoned)
            elif isinstance(part, Text):
                yield _output_message(part, with_id=has_reasoned)

    def _is_as_it_came(self, part: Part) -> bool:
        item = _own_item(part)
        if isinstance(part, Working) and part.is_reasoning:
            # With only its id it is refused unless OpenAI has stored it, which a prompt cannot know.
            return bool(item.get("encrypted_content") or item.get("content"))
        if isinstance(part, Call) and _is_built_in(part):
            return self._has_own_result(part)
        return bool(item.get("id"))

    def _has_own_result(self, call: Call) -> bool:
        """Says whether a built-in tool's call and result are both as they came. If not, they go as a function's."""
        result = self._results.get(call.id)
        if result is None or result.native is None or result.native.body["type"] == FUNCTION_OUTPUT:
            return False
        return call.id in (call.native.body.get("call_id"), call.native.body.get("id"))

    def _call(self, call: Call, *, with_id: bool) -> Body:
        given = _own_item(call)
        if _is_built_in(call) and self._has_own_result(call):
            item = _as_input(given)
        else:
            item = {"type": "custom_tool_call" if call.is_custom else FUNCTION_CALL, "call_id": call.id}
            item["name"] = tool_name(call.name, "openai")
            item |= {"input": call.arguments or ""} if call.is_custom else {"arguments": json_arguments(call)}
            kept = ("id", "namespace", "caller") if with_id else ("namespace", "caller")
            item |= {field: copy_json(given[field]) for field in kept if given.get(field)}
        self._call_types[call.id] = item["type"]
        return item

    def _result(self, message: NeutralMessage) -> Body:
        call_type = self._call_types.get(message.call_id, FUNCTION_CALL)
        if call_type not in (FUNCTION_CALL, "custom_tool_call") and message.native:
            return _as_input(message.native.body)
        return {"type": f"{call_type}_output", "call_id": message.call_id, "output": self._content(message)}

    def _content(self, message: NeutralMessage) -> str | list[Body]:
        parts: list[Body] = [{"type": "input_text", "text": FAILED}] if message.is_error else []
        for given in message.parts:
            if isinstance(given, Text | Attachment):
                form = self.forms.of(given) if isinstance(given, Attachment) else given
                part = {"type": "input_text", "text": form.text} if isinstance(form, Text) else form
                if given.marks and _BREAKPOINT in given.marks.body:
                    part[_BREAKPOINT] = copy_json(given.marks.body[_BREAKPOINT])
                parts.append(part)
        if all(part.keys() == {"type", "text"} for part in parts):
            return "\n\n".join(part["text"] for part in parts)
        return parts


def _own_item(part: Part) -> Body:
    """Returns the item that the part came as, or an empty one if it came in another format."""
    return part.native.body if part.native and part.native.format == "responses" else {}


def _is_built_in(call: Call) -> bool:
    return _own_item(call).get("type", FUNCTION_CALL) not in (FUNCTION_CALL, "custom_tool_call")


def _as_input(item: Body) -> Body:
    # An SDK's model_dump() adds a null for each field that did not come. A generated image's result is never left out.
    kept = {
        field: value for field, value in item.items() if value is not None or field in ("result", "outputs", "code")
    }
    kept.pop(_ANSWER_ONLY, None)
    copy: Body = copy_json(kept)
    return copy


def _output_message(text: Text, *, with_id: bool) -> Body:
    given = _own_item(text)
    phase = {"phase": given["phase"]} if given.get("phase") else {}
    if not with_id:
        return {"role": "assistant", "content": text.text, **phase}
    content = [{"type": "output_text", "text": text.text, "annotations": []}]
    return {
        "type": "message",
        "id": given["id"],
        "role": "assistant",
        "status": "completed",
        "content": content,
    } | phase


def attachment_part(attachment: Attachment) -> Body | None:
    if attachment.native.format == "responses" and attachment.native.body["type"] == "input_file":
        part: Body = copy_json(without_marks(attachment.native.body))
        return part
    media_type = media_type_of(attachment)
    is_openai_file = attachment.file_id is not None and attachment.native.format != "anthropic"
    if attachment.kind == "image":
        image = {"type": "input_image", "detail": attachment.detail or "auto"}
        if is_openai_file:
            return image | {"file_id": attachment.file_id}
        if attachment.url or media_type in IMAGE_TYPES:
            return image | {"image_url": attachment.url or data_url_of(attachment)}
    elif attachment.kind == "document":
        if is_openai_file:
            return {"type": "input_file", "file_id": attachment.file_id}
        if attachment.url:
            return {"type": "input_file", "file_url": attachment.url}
        if media_type and not media_type.startswith("text/"):
            name = attachment.name or "document.pdf"
            return {"type": "input_file", "filename": name, "file_data": data_url_of(attachment)}
    return None
