"""Rebuilds a conversation from a line of an export. The line is checked whole before anything is written."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ctxwire.conversation.catalog.export_format import (
    ExportedEntity,
    ExportedEntry,
    ExportedSummary,
    ExportedWrite,
    Line,
    parse_line,
)
from ctxwire.conversation.log import fields
from ctxwire.conversation.log.entries import Author, Change
from ctxwire.conversation.log.lifecycle import to_days
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.prompts import entities_and_marks
from ctxwire.conversation.runtime.threads import is_large, run
from ctxwire.conversation.tenants import Tenants
from ctxwire.conversation.tools import result_parts
from ctxwire.errors import CtxwireError, InvalidInput, StoreUnavailable, VersionConflict
from ctxwire.formats.answers.objects import dump
from ctxwire.formats.reader import check_shape
from ctxwire.model import limits
from ctxwire.model.entities import Entity
from ctxwire.model.fields import DOCUMENT, ENTITY, LABELS, SETTINGS, STOPPED, TITLE
from ctxwire.model.header import Document, Settings
from ctxwire.model.identity import Address, checked_address
from ctxwire.model.limits import WRITE_ID_LENGTH
from ctxwire.model.values import check_count, to_json
from ctxwire.storage.backend import Read, Write
from ctxwire.storage.records import Tip, tip_of

_FIELD_NAME = re.compile(
    "settings|profile|kept_out|title|labels|stopped"
    "|(?:state|preference|document|entity|mark|label):[^\ud800-\udfff]{1,256}"
)


async def import_all(tenants: Tenants, lines: Iterable[str | bytes]) -> int:
    """Imports each line that is not blank, and returns how many conversations gained something."""
    imported = 0
    for number, text in enumerate(lines, 1):
        if not text.strip():
            continue
        try:
            line = parse_line(text)
            address = checked_address(**line.model_dump(include=set(Address._fields)))
            log = Log(tenants.named(address.tenant_id).logs, address, True, Author)
            imported += await _import_line(log, line)
        except CtxwireError as error:
            done = " The lines before it are imported." if number > 1 else ""
            raise type(error)(f"Line {number}: {error}{done}") from error
    return imported


async def _import_line(log: Log, line: Line) -> bool:
    """Writes what the store lacks of it, so that an import can be run again. Returns False if it lacked nothing."""
    writes: list[Write] = []
    tips = [Tip(0, "")]
    for given in line.writes:
        writes.append(await _rebuild(log, given, tips[-1].version))
        tips.append(Tip(tips[-1].version + len(given.entries), given.entries[-1].id))
    size = sum(write.effects["size"] for write in writes)
    limits.check_limit("The conversation", tips[-1].version, "entries", limits.CONVERSATION_ENTRIES)
    limits.check_limit("The conversation", size, "bytes", limits.CONVERSATION_BYTES)
    keys = [write.effects.get("key", write.id) for write in writes]
    if len(set(keys)) < len(keys):
        raise InvalidInput("Two of the conversation's writes have the same id or key.")

    page = await log.read(Read(renew=False, known=tips[-1]))
    if page:
        if not await log.wait_until_durable(page):
            raise StoreUnavailable("Redis has just lost some writes. Import the file again.")
        if page.holds_known:
            return False
        if tip_of(page.head) not in tips:
            raise VersionConflict(f"The store has another conversation {line.conversation_id} of this user.")
        del writes[: tips.index(tip_of(page.head))]
    for write in writes:
        await log.write(write)
    return True


async def _rebuild(log: Log, given: ExportedWrite, version: int) -> Write:
    change = Change(Author())
    write_id = given.entries[0].id[:WRITE_ID_LENGTH]
    for index, entry in enumerate(given.entries):
        if entry.id != f"{write_id}{index}":
            raise InvalidInput(f"The entry {entry.id} is out of place: its write has lost or gained an entry.")
        try:
            await _add(log, change, entry, version)
        except (KeyError, TypeError, ValidationError) as error:
            raise InvalidInput(f"The {entry.kind} entry {entry.id} has a missing or wrong part: {error}.") from None
    if given.key and given.digest:
        change.effects["key"] = given.key
        # The digest of what was redacted would refuse a retry, and would let the original be guessed.
        change.effects["digest"] = change.digest() if log.scrubber.redacts else given.digest
    return log.prepare(change, write_id, version, max(round(given.stored_at.timestamp() * 1000), 1))


async def _add(log: Log, change: Change, entry: ExportedEntry, version: int) -> None:
    scrubber = log.scrubber
    rest = entry.model_extra or {}
    details: dict[str, Any] = {"actor": entry.actor, "service": entry.service, "request": entry.request}
    match entry.kind:
        case "message":
            message = dump("A message", rest["message"])
            # Only its shape, since an earlier release took parts that `append` now refuses.
            check_shape(message)
            [message] = await scrubber.messages([message])
            details |= {"at": entry.at and entry.at.isoformat(), "metadata": await scrubber.value(entry.metadata)}
            details |= {"call": entry.call, "duration": entry.duration, "content_type": entry.content_type}
            details |= {"status": entry.status, "transient": entry.transient, "begins_answer": entry.begins_answer}
            details["draft"] = entry.draft
            details["prompt"] = entry.prompt and entry.prompt.model_dump(exclude_none=True)
            if entry.binary:
                message["content"] = result_parts.add_binary(change, entry.binary.base64, details, scrubber)
            await run(partial(change.add_message, message, entry.format, **details), in_thread=is_large(message))
        case "field":
            await _add_field(log, change, entry.id, rest, details)
        case "rewind":
            check_count("A rewind's version", rest["to"])
            if rest["to"] > version or change:
                raise InvalidInput(f"The rewind {entry.id} must begin its write, and point at an earlier version.")
            change.add_rewind(rest["to"], **details)
        case "summary":
            summary = ExportedSummary.model_validate(rest).model_dump(exclude_unset=True)
            covers = {name: summary.pop(name) for name in ("first", "last", "last_id")}
            change.add("summary", {**details, **covers, **await scrubber.value(summary)})
        case "item":
            originals = entry.metadata or {}
            items = await scrubber.messages([dump("An item", item) for item in originals.values()])
            change.add("item", {**details, "metadata": dict(zip(originals, items, strict=True))})
        case "close":
            change.close(**details)
        case "retention":
            change.set_retention(to_days(rest["days"]), **details)
        case _:
            raise InvalidInput(f"This ctxwire knows no entry of the kind {entry.kind!r:.40}. Upgrade ctxwire.")


async def _add_field(log: Log, change: Change, entry_id: str, given: dict[str, Any], details: dict[str, Any]) -> None:
    name = given["name"]
    value = given.get("value")
    if not isinstance(name, str) or not _FIELD_NAME.fullmatch(name):
        raise InvalidInput(f"The field {entry_id} has the unknown name {name!r:.80}.")
    if name == SETTINGS:
        # Only to check them.
        Settings(**given["value"])
    if name in (TITLE, LABELS) and value is not None:
        TypeAdapter(str if name == TITLE else list[str]).validate_python(value, strict=True)
    if name == STOPPED:
        check_count("A stopped question's version", value)
    if name.startswith(ENTITY) and value is not None:
        exported = ExportedEntity.model_validate(value)
        entity = Entity(exported.type, exported.value, expires_at=exported.expires_at)
        name, value = await entities_and_marks.as_field(log, entity)
    else:
        value = await fields.scrubbed(log, name, value)
    if name.startswith(DOCUMENT) and value is not None:
        document = Document(name.removeprefix(DOCUMENT), **value)
        artifact = change.add_artifact("A document", to_json(document.text))
        value = {"artifact": artifact, **fields.described(document, document.metadata)}
    change.set_field(name, value, short_lived=given.get("short_lived") is True, **details)
