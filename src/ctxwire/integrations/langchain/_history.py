"""A chat message history for LangChain."""

from collections.abc import Sequence
from typing import Any

from langchain_core.chat_history import BaseChatMessageHistory
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    convert_to_messages,
    convert_to_openai_messages,
    messages_from_dict,
)

from ctxwire import BlockingConversation, Conversation, InvalidInput, Item, blocking

_FRAMEWORK = "langchain"
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


class ChatMessageHistory(BaseChatMessageHistory):
    """Keeps a chain's history in a conversation, which may be a blocking one.

    Messages come back with all their fields. Other services see them in OpenAI's chat format.
    """

    def __init__(self, conversation: Conversation | BlockingConversation) -> None:
        self._blocking_items = blocking(conversation).items(_FRAMEWORK)
        self._items = self._blocking_items.wrapped

    async def aget_messages(self) -> list[BaseMessage]:
        """Returns the whole history, oldest first, with what other services wrote."""
        _, items = await self._items.read()
        return [_to_langchain(item) for item in items]

    async def aadd_messages(self, messages: Sequence[BaseMessage]) -> None:
        """Adds the messages, all or none. Raises InvalidInput if one has a part with no JSON form."""
        await self._items.append(*_to_items(messages))

    async def aclear(self) -> None:
        """Hides everything with a rewind. `Conversation.erase()` is what deletes."""
        await self._items.clear()

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]
        """The whole history, oldest first. Each use reads the store, and blocks until that answers."""
        _, items = self._blocking_items.read()
        return [_to_langchain(item) for item in items]

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        """Does what `aadd_messages` does, and blocks until it is done."""
        self._blocking_items.append(*_to_items(messages))

    def clear(self) -> None:
        """Does what `aclear` does, and blocks until it is done."""
        self._blocking_items.clear()


def _to_items(messages: Sequence[BaseMessage]) -> list[Item]:
    return [_to_item(message) for message in convert_to_messages(messages)]


def _to_item(given: BaseMessage) -> Item:
    """Pairs a LangChain message with its chat form, if it has one."""
    try:
        native = given.model_dump(mode="json")
    except ValueError as error:
        raise InvalidInput(f"This {type(given).__name__} has a part that cannot be written as JSON: {error}") from None
    try:
        [message] = convert_to_openai_messages([given])
    except (ValueError, KeyError, TypeError):
        # It may have a role of the user's own, a part with no type, or several results in one message.
        return Item(None, native)
    is_shared = message["role"] in _ROLES
    if is_shared and isinstance(native["content"], str) and message.get("content") == native["content"]:
        # Content that the chat message holds is not stored twice.
        del native["content"]
    return Item(message, native)


def _to_langchain(item: Item) -> BaseMessage:
    message = item.message or {}
    if item.native is None or "type" not in item.native:
        return _chat_to_langchain(message)
    fields = {"content": message.get("content"), **item.native}
    [restored] = messages_from_dict([{"type": item.native["type"], "data": fields}])
    return restored


def _chat_to_langchain(message: dict[str, Any]) -> BaseMessage:
    """Converts a chat message that another service wrote."""
    message["content"] = message.get("content") or ""
    calls = message.pop("tool_calls", None)
    if calls:
        # LangChain's own conversion fails on arguments that are not JSON, as those of a stream that broke off.
        return AIMessage(message["content"], additional_kwargs={"tool_calls": calls})
    try:
        return convert_to_messages([message])[0]
    except (ValueError, TypeError):
        # Another service's own field, such as a status, may mean something else here.
        plain = {name: value for name, value in message.items() if name in ("role", "content", "tool_call_id")}
        if message["role"] == "function":
            plain["name"] = ""
        return convert_to_messages([plain])[0]
