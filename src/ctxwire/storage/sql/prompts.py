"""Recorded prompts in SQL. A value has the place of the last prompt that named it, so one cut-off evicts them all."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Table, bindparam, case, func, select

from ctxwire.storage.prompts import Kept, Placed
from ctxwire.storage.sql.rows import Rows
from ctxwire.storage.sql.schema import prompts

_OWN = prompts.c.conversation == bindparam("owner")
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


def next_place(rows: Rows, name: str) -> int:
    return (rows.execute(_LAST_PLACE, {"owner": name}).scalar() or 0) + 1


def add_prompts(rows: Rows, placed: Sequence[Placed]) -> None:
    """The caller has seen their conversations, under their locks."""
    owners, ids = [recording.name for recording, _ in placed], [recording.id.encode() for recording, _ in placed]
    held = {(name, each.decode()) for name, each in rows.execute(_HELD, {"owners": owners, "ids": ids})}
    values, most = [], {}
    for recording, place in placed:
        if (recording.name, recording.id) not in held:
            most[name := recording.name] = recording.most
            values += [
                {"conversation": name, "id": each.encode(), "place": place, "value": value}
                for each, value in recording.values.items()
            ]
    if values:
        rows.execute(_upsert(rows.database.insert), values)
        rows.execute(_EVICT, [{"owner": name, "newer": count - 1} for name, count in most.items()])


def find_prompts(rows: Rows, name: str, ids: Sequence[str] | None) -> list[Kept]:
    if ids is None:
        found = rows.execute(_RECORDS, {"owner": name})
    else:
        found = rows.execute(_NAMED, {"owner": name, "ids": [each.encode() for each in ids]})
    return [Kept(row.id.decode(), row.place, row.value) for row in found]


@cache
def _upsert(insert_into: Callable[[Table], Any]) -> Any:
    insert = insert_into(prompts)
    # Prompts from several processes reach an archive out of order.
    later = case((insert.excluded.place > prompts.c.place, insert.excluded.place), else_=prompts.c.place)
    return insert.on_conflict_do_update(index_elements=["conversation", "id"], set_={"place": later})
