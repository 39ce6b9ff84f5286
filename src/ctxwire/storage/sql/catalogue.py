"""What the embedded store and the archive do alike: run transactions, and list conversations."""

from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Select, exists, tuple_

from ctxwire.storage.backend import Found, Glance, Scope, Timing
from ctxwire.storage.sql.database import Database
from ctxwire.storage.sql.rows import Rows
from ctxwire.storage.sql.schema import conversations, fields

T = TypeVar("T")

# A scan takes many short transactions, so that writes can come between them.
_HEADS_PER_QUERY = 500


class Catalogue:
    def __init__(self, database: Database, timing: Timing) -> None:
        self.database = database
        self._timing = timing

    async def scan(self, scope: Scope) -> AsyncIterator[Found]:
        last = ""
        while True:
            page = await self.transact(partial(_after_name, scope=scope, name=last))
            if not page:
                return
            for found in page:
                yield found
            last = page[-1].name

    async def newest(
        self, scope: Scope, since: int, before: tuple[int, str] | None, limit: int, field: str | None = None
    ) -> list[Found]:
        def work(rows: Rows) -> list[Found]:
            column = conversations.c
            query = rows.select_in(scope).where(column.updated_at >= since)
            if field:
                query = query.where(
                    exists().where(fields.c.conversation == column.name, fields.c.name == field.encode())
                )
            query = query.order_by(column.updated_at.desc(), column.name.desc())
            listed: list[Found] = []
            place = before
            size = limit
            # Only its address tells a child, so the search goes on, in longer steps, until there are enough others.
            while len(listed) < limit:
                rest = query.where(tuple_(column.updated_at, column.name) < place) if place else query
                found = _find(rows, rest.limit(size))
                listed += [each for each in found if not each.is_child]
                if len(found) < size:
                    break
                place = found[-1].place
                size *= 2
            return listed[:limit]

        return await self.transact(work)

    async def glances(self, found: Sequence[Found], fields: Sequence[str], entries: int) -> list[Glance]:
        return await self.transact(lambda rows: rows.glances(found, fields, entries))

    async def changed_since(self, scope: Scope, since: int) -> list[Found]:
        is_changed = conversations.c.updated_at >= since
        return await self.transact(lambda rows: _find(rows, rows.select_in(scope).where(is_changed)))

    async def erased_at(self, name: str) -> int:
        return await self.transact(lambda rows: rows.erased_at(name))

    async def close(self) -> None:
        await self.database.close()

    async def transact(self, work: Callable[[Rows], T], timeout: float | None = None) -> T:
        """Runs `work` in one transaction, in a thread. It must be safe to repeat."""
        return await self.database.transact(
            lambda connection: work(Rows(self.database, connection, self._timing)), timeout=timeout
        )


def _after_name(rows: Rows, scope: Scope, name: str) -> list[Found]:
    query = rows.select_in(scope).where(conversations.c.name > name)
    return _find(rows, query.order_by(conversations.c.name).limit(_HEADS_PER_QUERY))


def _find(rows: Rows, query: Select[Any]) -> list[Found]:
    return [Found(head["name"], head["address"], head) for head in rows.heads(query)]
