"""Recorded prompts in SQL. A value has the place of the last prompt that named it, so one cut-off evicts them all."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Table, bindparam, case, func, select

from ctxwire.storage.prompts import PromptValue, RecordedPrompt
from ctxwire.storage.sql.rows import Rows
from ctxwire.storage.sql.schema import prompts

_OWN = prompts.c.conversation == bindparam("owner")
# A record's id starts with "p", and a text's with "t".
_IS_RECORD = prompts.c.id < b"q"
_VALUES = select(prompts.c.id, prompts.c.place, prompts.c.value).where(_OWN)
_RECORDS = _VALUES.where(_IS_RECORD).order_by(prompts.c.place)
_NAMED = _VALUES.where(prompts.c.id.in_(bindparam("ids", expanding=True)))
_HELD = select(prompts.c.conversation, prompts.c.id).where(
    prompts.c.conversation.in_(bindparam("owners", expanding=True)), prompts.c.id.in_(bindparam("ids", expanding=True))
)
_LAST_PLACE = select(func.max(prompts.c.place)).where(_OWN)
_NEWEST_FIRST = select(prompts.c.place).where(_OWN, _IS_RECORD).order_by(prompts.c.place.desc())
_EVICT = prompts.delete().where(
    _OWN, prompts.c.place < _NEWEST_FIRST.limit(1).offset(bindparam("newer")).correlate(None).scalar_subquery()
)


class NewPrompts(NamedTuple):
    """Prompts of one conversation, oldest first, and how many of its last prompts are to stay."""

    prompts: Sequence[RecordedPrompt]
    most: int


def prompts_lock(name: str) -> str:
    """Names the lock on a conversation's prompts. It is not the lock on its log, so that writes go on meanwhile."""
    return f"{name}:prompts"


def next_place(rows: Rows, name: str) -> int:
    return (rows.execute(_LAST_PLACE, {"owner": name}).scalar() or 0) + 1


def add_prompts(rows: Rows, new: Mapping[str, NewPrompts]) -> None:
    """Stores prompts by their conversation's name. The caller has seen those conversations, and holds the locks."""
    if not new:
        return
    record_ids = [prompt.id.encode() for each in new.values() for prompt in each.prompts]
    found = rows.execute(_HELD, {"owners": list(new), "ids": record_ids})
    held = {(name, record_id.decode()) for name, record_id in found}

    # One row for a text that several prompts name, with the place of the last.
    values: dict[tuple[str, str], dict[str, object]] = {}
    limits: dict[str, int] = {}
    for name, each in new.items():
        for prompt in each.prompts:
            if (name, prompt.id) in held:
                continue
            limits[name] = each.most
            for value_id, value in prompt.values.items():
                row = {"conversation": name, "id": value_id.encode(), "place": prompt.place, "value": value}
                values[name, value_id] = row
    if values:
        rows.execute(_upsert(rows.database.insert), list(values.values()))
        rows.execute(_EVICT, [{"owner": name, "newer": most - 1} for name, most in limits.items()])


def find_prompts(rows: Rows, name: str, ids: Sequence[str] | None) -> list[PromptValue]:
    """Returns the values with `ids`, or with None all records, oldest first."""
    if ids is None:
        found = rows.execute(_RECORDS, {"owner": name})
    else:
        found = rows.execute(_NAMED, {"owner": name, "ids": [each.encode() for each in ids]})
    return [PromptValue(row.id.decode(), row.place, row.value) for row in found]


@cache
def _upsert(insert_into: Callable[[Table], Any]) -> Any:
    insert = insert_into(prompts)
    # Prompts from several processes reach an archive out of order.
    later = case((insert.excluded.place > prompts.c.place, insert.excluded.place), else_=prompts.c.place)
    return insert.on_conflict_do_update(index_elements=["conversation", "id"], set_={"place": later})
