"""Finds the conversations that a request or a trace touched. No index has these ids, so the search is bounded."""

import asyncio
from typing import NamedTuple

from ctxwire.assembly.prompt import Snapshot
from ctxwire.conversation.prompts import prompt_records, snapshots
from ctxwire.conversation.store import Store
from ctxwire.errors import CtxwireError
from ctxwire.inspector import lookup
from ctxwire.model.header import Overview
from ctxwire.model.identity import Address
from ctxwire.storage.backend import Read
from ctxwire.storage.codec import unpack

CONVERSATIONS_SEARCHED = 200
ENTRIES_SEARCHED = 500
# Enough to hide the round trips, and few enough to leave the store's connections to others.
_AT_ONCE = 8


class Sighting(NamedTuple):
    """What one conversation has of the id: these calls, and so many entries."""

    address: Address
    calls: list[Snapshot]
    entries: int


class IdSearch(NamedTuple):
    sightings: list[Sighting]
    searched: int
    # Those whose earlier entries were not searched, and those that could not be read.
    longer: list[Address]
    unread: list[tuple[Address, str]]
    # Where the conversations that were not searched begin.
    cursor: str | None


async def search_ids(store: Store, scope: lookup.Filter, wanted: str, cursor: str | None) -> IdSearch:
    listing = await lookup.newest(store, scope, CONVERSATIONS_SEARCHED, cursor)
    unread: list[tuple[Address, str]] = []
    at_once = asyncio.Semaphore(_AT_ONCE)

    async def look(overview: Overview) -> Sighting | None:
        try:
            async with at_once:
                return await _look_in(store, overview, wanted)
        except CtxwireError as error:
            # One damaged conversation must not hide what the others have.
            unread.append((lookup.address_of(overview), str(error)))
            return None

    sightings = await asyncio.gather(*map(look, listing.items))
    longer = [lookup.address_of(one) for one in listing.items if one.version > ENTRIES_SEARCHED]
    return IdSearch(list(filter(None, sightings)), len(listing.items), longer, unread, listing.cursor)


async def _look_in(store: Store, overview: Overview, wanted: str) -> Sighting | None:
    log = lookup.log_of(store, lookup.address_of(overview))
    page = await log.read(Read(max(overview.version - ENTRIES_SEARCHED, 0), limit=ENTRIES_SEARCHED, renew=False))
    if page is None:
        return None
    records = await snapshots.records(log)
    calls = [prompt_records.snapshot_in(record) for record in records if prompt_records.is_known_as(record, wanted)]
    requests = {wanted, *(call.request_id for call in calls)} - {None}
    entries = sum(unpack(record.body).get("request") in requests for record in page.entries)
    return Sighting(log.address, calls, entries) if calls or entries else None
