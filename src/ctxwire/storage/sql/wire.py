"""Runs single statements on PostgreSQL from an event loop, straight on libpq.

A thread and a cursor would each cost about as much as the commit.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import pq

from ctxwire.errors import StoreUnavailable
from ctxwire.storage.sql.postgres import Postgres

_SUCCESSES = (pq.ExecStatus.COMMAND_OK, pq.ExecStatus.TUPLES_OK)


class Wire:
    """One connection, for one task. It is opened at first use, and closed by any failure."""

    def __init__(self, database: Postgres) -> None:
        self._database = database
        self._loop = asyncio.get_running_loop()
        self._connection: psycopg.AsyncConnection[Any] | None = None
        self._prepared: dict[bytes, bytes] = {}

    async def run(self, statement: bytes, texts: Sequence[bytes], binary: bytes, patience: float) -> list[bytes]:
        """Commits a statement whose arguments are `texts` and then `binary`. Returns its first column."""
        arguments = [*texts, binary]
        formats = [*(pq.Format.TEXT for _ in texts), pq.Format.BINARY]
        try:
            async with asyncio.timeout(patience):
                if self._connection is None:
                    self._connection = await self._database.connect_async()
                server = self._connection.pgconn
                if self._connection.prepare_threshold is None:
                    server.send_query_params(statement, arguments, param_formats=formats)
                else:
                    server.send_query_prepared(await self._name_of(statement, server), arguments, formats)
                result = await self._result(server)
        except (psycopg.Error, TimeoutError) as error:
            await self.close()
            raise StoreUnavailable("PostgreSQL did not commit.") from error
        return [result.get_value(row, 0) or b"" for row in range(result.ntuples)]

    async def close(self) -> None:
        connection = self._connection
        if connection:
            self._connection = None
            self._prepared.clear()
            await connection.close()

    async def _name_of(self, statement: bytes, server: pq.abc.PGconn) -> bytes:
        if statement not in self._prepared:
            name = b"ctxwire_%d" % len(self._prepared)
            server.send_prepare(name, statement)
            await self._result(server)
            self._prepared[statement] = name
        return self._prepared[statement]

    async def _result(self, server: pq.abc.PGconn) -> pq.abc.PGresult:
        """Waits for the end of the transaction too, since a commit can fail after the rows have come."""
        while server.flush():
            await self._until_ready(server.socket, to_write=True)
        results: list[pq.abc.PGresult] = []
        while True:
            while server.is_busy():
                await self._until_ready(server.socket, to_write=False)
                server.consume_input()
            result = server.get_result()
            if result is None:
                return results[0]
            if result.status not in _SUCCESSES:
                raise psycopg.DatabaseError(f"SQLSTATE {result.error_field(pq.DiagnosticField.SQLSTATE)!r}")
            results.append(result)

    async def _until_ready(self, socket: int, *, to_write: bool) -> None:
        is_ready = asyncio.Event()
        watch = self._loop.add_writer if to_write else self._loop.add_reader
        unwatch = self._loop.remove_writer if to_write else self._loop.remove_reader
        watch(socket, is_ready.set)
        try:
            await is_ready.wait()
        finally:
            unwatch(socket)
