"""Runs transactions on an SQLite file that several processes may share."""

import asyncio
import os
import sqlite3
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sqlalchemy import Connection, StaticPool, create_engine, event, exc, select

from ctxwire.errors import InvalidConfig, StoreUnavailable
from ctxwire.storage import schema
from ctxwire.storage.backend import DEADLINE, FORMAT_VERSION

T = TypeVar("T")

_PAUSE_WHEN_LOCKED = 0.002


class Sqlite:
    def __init__(self, url: str) -> None:
        try:
            # No busy timeout: SQLite's own sleeps up to 100 ms, and some statements skip it.
            self._engine = create_engine(
                url,
                poolclass=StaticPool,
                hide_parameters=True,
                connect_args={"timeout": 0, "check_same_thread": False, "isolation_level": None},
            )
        except exc.ArgumentError:
            raise InvalidConfig("An SQLite URL is sqlite:///relative.db or sqlite:////absolute.db.") from None
        event.listen(self._engine, "begin", _begin)
        weakref.finalize(self, self._engine.dispose)
        # One thread, bound to no event loop. SQLite has one writer at a time anyway.
        self._thread = _new_thread()
        self._ready = False
        self._process: int | None = None

    async def transact(self, work: Callable[[Connection], T]) -> T:
        # The thread does not survive a fork, and an inherited connection can corrupt the file.
        if self._process not in (None, os.getpid()):
            raise InvalidConfig("This SQLite store was open when the process forked. Close it before the fork.")
        self._process = os.getpid()
        try:
            async with asyncio.timeout(DEADLINE):
                deadline = time.monotonic() + DEADLINE
                return await asyncio.wrap_future(self._thread.submit(self._run, work, deadline))
        except TimeoutError as error:
            raise StoreUnavailable(f"SQLite was locked or busy for {DEADLINE:g} seconds.") from error
        except (exc.DBAPIError, sqlite3.Error) as error:
            raise StoreUnavailable(
                f"SQLite failed on {self._engine.url.database}: {getattr(error, 'orig', error)}"
            ) from error

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))
        ended, self._thread = self._thread, _new_thread()
        ended.shutdown()
        self._process = None

    def _disconnect(self) -> None:
        self._engine.dispose()
        self._ready = False

    def _run(self, work: Callable[[Connection], T], deadline: float) -> T:
        while time.monotonic() < deadline:
            try:
                if not self._ready:
                    self._prepare()
                with self._engine.begin() as connection:
                    return work(connection)
            except (exc.OperationalError, sqlite3.OperationalError) as error:
                if not getattr(getattr(error, "orig", error), "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                    raise
                time.sleep(_PAUSE_WHEN_LOCKED)
        raise TimeoutError

    def _prepare(self) -> None:
        raw = self._engine.raw_connection()
        try:
            for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON"):
                raw.cursor().execute(f"PRAGMA {pragma}").fetchall()
        finally:
            raw.close()
        with self._engine.begin() as connection:
            schema.metadata.create_all(connection)
            found = connection.scalar(select(schema.formats.c.version))
            if found is None:
                connection.execute(schema.formats.insert().values(version=FORMAT_VERSION))
            elif found != FORMAT_VERSION:
                raise StoreUnavailable(f"The database has format {found}, and this ctxwire reads {FORMAT_VERSION}.")
        self._ready = True


def _begin(connection: Connection) -> None:
    # Take the write lock first. Reads need it too, since they renew the expiry.
    connection.exec_driver_sql("BEGIN IMMEDIATE")


def _new_thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=1, thread_name_prefix="ctxwire-sqlite")
