"""Finds conversations from as much as is known of them."""

import heapq
from collections.abc import AsyncIterator
from itertools import groupby
from typing import NamedTuple

from ctxwire.conversation.catalog.listing import check_cursor, cursor_after, to_overviews
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.store import Store, tenants_of
from ctxwire.model.header import Listing, Overview
from ctxwire.model.identity import Address, checked_address
from ctxwire.storage.backend import Found, Scope
from ctxwire.storage.names import parse_address


class Filter(NamedTuple):
    """An Address of which any part may be open."""

    tenant_id: str | None = None
    user_id: str | None = None
    app_id: str | None = None
    scenario_id: str | None = None
    conversation_id: str | None = None

    def admits(self, address: Address) -> bool:
        return all(wanted in (None, part) for wanted, part in zip(self, address, strict=True))


def address_of(overview: Overview) -> Address:
    owner = overview.owner
    return Address(owner.tenant_id, owner.user_id, owner.app_id, owner.scenario_id, overview.conversation_id)


def log_of(store: Store, address: Address) -> Log:
    """Returns a log whose reads neither keep the conversation alive nor bring it back into Redis."""
    return tenants_of(store).log_to_look_at(checked_address(*address))


async def newest(store: Store, wanted: Filter, limit: int, cursor: str | None = None) -> Listing:
    """Returns a page of the conversations that match, the last changed first."""
    before = check_cursor(cursor)
    scope = Scope(wanted.tenant_id, wanted.user_id)
    names_only_a_scope = wanted == Filter(*scope)
    is_user_of_any_tenant = scope.user_id and not scope.tenant_id
    found: list[Found] = []
    if names_only_a_scope and not is_user_of_any_tenant:
        for tenant in tenants_of(store).within(scope):
            found += await tenant.logs.backend.newest(scope, 0, before, limit + 1)
    else:
        # No index has these, so all of the scope is read.
        found = [one async for one in matching(store, wanted) if before is None or one.place < before]
    return await _page_of(store, found, limit)


async def matching(store: Store, wanted: Filter) -> AsyncIterator[Found]:
    async for found in tenants_of(store).scan(Scope(wanted.tenant_id, wanted.user_id)):
        if wanted.admits(parse_address(found.address)):
            yield found


async def named(store: Store, scope: Filter, name: str, limit: int, cursor: str | None = None) -> Listing:
    """Returns a page of the conversations that have this id, user or tenant. Spaces around it do not count."""
    before = check_cursor(cursor)
    found = []
    async for one in matching(store, scope):
        address = parse_address(one.address)
        names = (address.conversation_id, address.user_id.strip(), address.tenant_id.strip())
        if name.strip() in names and (before is None or one.place < before):
            found.append(one)
    return await _page_of(store, found, limit)


async def _page_of(store: Store, found: list[Found], limit: int) -> Listing:
    # Routed tenants can share a server, which then answers for each of them.
    distinct = {one.name: one for one in found}
    found = heapq.nlargest(limit + 1, distinct.values(), key=lambda one: one.place)
    tenants = tenants_of(store)
    overviews = []
    for tenant_id, of_tenant in groupby(found[:limit], key=lambda one: parse_address(one.address).tenant_id):
        overviews += await to_overviews(tenants.named(tenant_id).logs, list(of_tenant))
    return Listing(overviews, cursor_after(found, limit))
