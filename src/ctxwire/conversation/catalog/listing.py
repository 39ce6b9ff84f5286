"""Describes conversations: one in full, or many in brief."""

import asyncio
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from ctxwire.conversation.catalog.titles import FIRST_ENTRIES, first_words, messages_among
from ctxwire.conversation.log import fields
from ctxwire.conversation.log.entries import Author, check_datetime, to_datetime
from ctxwire.conversation.log.lifecycle import status_of, to_retention
from ctxwire.conversation.log.log import Log, LogStore
from ctxwire.errors import ConversationDamaged, InvalidInput
from ctxwire.formats.stored import Message
from ctxwire.model.fields import DOCUMENT, KEPT_OUT, LABEL, LABELS, PREFERENCE, PROFILE, SETTINGS, STATE, TITLE
from ctxwire.model.header import Header, Listing, Overview, to_settings
from ctxwire.model.identity import Address
from ctxwire.model.limits import check_limit
from ctxwire.model.values import check_count
from ctxwire.storage.backend import Found, Glance, Page, Scope
from ctxwire.storage.names import parse_address
from ctxwire.storage.records import Head

# A page is read and held whole, so its size is bounded.
_LONGEST_PAGE = 1000
# A cursor is the place of a page's last conversation: when it changed, in milliseconds, and its name.
_CURSOR = re.compile(r"([0-9]{1,15})\.([\w:-]{45})", re.ASCII)


async def to_header(log: Log, page: Page, opening: Sequence[Message] = ()) -> Header:
    """Describes a conversation in full, from a page with all of its fields and any of its first messages."""
    settings = fields.value_of(page, SETTINGS)
    return Header(
        **_overview_fields(log.address, page.head, page.now),
        title=fields.value_of(page, TITLE) or await first_words(log, page, opening),
        labels=fields.value_of(page, LABELS) or [],
        expires_at=to_datetime(page.head["expires_at"]),
        settings=to_settings(settings) if settings else None,
        state=fields.section(page, STATE),
        preferences=fields.section(page, PREFERENCE),
        profile=fields.value_of(page, PROFILE),
        document_ids=list(fields.section(page, DOCUMENT)),
        memory=not fields.value_of(page, KEPT_OUT),
    )


async def list_conversations(
    logs: LogStore, scope: Scope, changed_since: datetime | None, label: str | None, limit: int, cursor: str | None
) -> Listing:
    """Returns one page of the conversations in the scope, the last changed first."""
    check_count("limit", limit)
    if not limit:
        raise InvalidInput("limit must be 1 or more.")
    check_limit("The page", limit, "conversations", _LONGEST_PAGE)
    since = 0
    if changed_since is not None:
        since = int(check_datetime("changed_since", changed_since).timestamp() * 1000)
    # One more than the page holds shows whether another page follows.
    field = None if label is None else fields.field_name(LABEL, label)
    found = await logs.backend.newest(scope, since, check_cursor(cursor), limit + 1, field)
    return Listing(await to_overviews(logs, found[:limit]), cursor_after(found, limit))


def check_cursor(cursor: str | None) -> tuple[int, str] | None:
    """Returns the place after which the page begins, or None for the first page."""
    if cursor is None:
        return None
    match = _CURSOR.fullmatch(cursor) if isinstance(cursor, str) else None
    if match is None:
        raise InvalidInput("cursor must be the .cursor of the page before.")
    return int(match[1]), match[2]


def cursor_after(found: list[Found], limit: int) -> str | None:
    """Returns the cursor of the page after the first `limit` conversations, or None if no more were found."""
    if len(found) <= limit:
        return None
    changed_at, name = found[limit - 1].place
    return f"{changed_at}.{name}"


async def to_overviews(logs: LogStore, found: Sequence[Found]) -> list[Overview]:
    async def overview(each: Found, glance: Glance) -> Overview:
        log = Log(logs, parse_address(each.address), False, Author)
        page = Page(each.head | {"rewinds": glance.rewinds}, logs.now(), True, [], glance.fields, {})
        return Overview(
            **_overview_fields(log.address, each.head, page.now),
            title=fields.value_of(page, TITLE) or await _title_if_sound(log, page, glance),
            labels=fields.value_of(page, LABELS) or [],
        )

    glances = await logs.backend.glances(found, [TITLE, LABELS], FIRST_ENTRIES) if found else []
    return await asyncio.gather(*map(overview, found, glances))


def _overview_fields(address: Address, head: Head, now: int) -> dict[str, Any]:
    return {
        "conversation_id": address.conversation_id,
        "owner": address.owner,
        "version": head["version"],
        "status": status_of(head, now),
        "retention": to_retention(head.get("retention")),
        "created_at": to_datetime(head["created_at"]),
        "updated_at": to_datetime(head["updated_at"]),
        "turn_count": head["turns"],
        "tokens_used": head["tokens"],
    }


async def _title_if_sound(log: Log, page: Page, glance: Glance) -> str:
    """One damaged conversation must not fail the whole list."""
    try:
        return await first_words(log, page, messages_among(glance))
    except ConversationDamaged:
        return ""
