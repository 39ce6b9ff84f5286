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
    """A stored message. `tokens` is its cost in a prompt, in o200k tokens."""

    id: str
    version: int
    at: datetime
    tokens: int
    # Every reader in the process shares this object, so nobody may change these two. The properties give copies.
    shared_body: ChatMessage
    shared_metadata: dict[str, Any]
    _is_flat: bool
    actor_id: str | None = None
    service: str | None = None
    request_id: str | None = None
    # Of tool results only.
    call_ref: str | None = None
    duration: float | None = None
    content_type: str | None = None
    artifact_id: str | None = None
    status: ResultStatus | None = None
    transient: bool = False

    @property
    def role(self) -> str:
        return str(self.shared_body["role"])

    @property
    def content(self) -> Any:
        return copy_json(self.shared_body.get("content"))

    @property
    def metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = copy_json(self.shared_metadata)
        return metadata

    def to_openai(self) -> ChatMessage:
        """A copy of the dict that was stored."""
        body: ChatMessage = self.shared_body.copy() if self._is_flat else copy_json(self.shared_body)
        return body


def as_dict(what: str, value: object) -> dict[str, Any]:
    """A mapping, or one of an SDK's models with just the fields that the provider sent."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_unset=True, by_alias=True)
    if not isinstance(value, Mapping):
        raise InvalidInput(f"{what} must be a dict in OpenAI's chat format, not {type(value).__name__}.")
    return dict(value)


def check_message(given: object) -> ChatMessage:
    """Checks the fields that ctxwire reads. All others are kept as they came."""
    message = as_dict("A message", given)
    role, content, calls = message.get("role"), message.get("content"), message.get("tool_calls")
    if isinstance(calls, list):
        calls = message["tool_calls"] = [as_dict("Each of tool_calls", call) for call in calls]
    if role not in ROLES:
        raise InvalidInput(f"A message's role must be one of {', '.join(ROLES)}, not {role!r:.40}.")
    if content is None and role not in ("assistant", "function"):
        raise InvalidInput(f"A {role} message needs content.")
    if not (content is None or isinstance(content, str) or _is_list_with(content, "type")):
        raise InvalidInput("A message's content must be a string, or a list of parts that each have a type.")
    if isinstance(content, list) and not _is_list_with([p for p in content if p["type"] == "text"], "text"):
        raise InvalidInput("A text part's text must be a string.")
    if calls is not None and not (role == "assistant" and _is_list_with(calls, "id")):
        raise InvalidInput("tool_calls belongs on an assistant message, as a list of calls that each have an id.")
    if role == "tool" and not isinstance(message.get("tool_call_id"), str):
        raise InvalidInput("A tool message needs a tool_call_id.")
    return message


def text_of(message: Mapping[str, Any]) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if part["type"] == "text")
    return content or ""


def newest_question(messages: Sequence[Message]) -> str:
    return next((text_of(message.to_openai()) for message in reversed(messages) if message.role == "user"), "")


def _is_list_with(value: object, string_field: str) -> bool:
    return isinstance(value, list) and all(
        isinstance(item, dict) and isinstance(item.get(string_field), str) for item in value
    )
