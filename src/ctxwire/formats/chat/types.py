"""The types of a prompt's messages, in the format of OpenAI's Chat Completions.

They have the keys of the SDK's own types, so a type checker accepts them there. What is nested in a message is Any:
a TypedDict's values must match exactly, and the SDK's nested types change with its releases.
"""

from typing import Any, Literal, NotRequired, TypedDict


class SystemMessage(TypedDict):
    """Instructions for the model. `content` is a text or a list of text parts."""

    role: Literal["system"]
    content: Any
    name: NotRequired[str]


class DeveloperMessage(TypedDict):
    """Instructions for the model, under the role that newer models use."""

    role: Literal["developer"]
    content: Any
    name: NotRequired[str]


class UserMessage(TypedDict):
    """What a user said, or what ctxwire framed for the model. `content` is a text or a list of parts."""

    role: Literal["user"]
    content: Any
    name: NotRequired[str]


class AssistantMessage(TypedDict):
    """A model's answer, its tool calls, or both."""

    role: Literal["assistant"]
    content: NotRequired[Any]
    name: NotRequired[str]
    refusal: NotRequired[str | None]
    tool_calls: NotRequired[Any]
    function_call: NotRequired[Any]
    audio: NotRequired[Any]


class ToolMessage(TypedDict):
    """The result of one tool call."""

    role: Literal["tool"]
    content: Any
    tool_call_id: str


class FunctionMessage(TypedDict):
    """The result of a call in the older form, which has no id."""

    role: Literal["function"]
    content: Any
    name: str


PromptMessage = SystemMessage | DeveloperMessage | UserMessage | AssistantMessage | ToolMessage | FunctionMessage
"""The type of each of a prompt's `messages`. It is a union of one TypedDict for each `role`."""
