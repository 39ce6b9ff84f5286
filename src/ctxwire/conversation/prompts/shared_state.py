"""Entities that callers supply, and their marks on messages."""

from collections.abc import Sequence

from ctxwire.assembly.timeline.state import live_entities
from ctxwire.conversation.log import fields
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.log.reader import of_one_history, read_messages
from ctxwire.conversation.prompts.settings import PromptSettings
from ctxwire.conversation.prompts.timelines import read_present
from ctxwire.errors import InvalidInput
from ctxwire.model.entities import Entity
from ctxwire.model.fields import ENTITY, MARK
from ctxwire.model.messages import Message
from ctxwire.model.values import check_count, check_number, to_json
from ctxwire.storage.naming import fingerprint


async def set_entities(log: Log, entities: Sequence[Entity], *, remove: bool) -> None:
    change = log.change()
    for entity in entities:
        if not isinstance(entity, Entity):
            raise InvalidInput(f"An entity must be an Entity(type, value), not {type(entity).__name__}.")
        name, stored = await as_field(log, entity)
        # Also before a removal, whose entry has no value: that is how the extractor's find is overruled.
        change.set_field(name, stored, short_lived=entity.short_lived and not remove)
        if remove:
            change.set_field(name, None)
    if change:
        await log.commit(change)


async def as_field(log: Log, entity: Entity) -> tuple[str, dict[str, str]]:
    # Named after redaction, since a digest of a phone number is easy to reverse.
    stored = {"type": entity.type, "value": (await fields.scrubbed(log, entity.type, entity.value))[:256]}
    expiry = {"expires_at": entity.expires_at.isoformat()} if entity.expires_at else {}
    return ENTITY + fingerprint(to_json(stored)), stored | expiry


@of_one_history
async def read_entities(log: Log, settings: PromptSettings) -> list[Entity]:
    present = await read_present(log, settings)
    supplied, extracted, _ = live_entities(present.history, present.moment)
    return [*reversed(supplied), *reversed(extracted)]


async def mark(log: Log, message: Message | int, pinned: bool | None, feedback: float | None) -> None:
    if feedback is not None:
        check_number("feedback", feedback, least=-1)
    if pinned is None and feedback is None:
        raise InvalidInput("mark() needs pinned or feedback.")
    version = message.version if isinstance(message, Message) else message
    check_count("A message's version", version)
    _, found = await read_messages(log, after=max(version - 1, 0), before=version + 1, count=1)
    if not found or (isinstance(message, Message) and found[0].id != message.id):
        raise InvalidInput(f"The conversation has no such message at version {version}.")
    given = {"pinned": None if pinned is None else bool(pinned), "feedback": feedback}
    marks = {name: value for name, value in given.items() if value is not None}
    await fields.update_field(log, MARK + found[0].id, lambda old: (old or {}) | marks)
