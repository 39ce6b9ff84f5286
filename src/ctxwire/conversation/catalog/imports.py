"""Rebuilds a conversation from a line of an export. The line is checked whole before anything is written."""

import json
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Base64Bytes, BaseModel, ConfigDict, Field, ValidationError

from ctxwire.conversation.log import fields
from ctxwire.conversation.log.entries import Author, Change
from ctxwire.conversation.log.lifecycle import to_days
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.prompts import shared_state
from ctxwire.conversation.tools import result_parts
from ctxwire.errors import InvalidInput, StoreUnavailable, VersionConflict
from ctxwire.model import limits
from ctxwire.model.entities import Entity
from ctxwire.model.fields import DOCUMENT, ENTITY, SETTINGS
from ctxwire.model.header import Document, Settings
from ctxwire.model.messages import as_dict, check_message
from ctxwire.model.values import check_count, to_json
from ctxwire.storage.backend import Read, Write
from ctxwire.storage.records import WRITE_ID_LENGTH, Tip, tip_of

_Fingerprint = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{22}$")]
# Within what every reader can turn back into a date, in any time zone.
_Time = Annotated[AwareDatetime, Field(gt=datetime(2, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC))]
_FIELD_NAME = re.compile("settings|profile|(?:state|preference|document|entity|mark):[^\ud800-\udfff]{1,256}")


class _Binary(BaseModel):
    base64: Base64Bytes


class _Entry(BaseModel):
    """The parts that readers rely on. Which others it needs depends on its kind."""

    model_config = ConfigDict(extra="allow")

    id: Annotated[str, Field(pattern=rf"^[A-Za-z0-9_-]{{{WRITE_ID_LENGTH}}}[0-9]+$")]
    kind: str
    actor: str | None = None
    service: str | None = None
    request: str | None = None
    at: AwareDatetime | None = None
    metadata: dict[str, Any] | None = None
    call: str | None = None
    duration: float | None = None
    content_type: str | None = None
    status: Literal["error"] | None = None
    transient: Literal[True] | None = None
    binary: _Binary | None = None


class _Entity(BaseModel):
    type: str
    value: str
    expires_at: _Time | None = None


class _Summary(BaseModel):
    first: int
    last: int
    last_id: str
    text: str
    goal: str = ""
    confirmed: list[str] = []
    open: list[str] = []
    objects: list[str] = []


class _Write(BaseModel):
    stored_at: _Time
    key: _Fingerprint | None = None
    digest: _Fingerprint | None = None
    entries: Annotated[list[_Entry], Field(min_length=1)]


class Line(BaseModel):
    format: Literal[1]
    tenant_id: str
    user_id: str
    app_id: str | None = None
    scenario_id: str | None = None
    conversation_id: str
    writes: Annotated[list[_Write], Field(min_length=1)]


def parse_line(text: str | bytes) -> Line:
    try:
        return Line.model_validate(json.loads(text))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the line"
        raise InvalidInput(f"This is not a conversation of a ctxwire export. At {place}: {problem['msg']}.") from None
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        raise InvalidInput(f"An export has one whole JSON object on each line, and this is not one: {cause}.") from None


async def import_line(log: Log, line: Line) -> bool:
    """Writes what the store lacks of it, so an import that broke off can be run again. False if it lacked nothing."""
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

    if page := await log.read(Read(renew=False, known=tips[-1])):
        if not await log.secure(page):
            raise StoreUnavailable("Redis has just lost some writes. Import the file again.")
        if page.holds_known:
            return False
        if tip_of(page.head) not in tips:
            raise VersionConflict(f"The store has another conversation {line.conversation_id} of this user.")
        del writes[: tips.index(tip_of(page.head))]
    for write in writes:
        await log.write(write)
    return True


async def _rebuild(log: Log, given: _Write, version: int) -> Write:
    change, write_id = Change(Author()), given.entries[0].id[:WRITE_ID_LENGTH]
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


async def _add(log: Log, change: Change, entry: _Entry, version: int) -> None:
    scrubber, rest = log.scrubber, entry.model_extra or {}
    details: dict[str, Any] = {"actor": entry.actor, "service": entry.service, "request": entry.request}
    match entry.kind:
        case "message":
            [message] = await scrubber.messages([check_message(rest["message"])])
            details |= {"at": entry.at and entry.at.isoformat(), "metadata": await scrubber.value(entry.metadata)}
            details |= {"call": entry.call, "duration": entry.duration, "content_type": entry.content_type}
            details |= {"status": entry.status, "transient": entry.transient}
            if entry.binary:
                message["content"] = result_parts.add_binary(change, entry.binary.base64, details, scrubber)
            change.add_message(message, **details)
        case "field":
            name, value = rest["name"], rest.get("value")
            if not isinstance(name, str) or not _FIELD_NAME.fullmatch(name):
                raise InvalidInput(f"The field {entry.id} has the unknown name {name!r:.80}.")
            if name == SETTINGS:
                Settings(**rest["value"])
            if name.startswith(ENTITY) and value is not None:
                entity = _Entity.model_validate(value)
                name, value = await shared_state.as_field(
                    log, Entity(entity.type, entity.value, expires_at=entity.expires_at)
                )
            else:
                value = await fields.scrubbed(log, name, value)
            if name.startswith(DOCUMENT) and value is not None:
                document = Document(name.removeprefix(DOCUMENT), **value)
                artifact = change.add_artifact("A document", to_json(document.text))
                value = {"artifact": artifact, **fields.described(document, document.metadata)}
            change.set_field(name, value, short_lived=rest.get("short_lived") is True, **details)
        case "rewind":
            check_count("A rewind's version", rest["to"])
            if rest["to"] > version or change:
                raise InvalidInput(f"The rewind {entry.id} must begin its write, and point at an earlier version.")
            change.add_rewind(rest["to"], **details)
        case "summary":
            summary = _Summary.model_validate(rest).model_dump(exclude_unset=True)
            covers = {name: summary.pop(name) for name in ("first", "last", "last_id")}
            change.add("summary", {**details, **covers, **await scrubber.value(summary)})
        case "item":
            originals = entry.metadata or {}
            items = await scrubber.messages([as_dict("An item", item) for item in originals.values()])
            change.add("item", {**details, "metadata": dict(zip(originals, items, strict=True))})
        case "close":
            change.close(**details)
        case "retention":
            change.set_retention(to_days(rest["days"]), **details)
        case _:
            raise InvalidInput(f"This ctxwire knows no entry of the kind {entry.kind!r:.40}. Upgrade ctxwire.")
