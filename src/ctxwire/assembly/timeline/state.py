"""What a prompt says of the shared state, and which entities it offers."""

from collections.abc import Mapping, Reversible
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from ctxwire.assembly.timeline.timeline import Field, History
from ctxwire.counting import as_text
from ctxwire.model.entities import Entity
from ctxwire.model.fields import ENTITY, SHOWN_STATE, STATE
from ctxwire.ranking import terms

_MOST_LOOKED_AT, _MOST_NAMED, _MOST_RECENT = 500, 5, 4


class Moment(NamedTuple):
    now: datetime
    # Short-lived fields that were stored before this time, in milliseconds, have lapsed.
    lapsed_before: float

    def has_ended(self, field: Field) -> bool:
        if field.short_lived and field.stored_at < self.lapsed_before:
            return True
        expires_at = entity_in(field).expires_at if field.name.startswith(ENTITY) else None
        return expires_at is not None and expires_at <= self.now


def entity_in(field: Field) -> Entity:
    expires_at = field.value.get("expires_at")
    return Entity(
        field.value["type"],
        field.value["value"],
        expires_at=expires_at and datetime.fromisoformat(expires_at),
        short_lived=field.short_lived,
    )


def live_entities(history: History, moment: Moment) -> tuple[list[Entity], list[Entity], list[Entity]]:
    """Those that were supplied, those that were extracted, and the supplied ones that have ended. The latest last."""
    fields = [field for name, field in history.fields.items() if name.startswith(ENTITY)]
    live = [entity_in(field) for field in fields if not moment.has_ended(field)]
    ended = [entity_in(field) for field in fields if moment.has_ended(field)]
    # What a caller has said of a value, even that it is over, outranks the extractor's guess.
    known = {
        change.value["value"] for change in history.shown_changes if change.name.startswith(ENTITY) and change.value
    }
    latest = islice(reversed(history.mentions), _MOST_LOOKED_AT)
    extracted = [entity for entity in latest if entity.value not in known][::-1]
    return live, [entity for entity in extracted if not entity.expires_at or entity.expires_at > moment.now], ended


def candidates_for(query: str, entities: Reversible[Entity], *, most: int) -> list[Entity]:
    """Those whose type the query names, as in "my contract". The latest first."""
    said, is_named = set(terms(query[-2000:])) - {"id"}, dict[str, bool]()
    found = []
    for entity in islice(reversed(entities), _MOST_LOOKED_AT):
        if entity.type not in is_named:
            is_named[entity.type] = not said.isdisjoint(terms(entity.type))
        if is_named[entity.type]:
            found.append(entity)
            if len(found) == most:
                break
    return found


def state_lines(history: History, query: str, moment: Moment, window: int) -> tuple[list[str], list[Entity]]:
    """The most needed first, and the entities that have ended. What is named from `window` on needs no reminder."""
    supplied, extracted, ended = live_entities(history, moment)
    fields = [history.fields[name] for name in SHOWN_STATE if name in history.fields]
    named = candidates_for(query, [*extracted, *supplied], most=_MOST_NAMED)
    out_of_sight = [
        entity for entity in reversed(extracted) if history.mentions[entity] < window and entity.type != "id"
    ]
    others = [entity for entity in [*supplied[::-1], *out_of_sight[:_MOST_RECENT]] if entity not in named]
    shown = [line_of(field) for field in fields if not moment.has_ended(field)]
    return [*shown[:1], *map(_entity_line, named), *shown[1:], *map(_entity_line, others)], ended


def line_of(field: Field) -> str:
    if field.name.startswith(ENTITY):
        return _entity_line(entity_in(field))
    return f"{field.name.removeprefix(STATE)}: {as_text(field.value)}"


def change_line(field: Field, earlier: Mapping[str, Field]) -> str | None:
    """None if it removes what was not there."""
    if field.value is not None:
        return line_of(field)
    before = earlier.get(field.name)
    return f"no longer: {line_of(before)}" if before and before.value is not None else None


def _entity_line(entity: Entity) -> str:
    until = f" (until {entity.expires_at:%Y-%m-%d %H:%M %Z})" if entity.expires_at else ""
    return f"{entity.type}: {entity.value}{until}"
