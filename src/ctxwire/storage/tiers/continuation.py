"""Adds writes to PostgreSQL in one round trip, where they continue the log that it has."""

import functools
from collections.abc import Sequence
from typing import Any

import psycopg
import pydantic_core

from ctxwire.storage.naming import user_key_in
from ctxwire.storage.sql.database import Database
from ctxwire.storage.sql.postgres import Postgres, lock_id
from ctxwire.storage.tiers.parcels import Backlog

# The rows travel as one JSON text, and their bytes as one value that they point into. The driver takes longer to
# adapt an array for each column than the server takes to commit.
# The locks are those of `Rows.lock`. Whoever holds one is left to finish, so this never waits and never deadlocks.
_MOVE_HEADS = """
WITH moved AS (
    UPDATE ctxwire_conversations AS stored
    SET version = given.version, last_id = given.last_id, size = given.size, turns = given.turns,
        tokens = given.tokens, closed = given.closed, retention = given.retention,
        rewinds = stored.rewinds || given.rewinds, archived = true,
        updated_at = greatest(stored.updated_at, given.updated_at),
        suspends_at = greatest(stored.suspends_at, given.suspends_at),
        resumed_at = greatest(stored.resumed_at, given.resumed_at),
        expires_at = greatest(stored.expires_at, given.expires_at),
        review_at = greatest(stored.expires_at, given.expires_at)
    FROM jsonb_to_recordset(%(rows)s::jsonb -> 'heads') AS given (
        name text, incarnation text, merges bigint, since bigint, since_id text, own_lock bigint, user_lock bigint,
        version bigint, last_id text, size bigint, turns bigint, tokens bigint, closed boolean, retention integer,
        rewinds text, updated_at bigint, suspends_at bigint, resumed_at bigint, expires_at bigint
    )
    WHERE stored.name = ANY(%(names)s::text[]) AND stored.name = given.name
        AND (stored.incarnation, stored.merges, stored.version, stored.last_id)
            = (given.incarnation, given.merges, given.since, given.since_id)
        AND pg_try_advisory_xact_lock_shared(given.user_lock) AND pg_try_advisory_xact_lock(given.own_lock)
    RETURNING stored.name
), new_entries AS (
    INSERT INTO ctxwire_entries (conversation, version, stored_at, id, effects, body, size, key, digest)
    SELECT name, version, stored_at, id, substr(%(bytes)b, effects[1], effects[2]), substr(%(bytes)b, body[1], body[2]),
        size, key, digest
    FROM moved JOIN jsonb_to_recordset(%(rows)s::jsonb -> 'entries') AS given (
        name text, version bigint, stored_at bigint, id text, effects integer[], body integer[],
        size bigint, key text, digest text
    ) USING (name)
)"""
_CHANGE_PARTS = """, changed_fields AS (
    SELECT name, substr(%(bytes)b, field[1], field[2]) AS field, version
    FROM moved JOIN jsonb_to_recordset(%(rows)s::jsonb -> 'fields') AS given (
        name text, field integer[], version bigint
    ) USING (name)
), deleted_fields AS (
    DELETE FROM ctxwire_fields AS stored USING changed_fields AS given
    WHERE stored.conversation = ANY(%(names)s::text[])
        AND (stored.conversation, stored.name, given.version) = (given.name, given.field, 0)
), set_fields AS (
    INSERT INTO ctxwire_fields (conversation, name, version) SELECT * FROM changed_fields WHERE version > 0
    ON CONFLICT (conversation, name) DO UPDATE SET version = excluded.version
), new_artifacts AS (
    INSERT INTO ctxwire_artifacts (conversation, id, value)
    SELECT name, id, substr(%(bytes)b, value[1], value[2])
    FROM moved JOIN jsonb_to_recordset(%(rows)s::jsonb -> 'artifacts') AS given (name text, id text, value integer[])
    USING (name)
    ON CONFLICT DO NOTHING
)"""
_MESSAGES_ONLY = f"{_MOVE_HEADS} SELECT name FROM moved"
_WITH_PARTS = f"{_MOVE_HEADS}{_CHANGE_PARTS} SELECT name FROM moved"
# These follow from the log, so Redis's are the archive's too.
_FROM_REDIS = (
    *("incarnation", "merges", "version", "last_id", "size", "turns", "tokens", "closed"),
    *("updated_at", "suspends_at", "resumed_at", "expires_at"),
)


class Continuer:
    """Has one connection, which belongs to one event loop."""

    def __init__(self, database: Database) -> None:
        assert isinstance(database, Postgres)
        self._database = database
        self._cursor: psycopg.AsyncCursor[Any] | None = None

    async def extend(self, writes: Sequence[Backlog]) -> list[Backlog]:
        """Returns what was committed, as one backlog for each conversation."""
        backlogs = _joined(writes)
        rows = _Rows()
        for backlog in backlogs.values():
            rows.add(backlog)
        statement = _WITH_PARTS if rows.fields or rows.artifacts else _MESSAGES_ONLY
        # A name has no character that an array's text would have to quote.
        arguments = {"names": f"{{{','.join(backlogs)}}}", "rows": rows.as_json(), "bytes": rows.bytes}
        try:
            if self._cursor is None:
                self._cursor = (await self._database.connect_async()).cursor()
            await self._cursor.execute(statement, arguments)
            return [backlogs[name] for (name,) in await self._cursor.fetchall()]
        except psycopg.Error:
            # The archiver takes over. It retries, finds out whether this was committed, and can name the cause.
            await self.close()
            return []

    async def close(self) -> None:
        if cursor := self._cursor:
            self._cursor = None
            await cursor.connection.close()


def _joined(writes: Sequence[Backlog]) -> dict[str, Backlog]:
    """For each conversation, its earliest write and those that follow it with no gap."""
    joined: dict[str, Backlog] = {}
    for write in sorted(writes, key=lambda write: write.since):
        earlier = joined.get(write.name)
        if earlier is None:
            joined[write.name] = write
        elif earlier.tip == write.since:
            commits = earlier.commits + write.commits
            joined[write.name] = earlier._replace(
                head=write.head, commits=commits, artifacts=earlier.artifacts | write.artifacts
            )
    return joined


class _Rows:
    """The arguments of the statements above."""

    def __init__(self) -> None:
        self.heads: list[dict[str, object]] = []
        self.entries: list[dict[str, object]] = []
        self.fields: list[dict[str, object]] = []
        self.artifacts: list[dict[str, object]] = []
        self.bytes = bytearray()

    def as_json(self) -> str:
        tables = {"heads": self.heads, "entries": self.entries, "fields": self.fields, "artifacts": self.artifacts}
        return pydantic_core.to_json(tables).decode()

    def add(self, backlog: Backlog) -> None:
        name = backlog.name
        size = backlog.head["size"] - sum(commit.effects["size"] for commit in backlog.commits)
        rewinds = ""
        setters: dict[str, int] = {}
        for records, effects in backlog.commits:
            before = records[0].version - 1
            for record in records:
                self.entries.append(
                    {
                        "name": name,
                        "version": record.version,
                        "stored_at": record.stored_at,
                        "id": record.id,
                        "effects": self._place(record.effects),
                        "body": self._place(record.body),
                    }
                )
            size += effects["size"]
            self.entries[-1].update(size=size, key=effects.get("key"), digest=effects.get("digest"))
            if "rewind_to" in effects:
                rewinds += f"{effects['rewind_to']}-{before + 1},"
            for field, index in effects.get("fields", {}).items():
                setters[field] = index and before + index

        for field, version in setters.items():
            self.fields.append({"name": name, "field": self._place(field.encode()), "version": version})
        for artifact_id, value in backlog.artifacts.items():
            self.artifacts.append({"name": name, "id": artifact_id, "value": self._place(value)})
        self._add_head(backlog, rewinds)

    def _add_head(self, backlog: Backlog, rewinds: str) -> None:
        in_redis: dict[str, Any] = dict(backlog.head)
        head = {column: in_redis[column] for column in _FROM_REDIS}
        head.update(name=backlog.name, retention=in_redis.get("retention"), rewinds=rewinds)
        head.update(since=backlog.since.version, since_id=backlog.since.id)
        head.update(_locks(backlog.name))
        self.heads.append(head)

    def _place(self, value: bytes) -> tuple[int, int]:
        """Where it starts, counted from 1, and its length."""
        start = len(self.bytes) + 1
        self.bytes += value
        return start, len(value)


@functools.lru_cache(maxsize=4096)
def _locks(name: str) -> dict[str, int]:
    return {"own_lock": lock_id(name), "user_lock": lock_id(user_key_in(name))}
