"""Reads and writes conversations within one transaction. The embedded store and the archive share this."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

from sqlalchemy import BindParameter, ColumnElement, Connection, Select, bindparam, select, tuple_

from ctxwire.storage.backend import Erasure, Found, Page, Read, Scope, Timing
from ctxwire.storage.naming import parse_address, tenant_key, user_key_in
from ctxwire.storage.records import NEVER, START, Commit, Head, Record, Tip, tip_of
from ctxwire.storage.sql.database import Database
from ctxwire.storage.sql.schema import artifacts, conversations, entries, fields, lapsing

_RECORD = [entries.c[name] for name in Record._fields]

# Built once: building a statement costs more than running it.
_NAME: BindParameter[str] = bindparam("owner")
_MANY: BindParameter[Any] = bindparam("many", expanding=True)
_HEADS = select(conversations).where(conversations.c.name.in_(_MANY))
_UPDATE_HEAD = conversations.update().where(conversations.c.name == _NAME)
_ENTRY_ID = select(entries.c.id).filter_by(conversation=_NAME, version=bindparam("version"))
_KEYED_VERSION = select(entries.c.version).filter_by(conversation=_NAME, key=bindparam("key"))
_RECORDS = (
    select(*_RECORD)
    .where(entries.c.conversation == _NAME, entries.c.version.between(bindparam("first"), bindparam("last")))
    .order_by(entries.c.version)
)
_SETTER = (entries.c.conversation == fields.c.conversation) & (entries.c.version == fields.c.version)
_FIELDS = select(fields.c.name, *_RECORD).join_from(fields, entries, _SETTER).where(fields.c.conversation == _NAME)
_SOME_FIELDS = _FIELDS.where(fields.c.name.in_(_MANY))
_DELETE_FIELD = fields.delete().where(fields.c.conversation == _NAME, fields.c.name == bindparam("field"))
_LAPSING = select(lapsing).where(lapsing.c.key.in_(_MANY), lapsing.c.expires_at > bindparam("now"))


class HeadRow(Head):
    name: str
    tenant_key: str
    user_key: str
    address: str
    archived: bool
    review_at: int | None


def new_head(name: str, address: str, incarnation: str, created_at: int) -> HeadRow:
    return HeadRow(
        name=name,
        tenant_key=tenant_key(parse_address(address).tenant_id),
        user_key=user_key_in(name),
        address=address,
        incarnation=incarnation,
        merges=0,
        version=0,
        last_id="",
        created_at=created_at,
        updated_at=0,
        expires_at=0,
        suspends_at=0,
        resumed_at=0,
        turns=0,
        tokens=0,
        size=0,
        rewinds="",
        closed=False,
        retention=None,
        archived=False,
        review_at=None,
    )


def _mark_key(subject: str) -> str:
    return f"{subject}:erased"


def _changing_part(head: HeadRow) -> dict[str, object]:
    return {column: value for column, value in head.items() if column not in ("tenant_key", "user_key", "address")}


class Rows:
    def __init__(self, database: Database, connection: Connection, timing: Timing) -> None:
        self.database = database
        self.connection = connection
        self.execute = connection.execute
        self.now = timing.now()
        self._has_expiry = timing.ttl is not None or timing.retention is not None
        self._stored: set[str] = set()
        self._new_entries: list[dict[str, Any]] = []
        self._new_artifacts: list[dict[str, Any]] = []
        self._field_versions: dict[tuple[str, bytes], int] = {}

    def lock(self, names: Collection[str]) -> None:
        """Against others who write these conversations, and against the erasure of their users."""
        self.database.lock(self.connection, shared=map(user_key_in, names), exclusive=names)

    def heads(self, query: Select[Any], **parameters: object) -> list[HeadRow]:
        return [cast(HeadRow, dict(row)) for row in self.execute(query, parameters).mappings()]

    def heads_named(self, names: Collection[str]) -> dict[str, HeadRow]:
        heads = {head["name"]: head for head in self.heads(_HEADS, many=list(names))}
        self._stored.update(heads)
        return heads

    def page(self, head: HeadRow, read: Read) -> Page:
        name = head["name"]
        holds_known = read.known is None or self.holds(head, read.known)
        records = self.records(name, read.versions(head["version"]))
        named = self.fields(name, read.fields)
        keyed_version = self.execute(_KEYED_VERSION, {"owner": name, "key": read.key}).scalar() if read.key else 0
        return Page(
            head, self.now, holds_known, records, named, self.artifacts(name, read.artifacts), keyed_version or 0
        )

    def holds(self, head: HeadRow, tip: Tip) -> bool:
        if tip in (START, tip_of(head)):
            return True
        return self.execute(_ENTRY_ID, {"owner": head["name"], "version": tip.version}).scalar() == tip.id

    def records(self, name: str, versions: range) -> list[Record]:
        if not versions:
            return []
        found = self.execute(_RECORDS, {"owner": name, "first": versions[0], "last": versions[-1]})
        return [Record(*row) for row in found]

    def fields(self, name: str, wanted: Collection[str] | None) -> dict[str, Record]:
        if wanted is not None and not wanted:
            return {}
        if wanted is None:
            found = self.execute(_FIELDS, {"owner": name})
        else:
            found = self.execute(_SOME_FIELDS, {"owner": name, "many": [field.encode() for field in wanted]})
        return {field.decode(): Record(*record) for field, *record in found}

    def artifacts(self, name: str, ids: Sequence[str]) -> dict[str, bytes]:
        # An id is a digest. PostgreSQL would refuse some other text, where the answer is just "unknown".
        if not (ids := [artifact_id for artifact_id in ids if artifact_id.isalnum()]):
            return {}
        query = select(artifacts.c.id, artifacts.c.value).filter_by(conversation=name).where(artifacts.c.id.in_(ids))
        return {row.id: row.value for row in self.execute(query)}

    def add(self, head: HeadRow, commit: Commit, values: Mapping[str, bytes]) -> None:
        """Puts a write after the head, at whatever versions are next. `save` sends it."""
        name, effects, before = head["name"], commit.effects, head["version"]
        head["version"] += len(commit.records)
        head["last_id"] = commit.tip.id
        head["size"] += effects["size"]
        head["turns"] += effects.get("turns", 0)
        head["tokens"] += effects.get("tokens", 0)
        head["closed"] |= effects.get("closes", False)
        head["retention"] = effects.get("retention", head.get("retention"))
        if "rewind_to" in effects:
            head["rewinds"] += f"{effects['rewind_to']}-{before + 1},"

        blank = {"conversation": name, "size": None, "key": None, "digest": None}
        for version, record in enumerate(commit.records, before + 1):
            self._new_entries.append({**blank, **record._asdict(), "version": version})
        self._new_entries[-1].update(size=head["size"], key=effects.get("key"), digest=effects.get("digest"))
        for field, index in effects.get("fields", {}).items():
            self._field_versions[name, field.encode()] = index and before + index
        for artifact_id in effects.get("artifacts", ()):
            if artifact_id in values:
                self._new_artifacts.append({"conversation": name, "id": artifact_id, "value": values[artifact_id]})

    def save(self, heads: Collection[HeadRow]) -> None:
        """Each head is new, or came from `heads_named` under its lock."""
        database, connection, changed = self.database, self.connection, self._field_versions.items()
        if new := [head for head in heads if head["name"] not in self._stored]:
            database.insert_all(connection, conversations, new)
        if known := [_changing_part(head) for head in heads if head["name"] in self._stored]:
            database.update_all(connection, conversations, "name", known)
        if self._new_entries:
            database.insert_all(connection, entries, self._new_entries)
        if changed:
            self.execute(_DELETE_FIELD, [{"owner": name, "field": field} for (name, field), _ in changed])
        if setters := [{"conversation": name, "name": field, "version": at} for (name, field), at in changed if at]:
            database.insert_all(connection, fields, setters)
        if self._new_artifacts:
            self.execute(self.database.insert(artifacts).on_conflict_do_nothing(), self._new_artifacts)

    def update(self, name: str, **values: object) -> None:
        self.execute(_UPDATE_HEAD, {"owner": name, **values})

    def delete(self, user: str, name: str | None) -> list[HeadRow]:
        """One of a user's conversations, or all. Returns their heads."""
        which = conversations.c.name == name if name else conversations.c.user_key == user
        heads = self.heads(select(conversations).where(which))
        self.execute(conversations.delete().where(which))
        self._stored -= {head["name"] for head in heads}
        return heads

    def after_name(self, scope: Scope, name: str, limit: int) -> list[Found]:
        query = self.select_in(scope).where(conversations.c.name > name).order_by(conversations.c.name)
        return self._found(query.limit(limit))

    def newest(self, scope: Scope, since: int, before: tuple[int, str] | None, limit: int) -> list[Found]:
        updated_at, name = conversations.c.updated_at, conversations.c.name
        query = self.select_in(scope).where(updated_at >= since).order_by(updated_at.desc(), name.desc()).limit(limit)
        return self._found(query.where(tuple_(updated_at, name) < before) if before else query)

    def get_lapsing(self, keys: Collection[str]) -> dict[str, bytes]:
        return {row.key: row.value for row in self.execute(_LAPSING, {"many": list(keys), "now": self.now})}

    def set_lapsing(self, key: str, value: bytes | None, duration: int) -> None:
        self.execute(lapsing.delete().where((lapsing.c.key == key) | (lapsing.c.expires_at <= self.now)))
        if value is not None:
            self.execute(lapsing.insert(), {"key": key, "value": value, "expires_at": self.now + duration})

    def erased_at(self, name: str) -> int:
        """When a conversation or its user was last erased, or 0."""
        marks = self.get_lapsing([_mark_key(name), _mark_key(user_key_in(name))])
        return max(map(int, marks.values()), default=0)

    def mark(self, erasure: Erasure) -> None:
        key = _mark_key(erasure.subject)
        # Never back, since processes' clocks differ.
        at = max(erasure.at, int(self.get_lapsing([key]).get(key, 0)))
        self.set_lapsing(key, b"%d" % at, NEVER - self.now)

    def has_expired(self, head: HeadRow) -> bool:
        if head["archived"] or head["expires_at"] > self.now:
            return False
        # 0.1.0 gave every conversation an expiry, asked for or not. Only it made these two times equal.
        return self._has_expiry or head["review_at"] != head["expires_at"]

    def expired(self) -> ColumnElement[bool]:
        """The rows for which `has_expired` holds."""
        column = conversations.c
        is_over = ~column.archived & (column.expires_at <= self.now)
        return is_over if self._has_expiry else is_over & column.review_at.is_distinct_from(column.expires_at)

    def select_in(self, scope: Scope) -> Select[Any]:
        query = select(conversations).where(~self.expired())
        if scope.user_key:
            return query.filter_by(user_key=scope.user_key)
        return query.filter_by(tenant_key=tenant_key(scope.tenant_id)) if scope.tenant_id else query

    def _found(self, query: Select[Any]) -> list[Found]:
        return [Found(head["name"], head["address"], head) for head in self.heads(query)]
