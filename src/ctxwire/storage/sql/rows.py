"""Reads and writes conversations within one transaction. The embedded store and the archive share this."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

from sqlalchemy import BindParameter, ColumnElement, Connection, Select, bindparam, select

from ctxwire.storage.backend import Erasure, Found, Glance, Page, Read, Scope, Timing
from ctxwire.storage.names import parse_address, tenant_key, user_key_in
from ctxwire.storage.records import NEVER, START, Commit, Head, StoredEntry, Tip, tip_of
from ctxwire.storage.sql.database import Database
from ctxwire.storage.sql.schema import artifacts, conversations, entries, fields, lapsing

_RECORD = [entries.c[name] for name in StoredEntry._fields]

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
_PICKED = select(*_RECORD).where(entries.c.conversation == _NAME, entries.c.version.in_(_MANY))
_SETTER = (entries.c.conversation == fields.c.conversation) & (entries.c.version == fields.c.version)
_FIELDS = select(fields.c.name, *_RECORD).join_from(fields, entries, _SETTER).where(fields.c.conversation == _NAME)
_SOME_FIELDS = _FIELDS.where(fields.c.name.in_(_MANY))
_DELETE_FIELD = fields.delete().where(fields.c.conversation == _NAME, fields.c.name == bindparam("field"))
_LAPSING = select(lapsing).where(lapsing.c.key.in_(_MANY), lapsing.c.expires_at > bindparam("now"))
_DELETE_LAPSING = lapsing.delete().where((lapsing.c.key == _NAME) | (lapsing.c.expires_at <= bindparam("now")))
_INSERT_LAPSING = lapsing.insert()


class HeadRow(Head):
    """A head with the other columns of its row."""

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


def _erased_key(subject: str) -> str:
    return f"{subject}:erased"


def _changing_part(head: HeadRow) -> dict[str, object]:
    return {column: value for column, value in head.items() if column not in ("tenant_key", "user_key", "address")}


class Rows:
    """One transaction, and the time at which it began."""

    def __init__(self, database: Database, connection: Connection, timing: Timing) -> None:
        self.database = database
        self.connection = connection
        self.execute = connection.execute
        self.now = timing.now()
        self._has_expiry = timing.ttl is not None or timing.retention is not None
        self._stored: set[str] = set()
        self._new_entries: list[dict[str, Any]] = []
        self._new_artifacts: list[dict[str, Any]] = []
        # By conversation and field: the version of the entry that sets it, or 0 if it is deleted.
        self._field_versions: dict[tuple[str, bytes], int] = {}

    def lock(self, names: Collection[str]) -> None:
        """Locks out others who write these conversations, and the erasure of their users."""
        self.database.lock(self.connection, shared=map(user_key_in, names), exclusive=names)

    def heads(self, query: Select[Any], **parameters: object) -> list[HeadRow]:
        return [cast(HeadRow, dict(row)) for row in self.execute(query, parameters).mappings()]

    def heads_named(self, names: Collection[str]) -> dict[str, HeadRow]:
        heads = {head["name"]: head for head in self.heads(_HEADS, many=list(names))}
        self._stored.update(heads)
        return heads

    def page(self, head: HeadRow, read: Read) -> Page:
        name = head["name"]
        keyed_version = None
        if read.key:
            keyed_version = self.execute(_KEYED_VERSION, {"owner": name, "key": read.key}).scalar()
        return Page(
            head=head,
            now=self.now,
            holds_known=read.known is None or self.holds(head, read.known),
            entries=self.records(name, read.versions(head["version"])),
            fields=self.fields(name, read.fields),
            artifacts=self.artifacts(name, read.artifacts),
            keyed_version=keyed_version or 0,
            picked=self.picked(name, read.picks),
        )

    def holds(self, head: HeadRow, tip: Tip) -> bool:
        if tip in (START, tip_of(head)):
            return True
        return self.execute(_ENTRY_ID, {"owner": head["name"], "version": tip.version}).scalar() == tip.id

    def records(self, name: str, versions: range) -> list[StoredEntry]:
        if not versions:
            return []
        found = self.execute(_RECORDS, {"owner": name, "first": versions[0], "last": versions[-1]})
        return [StoredEntry(*row) for row in found]

    def picked(self, name: str, versions: Sequence[int]) -> list[StoredEntry]:
        if not versions:
            return []
        return [StoredEntry(*row) for row in self.execute(_PICKED, {"owner": name, "many": list(versions)})]

    def fields(self, name: str, wanted: Collection[str] | None) -> dict[str, StoredEntry]:
        if wanted is not None and not wanted:
            return {}
        if wanted is None:
            found = self.execute(_FIELDS, {"owner": name})
        else:
            found = self.execute(_SOME_FIELDS, {"owner": name, "many": [field.encode() for field in wanted]})
        return {field.decode(): StoredEntry(*record) for field, *record in found}

    def glances(self, listed: Sequence[Found], wanted: Sequence[str], count: int) -> list[Glance]:
        found = {each.name: Glance({}, [], each.head["rewinds"]) for each in listed}
        names = list(found)
        owner = entries.c.conversation
        setters = select(owner, fields.c.name, *_RECORD).join_from(fields, entries, _SETTER)
        setters = setters.where(fields.c.conversation.in_(names), fields.c.name.in_([one.encode() for one in wanted]))
        for name, field, *record in self.execute(setters):
            found[name].fields[field.decode()] = StoredEntry(*record)
        first = select(owner, *_RECORD).where(owner.in_(names), entries.c.version <= count).order_by(entries.c.version)
        for name, *record in self.execute(first):
            found[name].entries.append(StoredEntry(*record))
        return list(found.values())

    def artifacts(self, name: str, ids: Sequence[str]) -> dict[str, bytes]:
        # An id is a digest. PostgreSQL would refuse some other text, where the answer is just "unknown".
        ids = [artifact_id for artifact_id in ids if artifact_id.isalnum()]
        if not ids:
            return {}
        query = select(artifacts.c.id, artifacts.c.value).filter_by(conversation=name).where(artifacts.c.id.in_(ids))
        return {row.id: row.value for row in self.execute(query)}

    def add(self, head: HeadRow, commit: Commit, values: Mapping[str, bytes]) -> None:
        """Puts a write after the head, at whatever versions are next. `save` sends it."""
        name = head["name"]
        effects = commit.effects
        before = head["version"]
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
            self._field_versions[name, field.encode()] = before + index if index else 0
        for artifact_id in effects.get("artifacts", ()):
            if artifact_id in values:
                self._new_artifacts.append({"conversation": name, "id": artifact_id, "value": values[artifact_id]})

    def save(self, heads: Collection[HeadRow]) -> None:
        """Sends the heads and what `add` has gathered. A head is new, or came from `heads_named` under its lock."""
        new = [head for head in heads if head["name"] not in self._stored]
        known = [_changing_part(head) for head in heads if head["name"] in self._stored]
        if new:
            self.database.insert_all(self.connection, conversations, new)
        if known:
            self.database.update_all(self.connection, conversations, "name", known)
        if self._new_entries:
            self.database.insert_all(self.connection, entries, self._new_entries)
        if self._field_versions:
            self._save_fields()
        if self._new_artifacts:
            self.execute(self.database.insert(artifacts).on_conflict_do_nothing(), self._new_artifacts)

    def update(self, name: str, **values: object) -> None:
        self.execute(_UPDATE_HEAD, {"owner": name, **values})

    def delete(self, user: str, name: str | None) -> list[HeadRow]:
        """Deletes one of a user's conversations, or all. Returns their heads."""
        which = conversations.c.name == name if name else conversations.c.user_key == user
        heads = self.heads(select(conversations).where(which))
        self.execute(conversations.delete().where(which))
        self._stored -= {head["name"] for head in heads}
        return heads

    def get_lapsing(self, keys: Collection[str]) -> dict[str, bytes]:
        return {row.key: row.value for row in self.execute(_LAPSING, {"many": list(keys), "now": self.now})}

    def set_lapsing(self, key: str, value: bytes | None, duration: int) -> None:
        self.execute(_DELETE_LAPSING, {"owner": key, "now": self.now})
        if value is not None:
            self.execute(_INSERT_LAPSING, {"key": key, "value": value, "expires_at": self.now + duration})

    def erased_at(self, name: str) -> int:
        """Returns when a conversation or its user was last erased, or 0."""
        marks = self.get_lapsing([_erased_key(name), _erased_key(user_key_in(name))])
        return max(map(int, marks.values()), default=0)

    def mark_erased(self, erasure: Erasure) -> None:
        """Puts the time of an erasure on record for good."""
        key = _erased_key(erasure.subject)
        # Never back, since processes' clocks differ.
        at = max(erasure.at, int(self.get_lapsing([key]).get(key, 0)))
        self.set_lapsing(key, b"%d" % at, NEVER - self.now)

    def has_expired(self, head: HeadRow) -> bool:
        if head["archived"] or head["expires_at"] > self.now:
            return False
        # 0.1.0 gave every conversation an expiry, asked for or not. Only it made these two times equal.
        return self._has_expiry or head["review_at"] != head["expires_at"]

    def expired(self) -> ColumnElement[bool]:
        """Returns `has_expired` as a condition in SQL."""
        column = conversations.c
        is_over = ~column.archived & (column.expires_at <= self.now)
        return is_over if self._has_expiry else is_over & column.review_at.is_distinct_from(column.expires_at)

    def select_in(self, scope: Scope) -> Select[Any]:
        """Returns a query for the conversations of a scope that have not expired."""
        query = select(conversations).where(~self.expired())
        if scope.user_key:
            return query.filter_by(user_key=scope.user_key)
        return query.filter_by(tenant_key=tenant_key(scope.tenant_id)) if scope.tenant_id else query

    def _save_fields(self) -> None:
        self.execute(_DELETE_FIELD, [{"owner": name, "field": field} for name, field in self._field_versions])
        setters = [
            {"conversation": name, "name": field, "version": version}
            for (name, field), version in self._field_versions.items()
            if version
        ]
        if setters:
            self.database.insert_all(self.connection, fields, setters)
