"""What the embedded store and the archive do alike: run transactions, and list conversations."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TypeVar

from ctxwire.storage.backend import Found, Scope, Timing
from ctxwire.storage.sql.database import Database
from ctxwire.storage.sql.rows import Rows

T = TypeVar("T")

_HEADS_PER_QUERY = 500


class Catalogue:
    def __init__(self, database: Database, timing: Timing) -> None:
        self.database = database
        self._timing = timing

    async def scan(self, scope: Scope) -> AsyncIterator[Found]:
        last = ""
        while page := await self.transact(partial(Rows.after_name, scope=scope, name=last, limit=_HEADS_PER_QUERY)):
            for found in page:
                yield found
            last = page[-1].name

    async def newest(self, scope: Scope, since: int, before: tuple[int, str] | None, limit: int) -> list[Found]:
        return await self.transact(lambda rows: rows.newest(scope, since, before, limit))

    async def erased_at(self, name: str) -> int:
        return await self.transact(lambda rows: rows.erased_at(name))

    async def close(self) -> None:
        await self.database.close()

    async def transact(self, work: Callable[[Rows], T], timeout: float | None = None) -> T:
        return await self.database.transact(
            lambda connection: work(Rows(self.database, connection, self._timing)), timeout=timeout
        )
