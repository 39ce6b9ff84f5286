"""An SQLite file that several processes may share."""

import itertools
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Insert, StaticPool, Table, Update, bindparam, create_engine, event, exc
from sqlalchemy.dialects.sqlite import insert

from ctxwire.errors import InvalidConfig, StoreUnavailable
from ctxwire.storage.sql.database import Database, Row

# Seconds. Another process holds the file for about one commit.
_PAUSE_WHEN_LOCKED = 0.002
# A rewrite takes as long as copying the file.
_REWRITE_SECONDS = 600
# With these a commit survives a power cut. On macOS, that takes fullfsync.
_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "foreign_keys=ON", "secure_delete=ON")


class Sqlite(Database):
    def __init__(self, url: str, timeout: float) -> None:
        try:
            # No busy timeout: SQLite's own sleeps up to 100 ms, and some statements skip it.
            engine = create_engine(
                url,
                poolclass=StaticPool,
                hide_parameters=True,
                connect_args={"timeout": 0, "check_same_thread": False, "isolation_level": None},
            )
        except exc.ArgumentError:
            raise InvalidConfig("An SQLite URL is sqlite:///relative.db or sqlite:////absolute.db.") from None

        @event.listens_for(engine, "connect")
        def prepare(connection: sqlite3.Connection, _: object) -> None:
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}").fetchall()

        # One thread: SQLite has one writer at a time anyway.
        super().__init__(engine, f"SQLite at {engine.url.database or ':memory:'}", threads=1, timeout=timeout)

    async def wipe_deleted(self) -> None:
        if self.exists():
            await self._in_thread(self._rewrite, _REWRITE_SECONDS)
            await self._in_thread(self._empty_log, _REWRITE_SECONDS)

    def _rewrite(self, _seconds: float) -> None:
        # secure_delete is not enough: a row that SQLite once moved to another page can have a stale copy in the first.
        with self._engine.connect() as connection:
            connection.exec_driver_sql("VACUUM")

    def _empty_log(self, _seconds: float) -> None:
        deadline = time.monotonic() + self.timeout
        with self._engine.connect() as connection:
            # The answer begins with 1 if another connection was in the way.
            while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                if time.monotonic() > deadline:
                    raise StoreUnavailable(
                        f"{self.title}: another program keeps a transaction open, so erased text is still in the "
                        "file or its log. End that transaction, and erase again."
                    )
                time.sleep(_PAUSE_WHEN_LOCKED)

    def exists(self) -> bool:
        return Path(self._engine.url.database or "").is_file()

    @staticmethod
    def insert(table: Table) -> Any:
        return insert(table)

    def insert_all(self, connection: Connection, table: Table, rows: Sequence[Row]) -> None:
        connection.execute(_insert(table), rows)

    def update_all(self, connection: Connection, table: Table, key: str, rows: Sequence[Row]) -> None:
        # A parameter that has a column's name sets that column.
        renamed = [{"_key" if name == key else name: value for name, value in row.items()} for row in rows]
        connection.execute(_update(table, key), renamed)

    def lock(self, connection: Connection, *, shared: Iterable[str] = (), exclusive: Iterable[str] = ()) -> None:
        """Does nothing, since the transaction has the whole file already."""

    def _begin(self, connection: Connection, seconds: float) -> None:
        # Take the write lock first. Reads need it too, since they renew the expiry.
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def _may_pass(self, error: exc.DBAPIError) -> bool:
        return str(getattr(error.orig, "sqlite_errorname", "")).startswith("SQLITE_BUSY")

    def _pauses(self) -> Iterator[float]:
        return itertools.chain([0], itertools.repeat(_PAUSE_WHEN_LOCKED))


# Built once: building a statement costs more than running it.
@cache
def _insert(table: Table) -> Insert:
    return table.insert()


@cache
def _update(table: Table, key: str) -> Update:
    return table.update().where(table.c[key] == bindparam("_key"))
