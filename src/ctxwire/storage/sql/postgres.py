"""A PostgreSQL database."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Table, create_engine, event, exc, make_url, text
from sqlalchemy.dialects.postgresql import insert

from ctxwire.errors import InvalidConfig
from ctxwire.storage.sql.database import Database, Row

if TYPE_CHECKING:
    from psycopg import AsyncConnection

# Enough for the archiver's parallel rounds and some reads. Each process of each service has as many.
_CONNECTIONS = 8
# For the transaction alone, so that a pooler can share the session. A stalled process thus frees its locks.
_LIMITS = text(
    "SELECT set_config('statement_timeout', :limit, true), "
    "set_config('idle_in_transaction_session_timeout', :limit, true)"
)
_LOCKS = text(
    "SELECT CASE WHEN place <= :shared THEN pg_advisory_xact_lock_shared(id) ELSE pg_advisory_xact_lock(id) END "
    "FROM unnest(CAST(:ids AS bigint[])) WITH ORDINALITY AS wanted (id, place)"
)
# A pooler greets a client with a process id of its own making. Behind one, the next transaction may run in another
# session, which lacks the statements that were prepared in this one.
_OWN_PROCESS = "SELECT pg_backend_pid()"
# Trying again does not help against an error that has one of these.
_LASTING = ("authentication failed", "does not exist", "no pg_hba.conf entry", "no password supplied")


class Postgres(Database):
    is_postgres = True

    def __init__(self, url: str, timeout: float) -> None:
        try:
            # Whichever driver a URL shared with other code names.
            parsed = make_url(url).set(drivername="postgresql+psycopg")
            patience = {"connect_timeout": max(2, math.ceil(timeout / 2)), "tcp_user_timeout": int(timeout * 1000)}
            options = {"keepalives_idle": 10, "application_name": "ctxwire", **patience} | dict(parsed.query)
            engine = create_engine(
                parsed,
                pool_size=_CONNECTIONS,
                hide_parameters=True,
                # A stricter level would take its snapshot before the locks.
                isolation_level="READ COMMITTED",
                connect_args=options,
            )
        except (exc.ArgumentError, ValueError):
            raise InvalidConfig("A PostgreSQL URL is postgresql://user:password@host:5432/database.") from None
        except ImportError:
            raise InvalidConfig(
                'An archive on PostgreSQL needs psycopg. In ctxwire\'s folder, run pip install ".[postgres]"'
            ) from None
        event.listen(engine, "connect", _prepare_unless_pooled, insert=True)
        self._options: dict[str, Any] = parsed.translate_connect_args(username="user", database="dbname") | options
        super().__init__(engine, "PostgreSQL", _CONNECTIONS, timeout)

    async def connect_async(self) -> "AsyncConnection[Any]":
        """Opens a connection for this event loop, on which each statement commits by itself. The caller closes it."""
        from psycopg import AsyncConnection

        connection = await AsyncConnection.connect(autocommit=True, **self._options)
        try:
            found = await connection.execute(_OWN_PROCESS)
            if await found.fetchone() != (connection.info.backend_pid,):
                connection.prepare_threshold = None
        except BaseException:
            await connection.close()
            raise
        return connection

    @staticmethod
    def insert(table: Table) -> Any:
        return insert(table)

    def insert_all(self, connection: Connection, table: Table, rows: Sequence[Row]) -> None:
        given, arrays = _as_arrays(connection, table, rows)
        connection.exec_driver_sql(f"INSERT INTO {table.name} ({', '.join(rows[0])}) SELECT * FROM {given}", arrays)

    def update_all(self, connection: Connection, table: Table, key: str, rows: Sequence[Row]) -> None:
        given, arrays = _as_arrays(connection, table, rows)
        changes = ", ".join(f"{name} = given.{name}" for name in rows[0] if name != key)
        statement = f"UPDATE {table.name} AS stored SET {changes} FROM {given} WHERE stored.{key} = given.{key}"
        connection.exec_driver_sql(statement, arrays)

    def lock(self, connection: Connection, *, shared: Iterable[str] = (), exclusive: Iterable[str] = ()) -> None:
        # Always in the same order, so that two transactions cannot wait for each other.
        shared_ids = _lock_ids(shared)
        connection.execute(_LOCKS, {"shared": len(shared_ids), "ids": shared_ids + _lock_ids(exclusive)})

    def _begin(self, connection: Connection, seconds: float) -> None:
        connection.execute(_LIMITS, {"limit": str(math.ceil(seconds * 1000))})

    def _may_pass(self, error: exc.DBAPIError) -> bool:
        # A refused login has no error code: libpq reports it as text.
        is_outage = error.connection_invalidated or isinstance(error, exc.OperationalError)
        return is_outage and not any(words in str(error.orig) for words in _LASTING)


def _prepare_unless_pooled(connection: Any, _record: object) -> None:
    if connection.execute(_OWN_PROCESS).fetchone() != (connection.info.backend_pid,):
        connection.prepare_threshold = None
    connection.rollback()


def _as_arrays(connection: Connection, table: Table, rows: Sequence[Row]) -> tuple[str, tuple[list[Any], ...]]:
    """Returns SQL for the rows as a table named "given", and its arguments.

    One array for each column costs a fifth of one statement for each row.
    """
    columns = list(rows[0])
    placeholders = ", ".join(f"%b::{table.c[name].type.compile(connection.dialect)}[]" for name in columns)
    arrays = tuple([row[name] for row in rows] for name in columns)
    return f"unnest({placeholders}) AS given ({', '.join(columns)})", arrays


def lock_id(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"ctxwire:{name}".encode()).digest()[:8], signed=True)


def _lock_ids(names: Iterable[str]) -> list[int]:
    return sorted(set(map(lock_id, names)))
