"""Keeps an agent framework's own items whole, beside the chat messages that other services see of them."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from ctxwire.conversation.log.log import ENTRIES_PER_READ, Log
from ctxwire.conversation.log.reader import load_entries, open_view, retry_if_history_changed, with_attachments
from ctxwire.conversation.log.rewinds import hidden_edges, is_hidden
from ctxwire.conversation.messages import writer
from ctxwire.conversation.runtime.threads import is_large, run
from ctxwire.errors import InvalidInput
from ctxwire.formats.answers.objects import dump
from ctxwire.formats.chat.renderer import render_alone
from ctxwire.formats.given import Given, as_far_as_understood
from ctxwire.formats.repairs import sendable
from ctxwire.formats.responses.renderer import items_alone
from ctxwire.formats.stored import Message
from ctxwire.model.messages import ChatMessage
from ctxwire.model.values import check_count, copy_json, from_json, to_json

# Fields and summaries lie between the items, so a read asks for so many more entries than it needs items.
_SPARE_ENTRIES = 8
# The metadata has this for an item that is its own message.
_IS_THE_MESSAGE = True

ItemFormat = Literal["chat", "responses"]


class Item(NamedTuple):
    """One step of a conversation, in the form that other services see and in the framework's own.

    Make one as `Item(message, native)`.

    Attributes:
        message: What other services see. It is None if the step has no chat form.
        native: The framework's own item. It is None if someone else wrote the step.
        version: It is set on what was read.
    """

    message: ChatMessage | None
    native: dict[str, Any] | None
    version: int = 0


class Items:
    """A conversation as an agent framework's adapter reads and writes it. `Conversation.items()` makes one."""

    def __init__(self, log: Log, framework: str, format: ItemFormat) -> None:
        self._log = log
        self._format = format
        self._framework = framework

    async def append(self, *items: Item, rewind_to: int | None = None, expect_version: int | None = None) -> None:
        """Adds the items, all or none. Both of an item's forms are redacted.

        `rewind_to`, `expect_version` and the errors are those of `Conversation.append`.
        """
        for item in items:
            _check_item(item)
        if expect_version is not None:
            check_count("expect_version", expect_version)
        change = self._log.change()
        if rewind_to is not None:
            check_count("rewind_to", rewind_to)
            change.add_rewind(rewind_to)
        is_slow = is_large(items)
        pairs = await run(lambda: list(map(self._forms_of, items)), in_thread=is_slow)
        shared = [given for given, _ in pairs if given]
        prompt = await writer.prompt_answered_by(self._log, shared) if rewind_to is None else None
        redact = self._log.scrubber.messages
        bodies = iter(await redact([given.body for given in shared]))
        # As messages, which keeps their ids and encrypted parts intact.
        natives = iter(await redact([native for _, native in pairs if isinstance(native, dict)]))

        def add_all() -> None:
            for given, native in pairs:
                own = next(natives) if isinstance(native, dict) else native
                metadata = None if own is None else {self._framework: own}
                if given:
                    answered = prompt if given is shared[0] else None
                    change.add_message(next(bodies), given.format, metadata=metadata, prompt=answered)
                else:
                    change.add("item", {"metadata": metadata}, "An item")

        await run(add_all, in_thread=is_slow)
        if change:
            await self._log.commit(change, expect_version=expect_version)

    @retry_if_history_changed
    async def read(self, *, last: int | None = None) -> tuple[int, list[Item]]:
        """Returns the conversation's version, and its visible items, oldest first: all, or the `last` few.

        One of Anthropic's messages may be several items of one version. Those come together, also beyond `last`.
        """
        if last is not None:
            check_count("last", last)
        step = ENTRIES_PER_READ if last is None else min(last + _SPARE_ENTRIES, ENTRIES_PER_READ)
        opened = await open_view(self._log, limit=step, newest=True)
        if opened is None:
            return 0, []
        page, view = opened
        latest = page.head["version"]
        hidden = hidden_edges(page.head["rewinds"])
        found: list[Item] = []
        for version in range(latest, 0, -1):
            if last is not None and len(found) >= last:
                break
            if is_hidden(version, hidden):
                continue
            if version not in view.entries:
                await load_entries(self._log, page, view, range(max(version - step, 0) + 1, version + 1))
            seen = view.entries[version]
            if seen.message:
                [message] = await with_attachments(self._log, page, [seen.message])
                found += reversed(self._items_of(message))
            elif seen.entry and seen.entry["kind"] == "item" and self._framework in seen.entry["metadata"]:
                found.append(Item(None, copy_json(seen.entry["metadata"][self._framework]), version))
        return latest, found[::-1]

    async def clear(self) -> None:
        """Hides everything with a rewind, so that past prompts can still be rebuilt. It begins no conversation."""
        if await self._log.head():
            await self.append(rewind_to=0)

    def _forms_of(self, item: Item) -> tuple[Given | None, dict[str, Any] | bool | None]:
        """Returns what other services see of an item, and what its metadata holds."""
        native = None if item.native is None else from_json(to_json(dump("An item", item.native)))
        if not item.message and self._format == "chat":
            return None, native
        try:
            given = as_far_as_understood(dump("A message", item.message) if item.message else native or {})
        except InvalidInput:
            if native is None:
                raise
            return None, native
        return given, _IS_THE_MESSAGE if given.body is native else native

    def _items_of(self, message: Message) -> list[Item]:
        native = message.metadata.get(self._framework)
        if native is _IS_THE_MESSAGE and self._format == "responses":
            return [Item(None, message.body, message.version)]
        # Another writer may have a note of its own under this name.
        if isinstance(native, dict):
            return [Item(message.to_openai(), native, message.version)]
        if message.format == self._format == "chat":
            return [Item(message.body, None, message.version)]
        # Another API's message may be several of this one's, or none.
        pieces = [sendable(piece.without_sealed()) for piece in message.pieces]
        spoken = [piece for piece in pieces if not piece.is_empty]
        bodies = items_alone(spoken) if self._format == "responses" else map(render_alone, spoken)
        return [Item(body, None, message.version) for body in bodies]


def _check_item(item: object) -> None:
    if not isinstance(item, Item) or not isinstance(item.native, dict | BaseModel | None):
        raise InvalidInput("An item must be an Item(message, native), whose native form is a dict or None.")
    if not item.message and item.native is None:
        raise InvalidInput("An item needs a message, a native form, or both.")
