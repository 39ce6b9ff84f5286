"""Keeps a framework's own items whole, beside the chat messages that other services see of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ctxwire.conversation.history import load_entries, of_one_history, open_view
from ctxwire.conversation.log import ENTRIES_PER_READ, Log
from ctxwire.conversation.offloading import is_large, run
from ctxwire.conversation.rewinds import hidden_edges, is_hidden
from ctxwire.model.messages import ChatMessage, check_message
from ctxwire.model.values import copy_json, from_json, to_json

Item = dict[str, Any]


class Pair(NamedTuple):
    """An item with no chat form has no `message`. A message that someone else wrote has no `item`."""

    message: ChatMessage | None
    item: Item | None


class Found(NamedTuple):
    version: int
    pair: Pair


async def write(
    log: Log, framework: str, pairs: Sequence[Pair], *, rewind_to: int | None = None, expect_version: int | None = None
) -> None:
    """All or none."""
    change, scrub = log.change(), log.site.scrubber.messages
    if rewind_to is not None:
        change.add_rewind(rewind_to)
    messages = iter(await scrub([check_message(pair.message) for pair in pairs if pair.message]))
    # As messages, which keeps their ids and encrypted parts intact.
    items = iter(await scrub([from_json(to_json(pair.item)) for pair in pairs if pair.item is not None]))

    def add_all() -> None:
        for message, item in pairs:
            metadata = None if item is None else {framework: next(items)}
            if message:
                change.add_message(next(messages), metadata=metadata)
            else:
                change.add("item", {"metadata": metadata}, "An item")

    await run(add_all, in_thread=is_large(list(pairs)))
    if change:
        await log.commit(change, expect_version=expect_version)


@of_one_history
async def read(log: Log, framework: str, last: int | None) -> tuple[int, list[Found]]:
    """The conversation's version, and what is visible of it, oldest first."""
    step = ENTRIES_PER_READ if last is None else min(last + 8, ENTRIES_PER_READ)
    if (opened := await open_view(log, limit=step, newest=True)) is None:
        return 0, []
    page, view = opened
    latest, hidden, found = page.head["version"], hidden_edges(page.head["rewinds"]), list[Found]()
    for version in range(latest, 0, -1):
        if len(found) == last:
            break
        if is_hidden(version, hidden):
            continue
        if version not in view.entries:
            await load_entries(log, page, view, range(max(version - step, 0) + 1, version + 1))
        seen = view.entries[version]
        if seen.message:
            # Another writer may have a note of its own under this name.
            item = seen.message.metadata.get(framework)
            found.append(Found(version, Pair(seen.message.to_openai(), item if isinstance(item, dict) else None)))
        elif seen.entry and seen.entry["kind"] == "item" and framework in seen.entry["metadata"]:
            found.append(Found(version, Pair(None, copy_json(seen.entry["metadata"][framework]))))
    return latest, found[::-1]


async def clear(log: Log) -> None:
    """A rewind, so that past prompts can still be rebuilt. A conversation that was never written stays so."""
    if await log.head():
        await write(log, "", (), rewind_to=0)
