"""The header's fields: state, preferences, documents, settings and profile. Each changes by itself."""

import asyncio
import itertools
import random
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ctxwire.conversation.entries import Change, encode, to_datetime
from ctxwire.conversation.log import Log
from ctxwire.errors import VersionConflict
from ctxwire.model.header import Document, Header, Settings
from ctxwire.model.identity import Identity
from ctxwire.model.values import check_name, from_json, to_json
from ctxwire.storage.backend import FieldChanged, Page
from ctxwire.storage.codec import unpack

STATE, PREFERENCE, DOCUMENT = "state:", "preference:", "document:"
SETTINGS, PROFILE = "settings", "profile"

_RETRY_FOR = 30.0


def field_name(section: str, name: str) -> str:
    check_name("A name", name)
    return section + name


async def set_field(log: Log, name: str, value: object) -> None:
    change = Change()
    change.set_field(name, value)
    await log.commit(change)


async def update_field(log: Log, name: str, update: Callable[[Any], Any]) -> Any:
    values, _ = await _update_fields(log, [name], lambda _name, old, _change: update(old))
    return values[name]


async def set_documents(log: Log, documents: Mapping[str, Document | None]) -> list[str]:
    """Returns the ids whose document is now another than it was."""

    def describe(name: str, _old: object, change: Change) -> object:
        document = documents[name.removeprefix(DOCUMENT)]
        return document and {"artifact": change.add_artifact(encode(document.text)), "metadata": document.metadata}

    _, changed = await _update_fields(log, [field_name(DOCUMENT, name) for name in documents], describe)
    return [name.removeprefix(DOCUMENT) for name in changed]


async def read_documents(log: Log, head: Page | None) -> list[Document]:
    described = section(head, DOCUMENT)
    texts = head and await log.artifacts(head, (about["artifact"] for about in described.values()))
    if not texts:
        return []
    return [Document(name, texts[about["artifact"]], about["metadata"]) for name, about in described.items()]


def section(head: Page | None, prefix: str) -> dict[str, Any]:
    stored = sorted(head.fields.items()) if head else []
    return {name.removeprefix(prefix): unpack(value) for name, value in stored if name.startswith(prefix)}


def value_of(head: Page | None, name: str) -> Any:
    return unpack(head.fields[name]) if head and name in head.fields else None


def to_header(log: Log, head: Page) -> Header:
    tenant_id, user_id, app_id, scenario_id, conversation_id = log.address
    settings = value_of(head, SETTINGS)
    return Header(
        conversation_id=conversation_id,
        owner=Identity(user_id, tenant_id, app_id, scenario_id),
        version=head.version,
        created_at=to_datetime(head.created_at),
        updated_at=to_datetime(head.updated_at),
        expires_at=to_datetime(head.expires_at),
        turn_count=head.turns,
        tokens_used=head.tokens,
        settings=settings and Settings(**settings),
        state=section(head, STATE),
        preferences=section(head, PREFERENCE),
        profile=value_of(head, PROFILE),
        document_ids=list(section(head, DOCUMENT)),
    )


async def _update_fields(
    log: Log, names: Sequence[str], update: Callable[[str, Any, Change], Any]
) -> tuple[dict[str, Any], list[str]]:
    """Reads the fields and writes those that `update` changes, again if another writer came between."""
    deadline = time.monotonic() + _RETRY_FOR
    for attempt in itertools.count():
        head = await log.head(fields=names)
        change, values = Change(), {}
        for name in names:
            values[name] = from_json(encode(update(name, value_of(head, name), change)))
            # As JSON, because 1 == True. And against a fresh copy, because `update` may alter its argument.
            if to_json(values[name], sort_keys=True) != to_json(value_of(head, name), sort_keys=True):
                change.set_field(name, values[name])
                change.expect_fields[name] = head.fields.get(name) if head else None
        try:
            if change.entries:
                await log.commit(change)
            return values, list(change.fields)
        except FieldChanged:
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(random.uniform(0, 0.004 * 2 ** min(attempt, 7)))
    raise VersionConflict(f"Other writers kept changing {', '.join(names)} for {_RETRY_FOR:g} seconds.")
