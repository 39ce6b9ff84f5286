"""Searches one conversation for a text, a request id or a trace id."""

from contextlib import aclosing
from typing import NamedTuple

from ctxwire.inspector import excerpts
from ctxwire.inspector.calls import Call
from ctxwire.inspector.rows import Row, Rows
from ctxwire.storage.codec import unpack


class DocumentMatch(NamedTuple):
    """A match in a document that was passed to one call, and so is in no entry."""

    name: str
    excerpt: str


class Matches(NamedTuple):
    rows: list[Row]
    calls: list[Call]
    # By the id of the call's snapshot.
    documents: dict[str, list[DocumentMatch]]
    # The entries before this version were not searched.
    searched_from: int


async def search_conversation(source: Rows, calls: list[Call], search: str, before: int, most: int) -> Matches:
    """Returns the newest `most` entries before a version that match, and the matching calls among them."""
    requests = {search, *(call.snapshot.request_id for call in calls if call.is_known_as(search))} - {None}
    pattern = excerpts.pattern_for(search)
    rows: list[Row] = []
    searched_from = 1
    async with aclosing(source.preceding(before, whole=True)) as preceding:
        async for row in preceding:
            if row.entry.get("request") in requests or pattern.search(row.text):
                rows.append(row)
            if len(rows) == most:
                searched_from = row.version
                break

    within = [call for call in calls if searched_from <= call.snapshot.version < before]
    documents = await _search_documents(source, within, search)
    matching = [call for call in within if call.is_known_as(search) or documents[call.snapshot.id]]
    return Matches(rows[::-1], matching, documents, searched_from)


async def _search_documents(source: Rows, calls: list[Call], search: str) -> dict[str, list[DocumentMatch]]:
    log = source.log
    # Calls share their long texts, so each is read and searched once.
    apart: dict[str, str | None] = {}
    found: dict[str, list[DocumentMatch]] = {}
    for call in calls:
        documents = call.record["request"]["documents"]
        unread = sorted({text[0] for _, text, _ in documents if isinstance(text, list)}.difference(apart))
        if unread:
            for reference, value in (await log.backend.find_prompts(log.name, unread)).items():
                apart[reference] = excerpts.around(unpack(value), search)
        found[call.snapshot.id] = []
        for name, text, _ in documents:
            excerpt = apart.get(text[0]) if isinstance(text, list) else excerpts.around(text, search)
            if excerpt:
                found[call.snapshot.id].append(DocumentMatch(name, excerpt))
    return found
