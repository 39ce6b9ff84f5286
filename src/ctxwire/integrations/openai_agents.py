"""A session for the OpenAI Agents SDK."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

from ctxwire.conversation.blocking import unwrapped
from ctxwire.conversation.conversation import Conversation
from ctxwire.conversation.messages.items import Item
from ctxwire.errors import VersionConflict
from ctxwire.model.messages import ChatMessage, as_dict, text_of
from ctxwire.model.tools import calls_in

if TYPE_CHECKING:
    from agents import SessionSettings, TResponseInputItem

__all__ = ["AgentsSession"]

_FRAMEWORK = "openai_agents"
Native = dict[str, Any]

_SPEAKERS = ("user", "assistant", "system", "developer")


class AgentsSession:
    """Every item comes back as it was given. Other services see its messages and function calls as chat messages."""

    def __init__(self, conversation: Conversation, *, session_settings: "SessionSettings | None" = None) -> None:
        self.session_id = conversation.id
        self.session_settings = session_settings
        self._items = unwrapped(conversation).items(_FRAMEWORK)

    async def get_items(self, limit: int | None = None) -> "list[TResponseInputItem]":
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        if limit is not None and limit <= 0:
            return []
        _, found = await self._items.read(last=limit)
        items = [item for pair in found for item in _to_items(pair)]
        return cast("list[TResponseInputItem]", items[-(limit or 0) :])

    async def add_items(self, items: "list[TResponseInputItem]") -> None:
        await self._items.append(*[_to_pair(as_dict("An item", item)) for item in items])

    async def pop_item(self) -> "TResponseInputItem | None":
        """Hides the newest item with a rewind."""
        while True:
            latest, found = await self._items.read(last=1)
            if not found:
                return None
            [pair] = found
            # Another service's message may be several items.
            *kept, popped = _to_items(pair)
            with suppress(VersionConflict):
                pairs = list(map(_to_pair, kept))
                await self._items.append(*pairs, rewind_to=pair.version - 1, expect_version=latest)
                return cast("TResponseInputItem", popped)

    async def clear_session(self) -> None:
        """Hides everything with a rewind. `Conversation.erase()` is what deletes."""
        await self._items.clear()


def _to_pair(item: Native) -> Item:
    kind, call_id = item.get("type", "message"), item.get("call_id")
    if kind == "message" and item.get("role") in _SPEAKERS:
        message, field = {"role": item["role"], "content": _text(item.get("content"))}, "content"
    elif kind == "function_call_output" and isinstance(call_id, str):
        message, field = {"role": "tool", "tool_call_id": call_id, "content": _text(item.get("output"))}, "output"
    elif kind == "function_call" and isinstance(call_id, str):
        function = {name: item.get(name) for name in ("name", "arguments")}
        call = {"id": call_id, "type": "function", "function": function}
        return Item({"role": "assistant", "content": None, "tool_calls": [call]}, item)
    else:
        return Item(None, item)
    # A text that the message holds is not stored again.
    return Item(message, item | {field: True} if item.get(field) == message["content"] else item)


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    parts = (part for part in content if isinstance(part, dict))
    return "\n".join(str(part.get("text", part.get("refusal", f"[{part.get('type')}]"))) for part in parts)


def _to_items(pair: Item) -> list[Native]:
    message, item, _ = pair
    if message is None or item is None:
        return [item or {}] if message is None else _of_chat(message)
    field = "output" if message["role"] == "tool" else "content"
    return [item | {field: message["content"]} if item.get(field) is True else item]


def _of_chat(message: ChatMessage) -> list[Native]:
    role, content = message["role"], message.get("content")
    if role == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": text_of(message)}]
    calls = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        for call in calls_in(message, 0, "")
    ]
    parts = list(map(_of_part, content)) if role == "user" and isinstance(content, list) else text_of(message)
    said = {"role": role if role in _SPEAKERS else "user", "content": parts}
    return [said, *calls] if parts or not calls else list(calls)


def _of_part(part: Native) -> Native:
    if part["type"] == "image_url" and isinstance(image := part.get("image_url"), dict):
        return {"type": "input_image", "image_url": image.get("url"), "detail": image.get("detail", "auto")}
    if part["type"] == "file" and isinstance(part.get("file"), dict):
        return {"type": "input_file", **part["file"]}
    return {"type": "input_text", "text": part.get("text", f"[{part['type']}]")}
