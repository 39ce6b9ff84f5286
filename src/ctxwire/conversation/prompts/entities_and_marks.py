"""Entities that callers supply, and their marks on messages."""

from collections.abc import Sequence

from ctxwire.assembly.timeline.state import extracted_entities, supplied_entities
from ctxwire.conversation.log import fields
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.log.reader import read_messages, retry_if_history_changed
from ctxwire.conversation.prompts.settings import PromptSettings
from ctxwire.conversation.prompts.timelines.loading import load_conversation
from ctxwire.errors import InvalidInput
from ctxwire.formats.stored import Message
from ctxwire.model.entities import Entity
from ctxwire.model.fields import ENTITY, MARK
from ctxwire.model.values import check_count, check_number, to_json
from ctxwire.storage.names import fingerprint

# Redaction can make a value longer than an Entity may be.
_VALUE_CHARACTERS = 256


async def set_entities(log: Log, entities: Sequence[Entity], *, remove: bool) -> None:
    """Adds the entities, or removes them, in one write. Raises InvalidInput if one is not an Entity."""
    change = log.change()
    for entity in entities:
        if not isinstance(entity, Entity):
            raise InvalidInput(f"An entity must be an Entity(type, value), not {type(entity).__name__}.")
        name, value = await as_field(log, entity)
        if remove:
            # A removal's entry has no value, so the entity is set first. That says which find of the extractor's ends.
            change.set_field(name, value)
            change.set_field(name, None)
        else:
            change.set_field(name, value, short_lived=entity.short_lived)
    if change:
        await log.commit(change)


async def as_field(log: Log, entity: Entity) -> tuple[str, dict[str, str]]:
    """Returns the name and the redacted value of the field that holds an entity."""
    redacted = await fields.scrubbed(log, entity.type, entity.value)
    value = {"type": entity.type, "value": redacted[:_VALUE_CHARACTERS]}
    # The name is made after redaction, since a digest of a phone number is easy to reverse.
    name = ENTITY + fingerprint(to_json(value))
    if entity.expires_at:
        value["expires_at"] = entity.expires_at.isoformat()
    return name, value


@retry_if_history_changed
async def read_entities(log: Log, settings: PromptSettings) -> list[Entity]:
    """Returns the entities that were added and have not ended, then those that were extracted. The latest is first."""
    conversation = await load_conversation(log, settings.extractor)
    supplied, _ = supplied_entities(conversation.history, conversation.moment)
    extracted = [entity for entity, _ in extracted_entities(conversation.history, conversation.moment)]
    return [*reversed(supplied), *extracted]


async def mark(log: Log, message: Message | int, pinned: bool | None, feedback: float | None) -> None:
    """Sets the given marks on a message or a version, and leaves its other mark as it is.

    Raises InvalidInput if neither mark is given, or if the conversation has no such message.
    """
    marks: dict[str, float] = {}
    if pinned is not None:
        marks["pinned"] = bool(pinned)
    if feedback is not None:
        check_number("feedback", feedback, least=-1)
        marks["feedback"] = feedback
    if not marks:
        raise InvalidInput("mark() needs pinned or feedback.")

    version = message.version if isinstance(message, Message) else message
    check_count("A message's version", version)
    _, found = await read_messages(log, after=max(version - 1, 0), before=version + 1, count=1)
    if not found or (isinstance(message, Message) and found[0].id != message.id):
        raise InvalidInput(f"The conversation has no such message at version {version}.")
    await fields.update_field(log, MARK + found[0].id, lambda old: (old or {}) | marks)
