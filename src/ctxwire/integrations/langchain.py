"""A chat message history for LangChain."""

from collections.abc import Sequence

from ctxwire.conversation.blocking import unwrapped, wait_for
from ctxwire.conversation.conversation import Conversation
from ctxwire.conversation.messages.items import Item
from ctxwire.errors import InvalidConfig, InvalidInput
from ctxwire.model.messages import check_message

try:
    from langchain_core.chat_history import BaseChatMessageHistory
    from langchain_core.messages import (
        AIMessage,
        BaseMessage,
        convert_to_messages,
        convert_to_openai_messages,
        messages_from_dict,
    )
except ImportError as error:
    raise InvalidConfig("This needs langchain-core. Install ctxwire[langchain].") from error

__all__ = ["ChatMessageHistory"]

_FRAMEWORK = "langchain"


class ChatMessageHistory(BaseChatMessageHistory):
    """Messages come back with all their fields. Other services see them in OpenAI's format."""

    def __init__(self, conversation: Conversation) -> None:
        self._items = unwrapped(conversation).items(_FRAMEWORK)

    async def aget_messages(self) -> list[BaseMessage]:
        _, found = await self._items.read()
        return [_to_message(pair) for pair in found]

    async def aadd_messages(self, messages: Sequence[BaseMessage]) -> None:
        await self._items.append(*map(_to_pair, convert_to_messages(messages)))

    async def aclear(self) -> None:
        """Hides everything with a rewind. `Conversation.erase()` is what deletes."""
        await self._items.clear()

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]
        return wait_for(self.aget_messages())

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        wait_for(self.aadd_messages(messages))

    def clear(self) -> None:
        wait_for(self.aclear())


def _to_pair(given: BaseMessage) -> Item:
    try:
        item = given.model_dump(mode="json")
    except ValueError as error:
        raise InvalidInput(f"This {type(given).__name__} has a part that cannot be written as JSON: {error}") from None
    try:
        [converted] = convert_to_openai_messages([given])
        message = check_message(converted)
    except (ValueError, KeyError, TypeError):
        # Such as a role of the user's own, a part with no type, or several results in one message.
        return Item(None, item)
    if message.get("content") == item["content"]:
        del item["content"]
    return Item(message, item)


def _to_message(pair: Item) -> BaseMessage:
    message, item = pair.message or {}, pair.native
    if item is not None and "type" in item:
        return messages_from_dict([{"type": item["type"], "data": {"content": message.get("content"), **item}}])[0]
    # LangChain's own conversion fails on arguments that are not JSON, as those of a stream that broke off.
    if calls := message.pop("tool_calls", None):
        return AIMessage(message.get("content") or "", additional_kwargs={"tool_calls": calls})
    message["content"] = message.get("content") or ""
    try:
        return convert_to_messages([message])[0]
    except (ValueError, TypeError):
        # Another service's own field, such as a status, may mean something else here.
        plain = {name: message[name] for name in ("role", "content", "tool_call_id") if name in message}
        return convert_to_messages([plain | ({"name": ""} if message["role"] == "function" else {})])[0]
