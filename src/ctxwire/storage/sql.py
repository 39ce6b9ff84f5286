"""The SQL backend: one transaction for each operation."""

import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from sqlalchemy import Connection, Table, select

from ctxwire.model.identity import Address
from ctxwire.storage.backend import Clock, LeaseAction, Page, Read, Receipt, StoredEntry, Write, refusal
from ctxwire.storage.naming import address_text, conversation_key
from ctxwire.storage.schema import artifacts, conversations, entries, fields, lapsing, writes
from ctxwire.storage.sqlite import Sqlite

T = TypeVar("T")

# Each new conversation clears away this many expired ones, so the file needs no sweeper.
_SWEPT_PER_CREATION = 8


class SqlBackend:
    def __init__(self, url: str, ttl: int, clock: Clock | None) -> None:
        self._database = Sqlite(url)
        self._ttl = ttl
        self._clock = clock or time.time

    async def write(self, address: Address, write: Write) -> Receipt:
        return await self._transact(lambda step: step.write(address, write))

    async def read(self, address: Address, read: Read) -> Page | None:
        return await self._transact(lambda step: step.read(conversation_key(address), read))

    async def lease(self, address: Address, action: LeaseAction, turn_id: str, duration: int) -> bool:
        key = _turn_key(conversation_key(address))
        return await self._transact(lambda step: step.lease(key, action, turn_id.encode(), duration))

    async def swap(self, key: str, expected: bytes | None, value: bytes | None, duration: int) -> bytes | None:
        return await self._transact(lambda step: step.swap(key, expected, value, duration))

    async def forget(self, key: str) -> None:
        await self._transact(lambda step: step.set_lapsing(key, None, 0))

    async def close(self) -> None:
        await self._database.close()

    async def _transact(self, work: Callable[["_Step"], T]) -> T:
        return await self._database.transact(
            lambda connection: work(_Step(connection, int(self._clock() * 1000), self._ttl))
        )


class _Step:
    """One transaction, at one moment."""

    def __init__(self, connection: Connection, now: int, ttl: int) -> None:
        self._execute = connection.execute
        self._now = now
        self._renewed_until = now + ttl

    def write(self, address: Address, write: Write) -> Receipt:
        key = conversation_key(address)
        head = self._head(key) or self._create(key, address, write.id)
        version = head["version"]

        earlier = self._execute(select(writes).filter_by(conversation=key, key=write.key)).first()
        if earlier:
            if earlier.digest != write.digest:
                raise refusal("key", write, version)
            self._update(key)
            return Receipt(earlier.write_id, earlier.version)
        if write.turn_id and self._get_lapsing(_turn_key(key)) != write.turn_id.encode():
            raise refusal("turn", write, version)
        if write.expect_version not in (None, version):
            raise refusal("version", write, version)
        if write.rewind_to is not None and write.rewind_to > version:
            raise refusal("rewind", write, version)
        found = self._named(fields, key, write.expect_fields)
        if any(found.get(name) != expected for name, expected in write.expect_fields.items()):
            raise refusal("field", write, version)

        self._set_named(fields, key, write.fields)
        self._set_named(artifacts, key, write.artifacts)
        rows = [
            {"conversation": key, "version": number, "stored_at": self._now, "body": body}
            for number, body in enumerate(write.entries, start=version + 1)
        ]
        self._execute(entries.insert(), rows)
        receipt = Receipt(write.id, version + len(rows))
        self._execute(
            writes.insert(),
            {"conversation": key, "key": write.key, "digest": write.digest, **receipt._asdict()},
        )
        self._update(
            key,
            version=receipt.version,
            updated_at=self._now,
            turns=head["turns"] + write.turns,
            tokens=head["tokens"] + write.tokens,
            rewinds=head["rewinds"] + ("" if write.rewind_to is None else f"{write.rewind_to}-{version + 1},"),
        )
        return receipt

    def read(self, key: str, read: Read) -> Page | None:
        if (head := self._head(key)) is None:
            return None
        if read.renew:
            self._update(key)
            head["expires_at"] = self._renewed_until
        found = []
        if read.limit:
            version = entries.c.version
            query = select(version, entries.c.stored_at, entries.c.body).filter_by(conversation=key)
            query = query.where(version > read.after)
            if read.before is not None:
                query = query.where(version < read.before)
            query = query.order_by(version.desc() if read.newest else version).limit(read.limit)
            found = sorted(StoredEntry(*row) for row in self._execute(query))
        return Page(
            **head,
            entries=found,
            fields=self._named(fields, key, read.fields),
            artifacts=self._named(artifacts, key, read.artifacts),
        )

    def lease(self, key: str, action: LeaseAction, turn_id: bytes, duration: int) -> bool:
        holder = self._get_lapsing(key)
        if holder != turn_id and action != "take_over" and not (action == "acquire" and holder is None):
            return False
        if action != "check":
            self.set_lapsing(key, None if action == "release" else turn_id, duration)
        return True

    def swap(self, key: str, expected: bytes | None, value: bytes | None, duration: int) -> bytes | None:
        if (current := self._get_lapsing(key)) != expected:
            return current
        self.set_lapsing(key, value, duration)
        return value

    def set_lapsing(self, key: str, value: bytes | None, duration: int) -> None:
        self._execute(lapsing.delete().where((lapsing.c.key == key) | (lapsing.c.expires_at <= self._now)))
        if value is not None:
            self._execute(lapsing.insert(), {"key": key, "value": value, "expires_at": self._now + duration})

    def _get_lapsing(self, key: str) -> bytes | None:
        query = select(lapsing.c.value).where(lapsing.c.key == key, lapsing.c.expires_at > self._now)
        return self._execute(query).scalar()

    def _head(self, key: str) -> dict[str, Any] | None:
        row = self._execute(select(conversations).filter_by(key=key)).mappings().first()
        if row is None:
            return None
        if row["expires_at"] <= self._now:
            self._execute(conversations.delete().filter_by(key=key))
            return None
        # A service with a short ttl must not delete what another wants kept.
        self._renewed_until = max(self._renewed_until, row["expires_at"])
        return {name: value for name, value in row.items() if name not in ("key", "address")}

    def _create(self, key: str, address: Address, incarnation: str) -> dict[str, Any]:
        expired = select(conversations.c.key).where(conversations.c.expires_at <= self._now)
        self._execute(conversations.delete().where(conversations.c.key.in_(expired.limit(_SWEPT_PER_CREATION))))
        times = {"created_at": self._now, "updated_at": self._now, "expires_at": self._renewed_until}
        head = {"incarnation": incarnation, "version": 0, "turns": 0, "tokens": 0, "rewinds": "", **times}
        self._execute(conversations.insert(), {"key": key, "address": address_text(address), **head})
        return head

    def _update(self, key: str, **values: object) -> None:
        self._execute(conversations.update().filter_by(key=key), {"expires_at": self._renewed_until, **values})

    def _named(self, table: Table, key: str, names: Collection[str] | None) -> dict[str, bytes]:
        query = select(table.c.name, table.c.value).filter_by(conversation=key)
        if names is not None:
            if not names:
                return {}
            query = query.where(table.c.name.in_(list(names)))
        return {row.name: row.value for row in self._execute(query)}

    def _set_named(self, table: Table, key: str, values: Mapping[str, bytes | None]) -> None:
        for name, value in values.items():
            self._execute(table.delete().filter_by(conversation=key, name=name))
            if value is not None:
                self._execute(table.insert(), {"conversation": key, "name": name, "value": value})


def _turn_key(conversation: str) -> str:
    return f"{conversation}:turn"
