"""Describes conversations: one in full, or many in brief."""

import re
from datetime import datetime
from typing import Any

from ctxwire.conversation.log import fields
from ctxwire.conversation.log.entries import check_datetime, to_datetime
from ctxwire.conversation.log.lifecycle import status_of, to_retention
from ctxwire.errors import InvalidInput
from ctxwire.model.fields import DOCUMENT, PREFERENCE, PROFILE, SETTINGS, STATE
from ctxwire.model.header import Header, Listing, Overview, to_settings
from ctxwire.model.identity import Address
from ctxwire.model.limits import check_limit
from ctxwire.model.values import check_count
from ctxwire.storage.backend import Backend, Found, Page, Scope
from ctxwire.storage.naming import parse_address
from ctxwire.storage.records import Head

_LONGEST_PAGE = 1000
_CURSOR = re.compile(r"([0-9]{1,15})\.([\w:-]{45})", re.ASCII)


def to_header(address: Address, page: Page) -> Header:
    settings = fields.value_of(page, SETTINGS)
    return Header(
        **_overview(address, page.head, page.now),
        expires_at=to_datetime(page.head["expires_at"]),
        settings=settings and to_settings(settings),
        state=fields.section(page, STATE),
        preferences=fields.section(page, PREFERENCE),
        profile=fields.value_of(page, PROFILE),
        document_ids=list(fields.section(page, DOCUMENT)),
    )


async def list_conversations(
    backend: Backend, scope: Scope, changed_since: datetime | None, limit: int, cursor: str | None, now: int
) -> Listing:
    check_count("limit", limit)
    if not limit:
        raise InvalidInput("limit must be 1 or more.")
    check_limit("The page", limit, "conversations", _LONGEST_PAGE)
    since = 0 if changed_since is None else int(check_datetime("changed_since", changed_since).timestamp() * 1000)
    found = await backend.newest(scope, since, check_cursor(cursor), limit + 1)
    return Listing([to_overview(each, now) for each in found[:limit]], cursor_after(found, limit))


def check_cursor(cursor: str | None) -> tuple[int, str] | None:
    """The place that the page begins below."""
    if cursor is None:
        return None
    if not isinstance(cursor, str) or not (parts := _CURSOR.fullmatch(cursor)):
        raise InvalidInput("cursor must be the .cursor of the page before.")
    return int(parts[1]), parts[2]


def cursor_after(found: list[Found], limit: int) -> str | None:
    return "{}.{}".format(*found[limit - 1].place) if len(found) > limit else None


def to_overview(found: Found, now: int) -> Overview:
    return Overview(**_overview(parse_address(found.address), found.head, now))


def _overview(address: Address, head: Head, now: int) -> dict[str, Any]:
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
