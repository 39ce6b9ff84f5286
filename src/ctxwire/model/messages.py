"""Messages in OpenAI's chat format, as given and as stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from ctxwire.errors import InvalidInput
from ctxwire.model.values import copy_json

ChatMessage = dict[str, Any]
MessageLike = Mapping[str, Any] | BaseModel
ResultStatus = Literal["success", "error"]

ROLES = ("system", "developer", "user", "assistant", "tool", "function")
SYSTEM_ROLES = ("system", "developer")
RESULT_ROLES = ("tool", "function")


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    """A message is one stored entry of the chat. `to_openai()` gives it back as it was appended.

    `version` is its place in the log, `at` its time, and `tokens` its cost in a prompt, in o200k tokens.
    `actor_id`, `service` and `request_id` say who wrote it. Only a tool result has `call_ref`, `duration`,
    `content_type`, `artifact_id`, `status` and `transient`.
    """

    id: str
    version: int
    at: datetime
    tokens: int
    # Every reader in the process shares this object, so nobody may change these two. The properties give copies.
    shared_body: ChatMessage
    shared_metadata: dict[str, Any]
    # The body holds no list or dict, so a shallow copy of it is a whole one.
    _is_flat: bool
    actor_id: str | None = None
    service: str | None = None
    request_id: str | None = None
    # Only a tool result has these.
    call_ref: str | None = None
    duration: float | None = None
    content_type: str | None = None
    artifact_id: str | None = None
    status: ResultStatus | None = None
    transient: bool = False

    @property
    def role(self) -> str:
        """The role is "system", "developer", "user", "assistant", "tool" or "function"."""
        return str(self.shared_body["role"])

    @property
    def content(self) -> Any:
        """The content is a text, a copy of its list of parts, or None."""
        return copy_json(self.shared_body.get("content"))

    @property
    def metadata(self) -> dict[str, Any]:
        """This is a copy of the metadata that was stored with the message. The model never sees it."""
        metadata: dict[str, Any] = copy_json(self.shared_metadata)
        return metadata

    def to_openai(self) -> ChatMessage:
        """Returns a copy of the dict that was stored, in OpenAI's chat format."""
        body: ChatMessage = self.shared_body.copy() if self._is_flat else copy_json(self.shared_body)
        return body


def as_dict(what: str, value: object) -> dict[str, Any]:
    """Copies a mapping or an SDK's object to a dict. Of an object, it takes only the fields that the provider sent."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_unset=True, by_alias=True)
    if not isinstance(value, Mapping):
        raise InvalidInput(f"{what} must be a dict in OpenAI's chat format, not {type(value).__name__}.")
    return dict(value)


def check_message(given: object) -> ChatMessage:
    """Checks the fields that ctxwire reads. All others are kept as they came."""
    message = as_dict("A message", given)
    role = message.get("role")
    calls = message.get("tool_calls")
    if isinstance(calls, list):
        calls = [as_dict("Each of tool_calls", call) for call in calls]
        message["tool_calls"] = calls
    if role not in ROLES:
        raise InvalidInput(f"A message's role must be one of {', '.join(ROLES)}, not {role!r:.40}.")

    content = message.get("content")
    if content is None:
        if role not in ("assistant", "function"):
            raise InvalidInput(f"A {role} message needs content.")
    elif not isinstance(content, str):
        _check_parts(content)

    if calls is not None and not (role == "assistant" and _is_list_of_dicts_with(calls, "id")):
        raise InvalidInput("tool_calls belongs on an assistant message, as a list of calls that each have an id.")
    if role == "tool" and not isinstance(message.get("tool_call_id"), str):
        raise InvalidInput("A tool message needs a tool_call_id.")
    return message


def _check_parts(parts: Any) -> None:
    if not _is_list_of_dicts_with(parts, "type"):
        raise InvalidInput("A message's content must be a string, or a list of parts that each have a type.")
    for part in parts:
        if part["type"] == "text" and not isinstance(part.get("text"), str):
            raise InvalidInput("A text part's text must be a string.")


def _is_list_of_dicts_with(value: object, text_field: str) -> bool:
    if not isinstance(value, list):
        return False
    return all(isinstance(item, dict) and isinstance(item.get(text_field), str) for item in value)


def text_of(message: Mapping[str, Any]) -> str:
    """Returns a message's text. Of a list of parts, it joins those that are text."""
    content = message.get("content")
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if part["type"] == "text")
    return content or ""


def newest_question(messages: Sequence[Message]) -> str:
    """Returns the text of the newest user message, or an empty text if there is none."""
    for message in reversed(messages):
        if message.role == "user":
            return text_of(message.to_openai())
    return ""
