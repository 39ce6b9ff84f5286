"""The header's fields: state, preferences, documents, settings and profile. Each changes by itself."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ctxwire.conversation.log.entries import Change, Entry
from ctxwire.conversation.log.lifecycle import status_of
from ctxwire.conversation.log.log import Log
from ctxwire.errors import VersionConflict
from ctxwire.model.fields import DOCUMENT, KEPT_OUT, LABEL, LABELS, SETTINGS, TITLE
from ctxwire.model.header import Document
from ctxwire.model.limits import MOST_LABELS, check_limit
from ctxwire.model.values import artifact_id_of, check_name, from_json, to_json
from ctxwire.storage.backend import FieldChanged, Page
from ctxwire.storage.backoff import pauses
from ctxwire.storage.codec import unpack

# Seconds. Each round has a winner, so only a field with hundreds of writers takes this long.
_RETRY_FOR = 30.0
# A closed or full conversation can still be given these.
_ALWAYS_TAKEN = frozenset([KEPT_OUT, TITLE, LABELS])


def field_name(section: str, name: str) -> str:
    check_name("A name", name)
    return section + name


async def set_field(log: Log, name: str, value: object, *, short_lived: bool = False) -> None:
    change = log.change()
    change.set_field(name, await scrubbed(log, name, value), short_lived=short_lived)
    await log.commit(change)


async def update_field(log: Log, name: str, update: Callable[[Any], Any], *, since: Page | None = None) -> Any:
    """Sets a field to `update(old value)`, and returns that. The conversation of `since` must not have ended."""

    async def new_value(_name: str, old: object, change: Change) -> object:
        if since:
            change.expect_incarnation = since.head["incarnation"]
        return await scrubbed(log, name, update(old))

    values, _ = await _update_fields(log, [name], new_value)
    return values[name]


async def scrubbed(log: Log, name: str, value: object) -> Any:
    """Returns a field's value as the redactor leaves it."""
    # A pattern of the user's could take a model's name or a label for personal data.
    if name in (SETTINGS, LABELS) or value is None:
        return value
    # Under its name, which can be what marks a number as a phone's or an order's.
    [redacted] = (await log.scrubber.value({name.rpartition(":")[2]: value})).values()
    return redacted


async def set_documents(log: Log, documents: Mapping[str, Document | None]) -> list[str]:
    """Loads documents, or unloads those that are None. Returns the ids that have changed."""

    async def describe(name: str, old: Any, change: Change) -> object:
        document = documents[name.removeprefix(DOCUMENT)]
        if document is None:
            return None
        text, metadata = await log.scrubber.value([document.text, document.metadata])
        encoded = to_json(text)
        about = described(document, metadata)
        if old and old["artifact"] == artifact_id_of(encoded):
            return {"artifact": old["artifact"], **about}
        return {"artifact": change.add_artifact("A document", encoded), **about}

    _, changed = await _update_fields(log, [field_name(DOCUMENT, name) for name in documents], describe)
    return [name.removeprefix(DOCUMENT) for name in changed]


def described(document: Document, metadata: object) -> dict[str, object]:
    """Returns what a document's field holds beside its text."""
    return {"metadata": metadata} | ({} if document.kind == "knowledge" else {"kind": document.kind})


async def change_labels(log: Log, labels: Sequence[str], *, remove: bool) -> None:
    names = [LABELS, *(field_name(LABEL, label) for label in labels)]

    async def new_value(name: str, old: Any, _change: Change) -> object:
        if name != LABELS:
            return None if remove else True
        changed = set(old or ()).difference(labels) if remove else set(old or ()).union(labels)
        check_limit("With these, the conversation", len(changed), "labels", MOST_LABELS)
        return sorted(changed) or None

    await _update_fields(log, list(dict.fromkeys(names)), new_value)


async def read_documents(log: Log, page: Page | None) -> list[Document]:
    loaded = section(page, DOCUMENT)
    texts = await log.artifacts(page, (about["artifact"] for about in loaded.values())) if page else {}
    return [
        Document(name, texts[about["artifact"]], about["metadata"], kind=about.get("kind", "knowledge"))
        for name, about in loaded.items()
    ]


def section(page: Page | None, prefix: str) -> dict[str, Any]:
    """Returns the fields whose names begin with `prefix`, by the rest of their names."""
    if not (page and page.fields):
        return {}
    names = sorted(name for name in page.fields if name.startswith(prefix))
    values = {name.removeprefix(prefix): value_of(page, name) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def value_of(page: Page | None, name: str) -> Any:
    """Returns a field's value. It is None if the field is not set, or if a suspension has ended its short life."""
    if page is None or name not in page.fields:
        return None
    record = page.fields[name]
    entry: Entry = unpack(record.body)
    was_suspended = record.stored_at < page.head["resumed_at"] or status_of(page.head, page.now) != "active"
    return None if was_suspended and entry.get("short_lived") else entry.get("value")


async def _update_fields(
    log: Log, names: Sequence[str], update: Callable[[str, Any, Change], Awaitable[Any]]
) -> tuple[dict[str, Any], list[str]]:
    """Reads the fields and writes those that `update` changes, again if another writer came between."""
    deadline = time.monotonic() + _RETRY_FOR
    for pause in pauses(first=0.002):
        page = await log.head(fields=names)
        change = log.change()
        values = {}
        # What was computed from an erased conversation must not begin a new one.
        change.expect_incarnation = page.head["incarnation"] if page else None
        if not _ALWAYS_TAKEN.isdisjoint(names):
            change.effects["always"] = True
        for name in names:
            values[name] = from_json(to_json(await update(name, value_of(page, name), change)))
            # As JSON, because 1 == True. And against a fresh copy, because `update` may alter its argument.
            if to_json(values[name], sort_keys=True) != to_json(value_of(page, name), sort_keys=True):
                setter = page.fields.get(name) if page else None
                was_short_lived = bool(setter and unpack(setter.body).get("short_lived"))
                change.set_field(name, values[name], short_lived=was_short_lived)
                change.expect_fields[name] = setter.id if setter else ""
        with suppress(FieldChanged):
            if change:
                await log.commit(change)
            if change or await log.wait_until_durable(page):
                return values, list(change.expect_fields)
        if time.monotonic() > deadline:
            break
        await asyncio.sleep(pause)
    raise VersionConflict(f"Other writers kept changing {', '.join(names)} for {_RETRY_FOR:g} seconds.")
