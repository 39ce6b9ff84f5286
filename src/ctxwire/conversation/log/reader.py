"""Reads a conversation's messages, from the cache as far as the store vouches for it."""

import functools
import itertools
import sys
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from ctxwire.conversation.log.cache import CachedEntry, View, lineage_of
from ctxwire.conversation.log.entries import Entry, to_message
from ctxwire.conversation.log.log import ENTRIES_PER_READ, HistoryChanged, Log
from ctxwire.conversation.log.rewinds import hidden_edges, is_hidden, rewinds_until
from ctxwire.conversation.runtime.back_to_back import BackToBack
from ctxwire.conversation.runtime.threads import run
from ctxwire.errors import StoreUnavailable
from ctxwire.formats.stored import Message
from ctxwire.storage.backend import Page, Read
from ctxwire.storage.codec import unpack
from ctxwire.storage.names import fingerprint
from ctxwire.storage.records import START, StoredEntry
from ctxwire.telemetry import metrics

P = ParamSpec("P")
T = TypeVar("T")

# Only erasures and rollbacks change a history, so more attempts would not help.
_ATTEMPTS = 5
# The bytes that a cached entry takes beside its JSON.
_OVERHEAD = 700
# Reading over a gap this wide costs less than another round trip.
_GAP = 40
# Most turns are shorter than this.
_FIRST_TAIL = 32
_GROWTH = 4
# Decoding more would hold up the event loop.
_MANY_RECORDS = 500


def retry_if_history_changed(read: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
    """Makes a function that reads more than once begin again if the history changed under it."""

    @functools.wraps(read)
    async def again_if_changed(*args: P.args, **kwargs: P.kwargs) -> T:
        for _ in range(_ATTEMPTS):
            try:
                return await read(*args, **kwargs)
            except HistoryChanged:
                if block := BackToBack.current():
                    block.forget()
        raise StoreUnavailable("The conversation was erased or rolled back again and again while it was being read.")

    return again_if_changed


@retry_if_history_changed
async def read_messages(
    log: Log,
    *,
    after: int = 0,
    before: int | None = None,
    count: int | None = None,
    newest: bool = False,
    fields: Sequence[str] | None = (),
    rewinds_up_to: int | None = None,
) -> tuple[Page | None, list[Message]]:
    """Returns the head, and the visible messages in a range as of the same version, oldest first.

    The data of their attachments may be `unread`. A rewind after the version `rewinds_up_to` hides nothing.
    """
    limit = ENTRIES_PER_READ if count is None else min(count, ENTRIES_PER_READ)
    opened = await open_view(log, after=after, before=before, limit=limit, newest=newest, fields=fields)
    if opened is None:
        return None, []
    page, view = opened
    if count == 0:
        return page, []
    rewinds = page.head["rewinds"]
    hidden = hidden_edges(rewinds if rewinds_up_to is None else rewinds_until(rewinds, rewinds_up_to))
    end = page.head["version"] + 1
    if before is not None:
        end = min(end, before)
    versions = range(end - 1, after, -1) if newest else range(after + 1, end)

    found: list[Message] = []
    cached = view.entries
    for version in versions:
        if hidden and is_hidden(version, hidden):
            continue
        seen = cached.get(version)
        if seen is None:
            # Each further read is longer, since other kinds of entry lie between the messages.
            limit = min(limit * _GROWTH, ENTRIES_PER_READ)
            ahead = versions[versions.index(version) :][:limit]
            gap = list(itertools.takewhile(lambda later: later not in cached, ahead))
            more = await log.read_more(page, Read(min(gap) - 1, max(gap) + 1, len(gap)))
            await _decode(log, page, view, more.entries, hidden)
            seen = cached[version]
        if seen.message is not None:
            found.append(seen.message)
            if len(found) == count:
                break
    return page, found[::-1] if newest else found


async def read_tail(log: Log, stops: Callable[[Message], bool], *, before: int | None = None) -> list[Message]:
    """Returns the messages after the last one that `stops`, oldest first, at a cost that follows their number."""
    count = _FIRST_TAIL
    while True:
        _, messages = await read_messages(log, before=before, count=count, newest=True)
        tail = list(itertools.takewhile(lambda message: not stops(message), reversed(messages)))
        if len(tail) < count:
            return tail[::-1]
        count *= _GROWTH


@retry_if_history_changed
async def message_with_key(log: Log, key: str) -> Message | None:
    """Returns the last entry of the write that has this idempotency key, if that is a message."""
    # It is mostly the last entry, which then takes no second call.
    read = log.news() if BackToBack.current() else Read(limit=1, newest=True, renew=log.renew)
    page = await log.read(read._replace(key=fingerprint(key.encode())))
    if page is None or not page.keyed_version:
        return None
    version = page.keyed_version
    opened = await open_view(log) if log.just_seen() else None
    seen = opened and opened[1].entries.get(version)
    if seen is None:
        at_hand = [record for record in page.entries if record.version == version]
        [record] = at_hand or (await log.read_more(page, Read(after=version - 1, limit=1))).entries
        entry = unpack(record.body)
        seen = _seen(record, entry, await log.artifacts(page, [entry["artifact"]] if "artifact" in entry else []))
    return seen.message and (await with_attachments(log, page, [seen.message]))[0]


async def with_attachments(log: Log, page: Page | None, messages: list[Message]) -> list[Message]:
    """Returns the messages whole, which were read with `page`. Raises HistoryChanged if that is gone."""
    artifact_ids = [apart.artifact_id for message in messages for apart in message.unread]
    if page is None or not artifact_ids:
        return messages
    data = await log.artifacts(page, artifact_ids)
    return [message.with_data(data) if message.unread else message for message in messages]


@retry_if_history_changed
async def read_whole_messages(log: Log, *, attachments: bool = True, **which: Any) -> tuple[Page | None, list[Message]]:
    """Does what `read_messages` does, and with `attachments` also reads the data of those."""
    page, messages = await read_messages(log, **which)
    if attachments and any(message.unread for message in messages):
        return page, await with_attachments(log, page, messages)
    return page, messages


async def open_view(
    log: Log,
    *,
    after: int = 0,
    before: int | None = None,
    limit: int = ENTRIES_PER_READ,
    newest: bool = False,
    fields: Sequence[str] | None = (),
) -> tuple[Page, View] | None:
    """Reads the head, and the entries in a range that are newer than the cache."""
    seen = log.just_seen()
    if seen:
        page, known = seen
    else:
        known = log.cache.tip(log.name)
        after = max(after, known.version) if known else after
        page = await log.read(Read(after, before, limit, newest, fields, (), log.renew, known))
    if page is None:
        log.cache.drop(log.name)
        return None
    view = log.cache.view(log.name, known, page)
    if log.renew:
        metrics.CACHE_LOOKUPS.count("history", "hit" if view.entries else "miss")
    if page.entries:
        await _decode(log, page, view, page.entries, hidden_edges(page.head["rewinds"]))
    return page, view


async def load_entries(log: Log, page: Page, view: View, versions: range) -> None:
    """Puts all of these in the view, also those that a rewind hides."""
    for version in versions:
        if version not in view.entries:
            ahead = range(version, min(version + ENTRIES_PER_READ, versions.stop))
            count = sum(1 for _ in itertools.takewhile(lambda later: later not in view.entries, ahead))
            more = await log.read_more(page, Read(version - 1, version + count, count))
            await _decode(log, page, view, more.entries, [])


async def pick_messages(log: Log, page: Page, view: View, versions: Collection[int]) -> dict[int, Message]:
    """Returns these messages of the history that `page` is of. What it has to read does not stay in the view."""
    cached = {version: view.entries.get(version) for version in versions}
    messages = {version: seen.message for version, seen in cached.items() if seen and seen.message}
    missing = sorted(version for version in cached.keys() - messages.keys() if version <= page.head["version"])
    for start in range(0, len(missing), ENTRIES_PER_READ):
        more = await log.read_more(page, Read(picks=missing[start : start + ENTRIES_PER_READ]))
        messages |= await decode_picked(log, page, more.picked)
    return messages


async def decode_picked(log: Log, page: Page, records: Sequence[StoredEntry]) -> dict[int, Message]:
    view = View(lineage_of(page), START)
    await _decode(log, page, view, records, [])
    return {version: seen.message for version, seen in view.entries.items() if seen.message}


def spans_over(versions: Iterable[int]) -> list[range]:
    """Returns the ranges to read for these versions, oldest first."""
    spans: list[range] = []
    for version in sorted(versions):
        if spans and version - spans[-1][-1] <= _GAP:
            spans[-1] = range(spans[-1].start, version + 1)
        else:
            spans.append(range(version, version + 1))
    return spans


async def _decode(log: Log, page: Page, view: View, records: Sequence[StoredEntry], hidden: list[int]) -> None:
    """Puts records in the view, with the tool results that are stored apart from them."""
    decoded: dict[int, CachedEntry] = {}
    with_artifacts: list[tuple[StoredEntry, Entry]] = []

    def decode_all() -> None:
        for record in records:
            if record.version in view.entries or (hidden and is_hidden(record.version, hidden)):
                continue
            entry = unpack(record.body)
            if "artifact" in entry:
                with_artifacts.append((record, entry))
            else:
                decoded[record.version] = _seen(record, entry, {})

    await run(decode_all, in_thread=len(records) > _MANY_RECORDS)
    if with_artifacts:
        artifacts = await log.artifacts(page, (entry["artifact"] for _, entry in with_artifacts))
        decoded |= {record.version: _seen(record, entry, artifacts) for record, entry in with_artifacts}
    log.cache.fill(log.name, view, decoded)


def _seen(record: StoredEntry, entry: Entry, artifacts: Mapping[str, Any]) -> CachedEntry:
    if entry["kind"] != "message":
        return CachedEntry(record.id, None, _OVERHEAD + _memory_of(entry), entry, record.stored_at)
    message = to_message(record, entry, artifacts)
    size = _OVERHEAD + _memory_of(entry["message"])
    if "metadata" in entry:
        size += _memory_of(entry["metadata"])
    return CachedEntry(record.id, message, size)


def _memory_of(value: Any) -> int:
    if type(value) not in (dict, list):
        return sys.getsizeof(value)
    parts = value.values() if type(value) is dict else value
    # Most parts are text, for which a call of this function would cost more than the rest.
    return sys.getsizeof(value) + sum([part.__sizeof__() if type(part) is str else _memory_of(part) for part in parts])
