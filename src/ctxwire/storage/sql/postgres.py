"""A PostgreSQL database."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, Table, create_engine, exc, make_url, text
from sqlalchemy.dialects.postgresql import insert

from ctxwire.errors import InvalidConfig
from ctxwire.storage.sql.database import Database, Row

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
_LASTING = ("authentication failed", "does not exist", "no pg_hba.conf entry", "no password supplied")


class Postgres(Database):
    def __init__(self, url: str, timeout: float) -> None:
        try:
            # Whichever driver a URL shared with other code names.
            parsed = make_url(url).set(drivername="postgresql+psycopg")
            patience = {"connect_timeout": max(2, math.ceil(timeout / 2)), "tcp_user_timeout": int(timeout * 1000)}
            engine = create_engine(
                parsed,
                pool_size=_CONNECTIONS,
                hide_parameters=True,
                # A stricter level would take its snapshot before the locks.
                isolation_level="READ COMMITTED",
                connect_args={"keepalives_idle": 10, "application_name": "ctxwire", **patience} | dict(parsed.query),
            )
        except (exc.ArgumentError, ValueError):
            raise InvalidConfig("A PostgreSQL URL is postgresql://user:password@host:5432/database.") from None
        except ImportError:
            raise InvalidConfig('An archive on PostgreSQL needs an extra: pip install "ctxwire[postgres]".') from None
        super().__init__(engine, "PostgreSQL", _CONNECTIONS, timeout)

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
        first, then = _lock_ids(shared), _lock_ids(exclusive)
        connection.execute(_LOCKS, {"shared": len(first), "ids": first + then})

    def _begin(self, connection: Connection, seconds: float) -> None:
        connection.execute(_LIMITS, {"limit": str(math.ceil(seconds * 1000))})

    def _may_pass(self, error: exc.DBAPIError) -> bool:
        # A refused login has no error code: libpq reports it as text.
        is_outage = error.connection_invalidated or isinstance(error, exc.OperationalError)
        return is_outage and not any(words in str(error.orig) for words in _LASTING)


def _as_arrays(connection: Connection, table: Table, rows: Sequence[Row]) -> tuple[str, tuple[list[Any], ...]]:
    """Rows as a table named "given". One array for each column costs a fifth of one statement for each row."""
    arrays = ", ".join(f"%b::{table.c[name].type.compile(connection.dialect)}[]" for name in rows[0])
    return f"unnest({arrays}) AS given ({', '.join(rows[0])})", tuple([row[name] for row in rows] for name in rows[0])


def _lock_ids(names: Iterable[str]) -> list[int]:
    digests = (hashlib.sha256(f"ctxwire:{name}".encode()).digest()[:8] for name in names)
    return sorted({int.from_bytes(digest, signed=True) for digest in digests})
