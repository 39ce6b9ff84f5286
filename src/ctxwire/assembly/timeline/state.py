"""What a prompt says of the shared state, and which entities it offers."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain, islice
from typing import NamedTuple

from ctxwire.assembly.timeline.history import History
from ctxwire.assembly.timeline.notes import MOST_MENTIONS, Field, Mention
from ctxwire.counting import as_text
from ctxwire.model.entities import Entity
from ctxwire.model.fields import ENTITY, SHOWN_STATE, STATE
from ctxwire.words import terms

# Only the latest entities and the end of a query are looked at, which bounds the work.
_QUERY_CHARACTERS = 2000
# Each entity costs a line, so a prompt offers only a few of the type that the query names, and a few others.
_MOST_NAMED = 5
_MOST_REMINDERS = 4
# These say nothing of what they are for.
_NO_REMINDERS = ("id", "url")


class Moment(NamedTuple):
    """The time of a prompt, which decides what has ended."""

    now: datetime
    # Short-lived fields that were stored before this time, in milliseconds, have lapsed.
    lapsed_before: float

    def has_ended(self, field: Field) -> bool:
        if field.short_lived and field.stored_at < self.lapsed_before:
            return True
        expires_at = _entity_in(field).expires_at if field.name.startswith(ENTITY) else None
        return expires_at is not None and expires_at <= self.now


def supplied_entities(history: History, moment: Moment) -> tuple[list[Entity], list[Entity]]:
    """Returns those that are live, and those that have ended. The latest are last."""
    fields = [field for name, field in history.notes.fields.items() if name.startswith(ENTITY)]
    live = [_entity_in(field) for field in fields if not moment.has_ended(field)]
    return live, [_entity_in(field) for field in fields if moment.has_ended(field)]


def extracted_entities(history: History, moment: Moment) -> Iterator[tuple[Entity, Mention]]:
    """Yields those that are live, the latest first."""
    # What a caller has said of a value, even that it is over, outranks the extractor's guess.
    ever_supplied = {
        change.value["value"]
        for change in history.notes.shown_changes
        if change.name.startswith(ENTITY) and change.value
    }
    for entity, mention in islice(reversed(history.mentions.items()), MOST_MENTIONS):
        is_live = not entity.expires_at or entity.expires_at > moment.now
        if is_live and entity.value not in ever_supplied:
            yield entity, mention


def entities_named_by(query: str, entities: Iterable[Entity], *, most: int) -> list[Entity]:
    """Returns the first of those whose type the query names, as in "my contract"."""
    # "id" is the type of whatever the extractor could not name, so it tells nothing apart.
    said = set(terms(query[-_QUERY_CHARACTERS:])) - {"id"}
    is_named: dict[str, bool] = {}
    found = []
    for entity in islice(entities, MOST_MENTIONS):
        if entity.type not in is_named:
            is_named[entity.type] = not said.isdisjoint(terms(entity.type))
        if is_named[entity.type]:
            found.append(entity)
            if len(found) == most:
                break
    return found


def state_lines(history: History, query: str, moment: Moment, window_start: int) -> tuple[list[str], list[Entity]]:
    """Returns the lines of a trimmed prompt's state, the most needed first, and the entities that have ended."""
    supplied, ended = supplied_entities(history, moment)
    # A link or an address that only the assistant has named is most often an example.
    stated = (
        entity
        for entity, mention in extracted_entities(history, moment)
        if mention.is_stated or entity.type not in ("url", "email")
    )
    named = entities_named_by(query, chain(reversed(supplied), stated), most=_MOST_NAMED)
    # What the window mentions needs no reminder.
    out_of_sight = (
        entity
        for entity, mention in extracted_entities(history, moment)
        if mention.place < window_start and mention.is_stated and entity.type not in _NO_REMINDERS
    )
    reminders = islice(out_of_sight, _MOST_REMINDERS)
    others = [entity for entity in [*reversed(supplied), *reminders] if entity not in named]

    fields = [history.notes.fields[name] for name in SHOWN_STATE if name in history.notes.fields]
    field_lines = [field_line(field) for field in fields if not moment.has_ended(field)]
    # Only the first field, which is the goal if there is one, matters more than what the query names.
    lines = [*field_lines[:1], *map(_entity_line, named), *field_lines[1:], *map(_entity_line, others)]
    return lines, ended


def field_line(field: Field) -> str:
    if field.name.startswith(ENTITY):
        return _entity_line(_entity_in(field))
    return f"{field.name.removeprefix(STATE)}: {as_text(field.value)}"


def change_line(field: Field, previous: Field | None) -> str | None:
    """Returns the line that tells of a write to a field, or None if the write changed nothing."""
    previous_value = previous.value if previous else None
    if field.value == previous_value:
        return None
    if previous and field.value is None:
        return f"no longer: {field_line(previous)}"
    return field_line(field)


def _entity_in(field: Field) -> Entity:
    expires_at = field.value.get("expires_at")
    return Entity(
        field.value["type"],
        field.value["value"],
        expires_at=expires_at and datetime.fromisoformat(expires_at),
        short_lived=field.short_lived,
    )


def _entity_line(entity: Entity) -> str:
    until = f" (until {entity.expires_at:%Y-%m-%d %H:%M %Z})" if entity.expires_at else ""
    return f"{entity.type}: {entity.value}{until}"
