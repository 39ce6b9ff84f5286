"""The embedded store: one SQLite transaction for each operation."""

import secrets
from collections.abc import Mapping, Sequence
from functools import cached_property

from sqlalchemy import select

from ctxwire.model import limits
from ctxwire.model.limits import WRITE_ID_LENGTH
from ctxwire.storage.backend import (
    Erasure,
    LeaseAction,
    Page,
    Read,
    Receipt,
    Scope,
    Write,
    closed,
    refusal,
)
from ctxwire.storage.indexes import IndexName, IndexWrite, user_index_life
from ctxwire.storage.prompts import RecordedPrompt, by_id, validate_prompt
from ctxwire.storage.records import NEVER, Head
from ctxwire.storage.sql.catalogue import Catalogue
from ctxwire.storage.sql.indexes import erase_user_indexes, read_index, write_index
from ctxwire.storage.sql.live import SqlLive, after_write
from ctxwire.storage.sql.prompts import NewPrompts, add_prompts, find_prompts, next_place
from ctxwire.storage.sql.rows import HeadRow, Rows, new_head
from ctxwire.storage.sql.schema import conversations, entries
from ctxwire.storage.sql.turns import end_turns, lease_turn, turn_holder

# Each new conversation clears away this many expired ones, so the file needs no sweeper.
_SWEPT_PER_CREATION = 8


class SqlBackend(Catalogue):
    @cached_property
    def live(self) -> SqlLive:
        return SqlLive(self)

    async def write(self, name: str, write: Write) -> Receipt:
        return await self.transact(lambda rows: self._write(rows, name, write))

    async def read(self, name: str, read: Read) -> Page | None:
        def work(rows: Rows) -> Page | None:
            head = _live_head(rows, name)
            if head is None:
                return None
            if read.renew:
                self._note_use(rows, head)
            return rows.page(head, read)

        return await self.transact(work)

    async def wait_until_durable(self, name: str, head: Head) -> bool:
        # A read sees only what is committed.
        return True

    async def count_lost(self, scope: Scope) -> int:
        return 0

    async def lease(self, name: str, action: LeaseAction, turn_id: str, duration: int) -> bool:
        return await self.transact(lambda rows: self._lease(rows, name, action, turn_id.encode(), duration))

    async def acquire_and_read(self, name: str, turn_id: str, duration: int, read: Read) -> tuple[bool, Page | None]:
        is_held = await self.lease(name, "acquire", turn_id, duration)
        return is_held, await self.read(name, read) if is_held else None

    async def add_prompt(self, name: str, incarnation: str, values: Mapping[str, bytes], most: int) -> None:
        ordered = validate_prompt(values, most)

        def work(rows: Rows) -> None:
            head = _live_head(rows, name)
            if head and head["incarnation"] == incarnation:
                prompt = RecordedPrompt(ordered, next_place(rows, name))
                add_prompts(rows, {name: NewPrompts([prompt], most)})

        await self.transact(work)

    async def find_prompts(self, name: str, ids: Sequence[str] | None) -> dict[str, bytes]:
        def work(rows: Rows) -> dict[str, bytes]:
            return by_id(find_prompts(rows, name, ids)) if _live_head(rows, name) else {}

        return await self.transact(work)

    async def read_index(self, index: IndexName, ids: Sequence[str]) -> dict[str, bytes]:
        return await self.transact(lambda rows: read_index(rows, index, ids))

    async def write_index(self, index: IndexName, write: IndexWrite) -> bool:
        def work(rows: Rows) -> bool:
            head = _live_head(rows, index.owner) if index.incarnation else None
            if index.incarnation != (head and head["incarnation"]):
                return False
            return write_index(rows, index, write, user_index_life(self._timing.ttl))

        return await self.transact(work)

    async def swap(self, key: str, expected: bytes | None, value: bytes | None, duration: int) -> bytes | None:
        def work(rows: Rows) -> bytes | None:
            current = rows.get_lapsing([key]).get(key)
            if current != expected:
                return current
            rows.set_lapsing(key, value, duration)
            return value

        return await self.transact(work)

    async def forget(self, key: str) -> None:
        await self.transact(lambda rows: rows.set_lapsing(key, None, 0))

    async def erase(self, erasure: Erasure) -> list[str]:
        def work(rows: Rows) -> list[str]:
            rows.mark_erased(erasure)
            end_turns(rows, erasure)
            erase_user_indexes(rows, erasure.user_key)
            deleted = rows.delete(erasure.user_key, erasure.name)
            return [head["name"] for head in deleted if not rows.has_expired(head)]

        names = await self.transact(work)
        await self.database.wipe_deleted()
        return names

    def _write(self, rows: Rows, name: str, write: Write) -> Receipt:
        if write.minted_at is not None and write.minted_at <= rows.erased_at(name):
            raise refusal("erased", write, 0)
        head = _live_head(rows, name) or _create(rows, name, write)
        effects = write.effects
        if "key" in effects:
            query = select(entries.c.id, entries.c.version, entries.c.digest)
            earlier = rows.execute(query.filter_by(conversation=name, key=effects["key"])).first()
            if earlier:
                if earlier.digest != effects["digest"]:
                    raise refusal("key", write, head["version"])
                self._note_use(rows, head)
                return Receipt(earlier.id[:WRITE_ID_LENGTH], earlier.version)
        reason = _reason_to_refuse(rows, head, write)
        if reason:
            raise refusal(reason, write, head["version"])

        resumes = write.resumes or not head["version"]
        rows.add(head, write.as_commit(head["version"], rows.now), write.artifacts)
        head["updated_at"] = rows.now
        if "retention" in effects:
            head["expires_at"] = 0
        self._renew(head, rows.now, resumes=resumes)
        rows.save([head])
        after_write(rows, name, write)
        return Receipt(write.id, head["version"])

    def _lease(self, rows: Rows, name: str, action: LeaseAction, turn_id: bytes, duration: int) -> bool:
        head = None if action in ("check", "park", "release") else _live_head(rows, name)
        if head and head["closed"] and action != "renew":
            raise closed()
        if not lease_turn(rows, name, action, turn_id, duration):
            return False
        if head:
            self._note_use(rows, head, resumes=True)
        return True

    def _note_use(self, rows: Rows, head: HeadRow, *, resumes: bool = False) -> None:
        before = head.copy()
        self._renew(head, rows.now, resumes=resumes)
        # A read of a conversation that is kept for good changes nothing, and so does not wait for the disk.
        if head != before:
            rows.update(
                head["name"],
                expires_at=head["expires_at"],
                review_at=head["review_at"],
                resumed_at=head["resumed_at"],
                suspends_at=head["suspends_at"],
            )

    def _renew(self, head: HeadRow, now: int, *, resumes: bool) -> None:
        """Moves the head's times on."""
        head["expires_at"] = self._timing.expiry(head, now)
        # One later than the expiry, for the reason that `Rows.has_expired` gives.
        head["review_at"] = None if head["expires_at"] >= NEVER else head["expires_at"] + 1
        if resumes:
            if head["suspends_at"] <= now:
                head["resumed_at"] = now
            head["suspends_at"] = max(head["suspends_at"], now + self._timing.suspend_after)


def _reason_to_refuse(rows: Rows, head: HeadRow, write: Write) -> str | None:
    """Makes the checks of write.lua, in the same order."""
    effects = write.effects
    version = head["version"]
    # A closed or full conversation can still be closed, given a retention or kept out of memory.
    # An import was checked as a whole.
    is_content = version and not write.stored_at and effects.keys().isdisjoint(["closes", "retention", "always"])
    if write.turn_id and turn_holder(rows, head["name"]) != write.turn_id.encode():
        return "turn"
    if write.expect_incarnation not in (None, head["incarnation"]):
        return "incarnation"
    if is_content and head["closed"]:
        return "closed"
    if is_content and (
        version + len(write.entries) > limits.CONVERSATION_ENTRIES
        or head["size"] + effects["size"] > limits.CONVERSATION_BYTES
    ):
        return "full"
    if write.expect_version not in (None, version):
        return "version"
    if effects.get("rewind_to", 0) > version:
        return "rewind"
    setters = {field: record.id for field, record in rows.fields(head["name"], write.expect_fields).items()}
    if any(setters.get(field, "") != wanted for field, wanted in write.expect_fields.items()):
        return "field"
    return None


def _live_head(rows: Rows, name: str) -> HeadRow | None:
    """Returns a conversation's head. One that has expired is deleted instead."""
    head = rows.heads_named([name]).get(name)
    if head and rows.has_expired(head):
        rows.delete(head["user_key"], name)
        return None
    return head


def _create(rows: Rows, name: str, write: Write) -> HeadRow:
    expired = select(conversations.c.name).where(conversations.c.review_at <= rows.now, rows.expired())
    rows.execute(conversations.delete().where(conversations.c.name.in_(expired.limit(_SWEPT_PER_CREATION))))
    return new_head(name, write.address, secrets.token_hex(12), write.stored_at or rows.now)
