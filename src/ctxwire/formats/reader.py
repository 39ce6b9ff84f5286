"""Recognises the format of a message, checks it, and reads it into the neutral view.

A part is read by its own type, whatever the message's format. Frameworks mix them, and so did those who appended
Anthropic's blocks while ctxwire knew only chat.
"""

from dataclasses import dataclass

from ctxwire.errors import InvalidInput
from ctxwire.formats import media
from ctxwire.formats.anthropic import reader as anthropic
from ctxwire.formats.chat import reader as chat
from ctxwire.formats.neutral import (
    Attachment,
    Body,
    Call,
    Format,
    Native,
    NeutralMessage,
    Part,
    Text,
    Working,
    is_blank,
    not_shown,
    said,
)
from ctxwire.formats.parts import marks_in, optional_text
from ctxwire.formats.responses import reader as responses
from ctxwire.model.messages import ROLES

# A caller chooses a part's type, so it could be of any length.
_MOST_TYPE_CHARACTERS = 40


def check_shape(body: Body) -> Format:
    """Checks what every stored message has, and returns its format."""
    role = body.get("role")
    kind = body.get("type")
    if role is None and isinstance(kind, str) and kind != "message":
        return "responses"
    if role not in ROLES:
        raise InvalidInput(f"A message's role must be one of {', '.join(ROLES)}, not {role!r:.40}.")

    content = body.get("content")
    if len(body) == 2 and type(content) is str and role != "tool":
        return "chat"
    if content is None and role not in ("assistant", "function"):
        what = f"An item of type {kind!r:.40} is not supported. " if kind not in (None, "message") else ""
        raise InvalidInput(f"{what}A {role} message needs content.")
    parts = [] if isinstance(content, str) or content is None else _checked_parts(content)
    calls = body.get("tool_calls")
    if calls is not None and not (role == "assistant" and _is_list_of_dicts_with(calls, "id")):
        raise InvalidInput("tool_calls belongs on an assistant message, as a list of calls that each have an id.")
    if role == "tool" and not isinstance(body.get("tool_call_id"), str):
        raise InvalidInput("A tool message needs a tool_call_id.")

    if calls or role in ("tool", "function"):
        return "chat"
    if any(map(anthropic.is_block, parts)):
        return "anthropic"
    is_item = kind == "message" or bool(body.get("phase"))
    return "responses" if is_item or any(map(responses.is_part, parts)) else "chat"


def check_content(body: Body, format: Format) -> None:
    """Raises InvalidInput for the first thing in a message of the right shape that cannot be understood."""
    if not is_only_text(body):
        _Reader(format, is_strict=True).read(body)


def read(body: Body, format: Format) -> list[NeutralMessage]:
    """Reads a message of the right shape. What cannot be understood becomes a note, so no message is unreadable.

    Only a message that holds results gives several: one for each, and then one for the rest.
    """
    if is_only_text(body):
        return [said(body["role"], body["content"])]
    return _Reader(format, is_strict=False).read(body)


def is_only_text(body: Body) -> bool:
    return len(body) == 2 and type(body.get("content")) is str and body.get("role") not in ("function", None)


@dataclass(frozen=True, slots=True)
class _Reader:
    format: Format
    is_strict: bool

    def read(self, body: Body) -> list[NeutralMessage]:
        role = body.get("role")
        if role is None:
            return [self._item(body)]
        if role == "assistant":
            return [self._answer(body)]

        name = optional_text(body, "name")
        content = body.get("content")
        if role in ("tool", "function"):
            call_id = body["tool_call_id"] if role == "tool" else ""
            return [NeutralMessage("tool", self._marked(body, self._content(content or "", role)), name, call_id)]

        results = []
        if role == "user" and isinstance(content, list):
            results = [self._result(block) for block in content if anthropic.is_result(block)]
            content = [block for block in content if not anthropic.is_result(block)]
        if results and not content:
            return results
        return [*results, NeutralMessage(role, self._marked(body, self._content(content, role)), name)]

    def _answer(self, body: Body) -> NeutralMessage:
        content = self._content(body.get("content") or [], "assistant")
        if self.format == "responses" and all(isinstance(part, Text) for part in content):
            return responses.read_answer(body, "\n".join(part.text for part in content if isinstance(part, Text)))
        if self.format == "anthropic":
            content = _with_texts_joined(content)
        has_text = any(isinstance(part, Text) and not is_blank(part.text) for part in content)
        fields = list(chat.read_answer_fields(body, has_text=has_text))
        # LangChain has each of Anthropic's calls both as a block and as a field.
        call_ids = {part.id for part in fields if isinstance(part, Call)}
        content = [part for part in content if not (isinstance(part, Call) and part.id in call_ids)]
        parts = self._marked(body, [*chat.read_reasoning(body), *content, *fields])
        return NeutralMessage("assistant", parts, optional_text(body, "name"), native=chat.read_prefill(body))

    def _item(self, item: Body) -> NeutralMessage:
        try:
            message = responses.read_item(item, lambda content: self._content(content, "tool"))
            if message is None:
                raise InvalidInput(f"A message needs a role, and no item has the type {item['type']!r:.40}.")
            return message
        except InvalidInput:
            if self.is_strict:
                raise
        # Only a provider's own answer is stored unchecked, and that provider takes it back.
        return NeutralMessage("assistant", (Working(Native("responses", item), is_sealed=True, is_reasoning=False),))

    def _result(self, block: Body) -> NeutralMessage:
        try:
            parts = self._marked(block, self._content(block.get("content") or "", "tool"))
            return anthropic.read_result(block, list(parts))
        except InvalidInput:
            if self.is_strict:
                raise
        return NeutralMessage("user", (not_shown("result"),))

    def _content(self, content: object, role: str) -> list[Part]:
        if isinstance(content, str):
            return [Text(content)]
        return [self._part(part, role) for part in _checked_parts(content)]

    def _part(self, given: Body, role: str) -> Part:
        try:
            return self._known_part(given, role)
        except InvalidInput:
            if self.is_strict:
                raise
        if role == "assistant" and self.format == "anthropic":
            return Working(Native("anthropic", given), is_sealed=True, is_reasoning=False)
        return not_shown(given["type"][:_MOST_TYPE_CHARACTERS])

    def _known_part(self, given: Body, role: str) -> Part:
        part = (
            chat.read_part(given, self.format)
            or anthropic.read_part(given, self.format)
            or responses.read_part(given, self.format)
        )
        if part is None or (role != "assistant" and isinstance(part, Call | Working)):
            raise InvalidInput(f"A message of role {role} cannot have a part of type {given['type']!r:.40}.")
        if isinstance(part, Attachment):
            if self.is_strict and isinstance(part.data, str):
                media.decode(part.data)
            if role not in ("user", "tool", "function"):
                # No provider takes one there.
                return not_shown(part.kind)
        return part

    def _marked(self, holder: Body, parts: list[Part]) -> tuple[Part, ...]:
        """Moves a cache mark from a whole message to its last text."""
        marks = marks_in(holder, self.format)
        texts = [(index, part) for index, part in enumerate(parts) if isinstance(part, Text)] if marks else []
        if texts:
            index, text = texts[-1]
            parts[index] = text._replace(marks=marks)
        return tuple(parts)


def _with_texts_joined(parts: list[Part]) -> list[Part]:
    """Claude ends a block wherever a citation begins or ends, also within a sentence."""
    result: list[Part] = []
    for part in parts:
        last = result[-1] if result else None
        if isinstance(part, Text) and isinstance(last, Text):
            result[-1] = Text(last.text + part.text, part.marks or last.marks)
        else:
            result.append(part)
    return result


def _checked_parts(parts: object) -> list[Body]:
    if not isinstance(parts, list) or not _is_list_of_dicts_with(parts, "type"):
        raise InvalidInput("A message's content must be a string, or a list of parts that each have a type.")
    return parts


def _is_list_of_dicts_with(value: object, text_field: str) -> bool:
    if not isinstance(value, list):
        return False
    return all(isinstance(item, dict) and isinstance(item.get(text_field), str) for item in value)
