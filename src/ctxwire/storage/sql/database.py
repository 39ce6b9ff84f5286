"""Runs transactions in threads that belong to no event loop, with retries and one deadline."""

import asyncio
import os
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, Table, exc

from ctxwire.errors import InvalidConfig, StoreUnavailable
from ctxwire.storage.backoff import reconnection_pauses
from ctxwire.storage.sql.migrations import migrate, revision_of

T = TypeVar("T")
Row = Mapping[str, Any]


class Database(ABC):
    is_postgres = False

    def __init__(self, engine: Engine, title: str, threads: int, timeout: float) -> None:
        self.title = title
        self.timeout = timeout
        self._engine = engine
        self._thread_count = threads
        self._threads = self._new_threads()
        self._running: set[Future[Any]] = set()
        self._is_migrated = False
        self._process: int | None = None
        weakref.finalize(self, engine.dispose)

    async def transact(
        self, work: Callable[[Connection], T], *, timeout: float | None = None, migrates: bool = True
    ) -> T:
        """Runs `work` in one transaction. It must be safe to repeat, since the answer to a commit can be lost."""

        def attempt(seconds: float) -> T:
            if migrates and not self._is_migrated:
                self._attempt(self._migrate, seconds)
                self._is_migrated = True
            return self._attempt(work, seconds)

        return await self._in_thread(attempt, timeout or self.timeout)

    async def _in_thread(self, attempt: Callable[[float], T], timeout: float) -> T:
        """Repeats `attempt` through passing failures. It is given the seconds that are left."""
        # Threads do not survive a fork, and an inherited connection would be shared with the parent.
        if self._process not in (None, os.getpid()):
            raise InvalidConfig("This store's database was open when the process forked. Close it before the fork.")
        self._process = os.getpid()
        failures = ["It did not answer."]
        try:
            async with asyncio.timeout(timeout):
                running = self._threads.submit(self._run, attempt, time.monotonic() + timeout, failures)
                self._running.add(running)
                running.add_done_callback(self._running.discard)
                return await asyncio.wrap_future(running)
        except TimeoutError as error:
            raise StoreUnavailable(f"{self.title} was unavailable for {timeout:g} seconds: {failures[-1]}") from error
        except exc.DBAPIError as error:
            raise StoreUnavailable(f"{self.title}: {_first_line(error)}") from error

    async def close(self) -> None:
        if self._process is None:
            return
        # A cancelled call's transaction runs on, and would give its connection back after the others are closed.
        await self._wait_for(self._running.copy())
        await self._wait_for([self._threads.submit(self._engine.dispose)])
        ended = self._threads
        self._threads = self._new_threads()
        ended.shutdown(wait=False)
        self._is_migrated = False
        self._process = None

    async def wipe_deleted(self) -> None:  # noqa: B027
        """Overwrites what deleted rows have left in the files. A database server does that in its own time."""

    @property
    def is_migrated(self) -> bool:
        return self._is_migrated

    def exists(self) -> bool:
        """Returns False if connecting would create it."""
        return True

    async def has_tables(self) -> bool:
        return self.exists() and await self.transact(revision_of, migrates=False) is not None

    @staticmethod
    @abstractmethod
    def insert(table: Table) -> Any:
        """Returns the dialect's INSERT, which has ON CONFLICT."""

    @abstractmethod
    def insert_all(self, connection: Connection, table: Table, rows: Sequence[Row]) -> None:
        """Inserts rows, each of which has every column."""

    @abstractmethod
    def update_all(self, connection: Connection, table: Table, key: str, rows: Sequence[Row]) -> None:
        """Finds each row by its column `key`, and sets its others. All rows have the same columns."""

    @abstractmethod
    def lock(self, connection: Connection, *, shared: Iterable[str] = (), exclusive: Iterable[str] = ()) -> None:
        """Takes locks by name, until the transaction ends."""

    @abstractmethod
    def _begin(self, connection: Connection, seconds: float) -> None:
        """Prepares a transaction that may take so many seconds."""

    @abstractmethod
    def _may_pass(self, error: exc.DBAPIError) -> bool:
        """Returns whether trying again may help."""

    def _pauses(self) -> Iterator[float]:
        return reconnection_pauses()

    async def _wait_for(self, work: Iterable[Future[Any]]) -> None:
        """Waits for work in the threads, but no longer than the timeout."""
        with suppress(TimeoutError):
            await asyncio.wait_for(
                asyncio.gather(*map(asyncio.wrap_future, work), return_exceptions=True), self.timeout
            )

    def _run(self, attempt: Callable[[float], T], deadline: float, failures: list[str]) -> T:
        for pause in self._pauses():
            if pause:
                time.sleep(pause)
            left = deadline - time.monotonic()
            if left <= 0:
                break
            try:
                return attempt(left)
            except exc.DBAPIError as error:
                if not self._may_pass(error):
                    raise
                failures.append(_first_line(error))
        raise TimeoutError

    def _attempt(self, work: Callable[[Connection], T], seconds: float) -> T:
        with self._engine.begin() as connection:
            self._begin(connection, seconds)
            return work(connection)

    def _migrate(self, connection: Connection) -> None:
        self.lock(connection, exclusive=["schema"])
        migrate(connection)

    def _new_threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self._thread_count, thread_name_prefix="ctxwire-sql")


def _first_line(error: exc.DBAPIError) -> str:
    # Later lines can quote a row.
    return str(error.orig).strip().partition("\n")[0]
