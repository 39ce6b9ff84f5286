"""Adds writes to PostgreSQL in one round trip, where they continue the log that it has."""

import functools
from collections.abc import Sequence
from typing import Any

import pydantic_core

from ctxwire.storage.names import user_key_in
from ctxwire.storage.sql.database import Database
from ctxwire.storage.sql.postgres import Postgres, lock_id
from ctxwire.storage.sql.wire import Wire
from ctxwire.storage.tiers.transfers import Backlog

# $1 is JSON with the rows of each conversation under its name, $2 the names, and $3 the bytes that the rows point into.
# An array for each column would take longer to encode than to commit, and would need joins whose plan can go wrong.
# The locks are those of `Rows.lock`. Whoever holds one is left to finish, so this never waits and never deadlocks.
# fences.py explains the test of review_at.
_MOVE_HEADS = """
WITH moved AS (
    UPDATE ctxwire_conversations AS stored
    SET (
        version, last_id, size, turns, tokens, closed, retention, rewinds,
        updated_at, suspends_at, resumed_at, expires_at, review_at
    ) = (
        SELECT version, last_id, size, turns, tokens, closed, retention, stored.rewinds || rewinds,
            greatest(stored.updated_at, updated_at), greatest(stored.suspends_at, suspends_at),
            greatest(stored.resumed_at, resumed_at), greatest(stored.expires_at, expires_at),
            greatest(stored.expires_at, expires_at)
        FROM jsonb_to_record($1::jsonb -> stored.name) AS given (
            version bigint, last_id text, size bigint, turns bigint, tokens bigint, closed boolean, retention integer,
            rewinds text, updated_at bigint, suspends_at bigint, resumed_at bigint, expires_at bigint
        )
    )
    WHERE name = ANY($2::text[])
        AND concat_ws(' ', incarnation, merges, version, last_id) = $1::jsonb -> name ->> 'continues'
        AND review_at = expires_at
        AND pg_try_advisory_xact_lock_shared(($1::jsonb -> name ->> 'user_lock')::bigint)
        AND pg_try_advisory_xact_lock(($1::jsonb -> name ->> 'own_lock')::bigint)
    RETURNING name
), new_entries AS (
    INSERT INTO ctxwire_entries (conversation, version, stored_at, id, effects, body, size, key, digest)
    SELECT name, version, stored_at, id, substr($3::bytea, at, effects), substr($3::bytea, at + effects, body),
        size, key, digest
    FROM moved, jsonb_to_recordset($1::jsonb -> name -> 'entries') AS given (
        version bigint, stored_at bigint, id text, at integer, effects integer, body integer,
        size bigint, key text, digest text
    )
)"""
_CHANGE_PARTS = """, changed_fields AS (
    SELECT name, substr($3::bytea, at, length) AS field, version
    FROM moved, jsonb_to_recordset($1::jsonb -> name -> 'fields') AS given (at integer, length integer, version bigint)
), deleted_fields AS (
    DELETE FROM ctxwire_fields
    WHERE conversation = ANY($2::text[])
        AND (conversation, name) IN (SELECT name, field FROM changed_fields WHERE version = 0)
), set_fields AS (
    INSERT INTO ctxwire_fields (conversation, name, version) SELECT * FROM changed_fields WHERE version > 0
    ON CONFLICT (conversation, name) DO UPDATE SET version = excluded.version
), new_artifacts AS (
    INSERT INTO ctxwire_artifacts (conversation, id, value)
    SELECT name, id, substr($3::bytea, at, length)
    FROM moved, jsonb_to_recordset($1::jsonb -> name -> 'artifacts') AS given (id text, at integer, length integer)
    ON CONFLICT DO NOTHING
)"""
_MESSAGES_ONLY = f"{_MOVE_HEADS} SELECT name FROM moved".encode()
_WITH_PARTS = f"{_MOVE_HEADS}{_CHANGE_PARTS} SELECT name FROM moved".encode()


class Continuer:
    """Runs those statements on one connection, which belongs to one event loop."""

    def __init__(self, database: Database) -> None:
        assert isinstance(database, Postgres)
        self._wire = Wire(database)
        self.close = self._wire.close

    async def extend(self, writes: Sequence[Backlog], patience: float) -> list[Backlog]:
        """Returns what was committed, as one backlog for each conversation."""
        backlogs = _joined(writes)
        data = bytearray()
        rows = {name: _rows_of(backlog, data) for name, backlog in backlogs.items()}
        has_parts = any("fields" in each or "artifacts" in each for each in rows.values())
        statement = _WITH_PARTS if has_parts else _MESSAGES_ONLY
        # A name has no character that an array's text would have to quote.
        names = f"{{{','.join(backlogs)}}}".encode()
        moved = await self._wire.run(statement, [pydantic_core.to_json(rows), names], bytes(data), patience)
        return [backlogs[name.decode()] for name in moved]


def _joined(writes: Sequence[Backlog]) -> dict[str, Backlog]:
    """Returns for each conversation its earliest write and those that follow it with no gap."""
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


def _rows_of(backlog: Backlog, data: bytearray) -> dict[str, Any]:
    """Returns what the statements read of one conversation. Its bytes go into `data`, where `at` counts from 1."""
    head = backlog.head
    rows = _head_row(backlog)
    size = head["size"] - sum([commit.effects["size"] for commit in backlog.commits])
    entries: list[dict[str, object]] = []
    rows["entries"] = entries
    setters: dict[str, int] = {}
    for records, effects in backlog.commits:
        for version, stored_at, entry_id, encoded_effects, body in records:
            entry: dict[str, object] = {"version": version, "stored_at": stored_at, "id": entry_id, "at": len(data) + 1}
            entry["effects"] = len(encoded_effects)
            entry["body"] = len(body)
            entries.append(entry)
            data += encoded_effects
            data += body
        size += effects["size"]
        entry["size"] = size
        if "key" in effects:
            entry.update(key=effects["key"], digest=effects["digest"])
        before = records[0].version - 1
        if "rewind_to" in effects:
            rows["rewinds"] += f"{effects['rewind_to']}-{before + 1},"
        for field, index in effects.get("fields", {}).items():
            setters[field] = before + index if index else 0

    if setters:
        rows["fields"] = [{"version": version, **_placed(field.encode(), data)} for field, version in setters.items()]
    if backlog.artifacts:
        rows["artifacts"] = [{"id": each, **_placed(value, data)} for each, value in backlog.artifacts.items()]
    return rows


def _head_row(backlog: Backlog) -> dict[str, Any]:
    head = backlog.head
    own_lock, user_lock = _locks(backlog.name)
    return {
        "continues": f"{head['incarnation']} {head['merges']} {backlog.since.version} {backlog.since.id}",
        "own_lock": own_lock,
        "user_lock": user_lock,
        "rewinds": "",
        # The rest follows from the log, so Redis's figures are the archive's too.
        "version": head["version"],
        "last_id": head["last_id"],
        "size": head["size"],
        "turns": head["turns"],
        "tokens": head["tokens"],
        "closed": head["closed"],
        "retention": head.get("retention"),
        "updated_at": head["updated_at"],
        "suspends_at": head["suspends_at"],
        "resumed_at": head["resumed_at"],
        "expires_at": head["expires_at"],
    }


def _placed(value: bytes, data: bytearray) -> dict[str, int]:
    at = len(data) + 1
    data += value
    return {"at": at, "length": len(value)}


@functools.lru_cache(maxsize=4096)
def _locks(name: str) -> tuple[str, str]:
    return str(lock_id(name)), str(lock_id(user_key_in(name)))
