"""The session, which keeps the SDK's items in a conversation."""

from contextvars import ContextVar
from typing import Any, cast

from agents import SessionSettings, TResponseInputItem
from agents.memory.session_settings import coerce_session_settings

from ctxwire import BlockingConversation, Conversation, Item, VersionConflict
from ctxwire.integrations._runs import chosen_or_current

# One of the SDK's own items, in the format of the Responses API.
Native = dict[str, Any]

FRAMEWORK = "openai_agents"
# Format version 1 has this in an item, in place of a text that its chat message holds.
_SAME_AS_MESSAGE = True

# The SDK tells neither a filter nor a tool which session its run has. So a session says so here when a run uses it.
RUNNING = ContextVar["AgentsSession | None"]("ctxwire.agents_session", default=None)


class AgentsSession:
    """Keeps an agent's history in a conversation. Pass it as `session` to `Runner.run`.

    Every item comes back as it was given, and other services read it too.
    The `limit` of `session_settings` is the default of `get_items`.

    Attributes:
        conversation: The one that it was given, or else the current one.
    """

    def __init__(
        self,
        conversation: Conversation | BlockingConversation | None = None,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self.conversation = chosen_or_current(conversation)
        self.session_id = self.conversation.id
        self.session_settings: SessionSettings | None = coerce_session_settings(session_settings or {})
        self._items = self.conversation.items(FRAMEWORK, format="responses")
        self.input = RunInput(self)
        # Whether the last prompt was for an agent that may not see all of the conversation.
        self.withholds = False

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Returns the newest `limit` items, or all of them, oldest first. What other services wrote is among them."""
        RUNNING.set(self)
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        if limit is not None and limit <= 0:
            return []
        _, items = await self._items.read(last=limit)
        # Another service's message may have become several items.
        return cast("list[TResponseInputItem]", list(map(native_of, items[-limit:] if limit else items)))

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Adds the items, all or none. Raises InvalidInput if one has no JSON form."""
        RUNNING.set(self)
        await self._items.append(*(Item(None, cast(Native, item)) for item in self.input.without_stored(items)))

    async def pop_item(self) -> TResponseInputItem | None:
        """Hides the newest item with a rewind, and returns it. Returns None if there is none."""
        while True:
            version, items = await self._items.read(last=1)
            if not items:
                return None
            # Another service's message may be several items. All but the last are written again.
            *kept, popped = map(native_of, items)
            again = [Item(None, native) for native in kept]
            try:
                await self._items.append(*again, rewind_to=items[0].version - 1, expect_version=version)
            except VersionConflict:
                continue
            return cast(TResponseInputItem, popped)

    async def clear_session(self) -> None:
        """Hides everything with a rewind. `Conversation.erase()` is what deletes."""
        await self._items.clear()


class RunInput:
    """A run's new input. A streamed run adds it only after its first prompt is made, which is too late for that."""

    def __init__(self, session: AgentsSession) -> None:
        self._session = session
        self._awaited: list[TResponseInputItem] = []
        self._stored: list[TResponseInputItem] = []

    def announce(self, items: list[TResponseInputItem]) -> None:
        self._awaited = items
        self._stored = []

    async def store(self) -> None:
        """Adds it now, unless the SDK has."""
        items = self._awaited
        if items:
            await self._session.add_items(items)
            self._stored = items

    def without_stored(self, items: list[TResponseInputItem]) -> list[TResponseInputItem]:
        """Returns what is left to add of the SDK's items."""
        stored = list(map(identity_of, self._stored))
        self._awaited = []
        self._stored = []
        return items[len(stored) :] if list(map(identity_of, items[: len(stored)])) == stored else items


def native_of(item: Item) -> Native:
    message = item.message or {}
    if item.native is None:
        return message
    field = "output" if message.get("role") == "tool" else "content"
    if message and item.native.get(field) is _SAME_AS_MESSAGE:
        return item.native | {field: message["content"]}
    return item.native


def identity_of(given: object) -> tuple[object, ...]:
    """Returns what stays the same of an item while the SDK tidies it."""
    item = cast(Native, given)
    if "role" not in item:
        # The SDK may take the id off a reasoning item.
        return item.get("type"), None if item.get("type") == "reasoning" else item.get("call_id") or item.get("id")
    content = item.get("content") or ""
    return item["role"], content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
