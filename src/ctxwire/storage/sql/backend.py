"""The embedded store: one SQLite transaction for each operation."""

import secrets
from collections.abc import Mapping, Sequence

from sqlalchemy import select

from ctxwire.model import limits
from ctxwire.storage.backend import (
    REQUEST_DIGITS,
    Erasure,
    LeaseAction,
    Page,
    Read,
    Receipt,
    Scope,
    TurnParked,
    Write,
    closed,
    refusal,
)
from ctxwire.storage.prompts import RecordedPrompt, by_id, validate_prompt
from ctxwire.storage.records import NEVER, WRITE_ID_LENGTH, Head
from ctxwire.storage.sql.catalogue import Catalogue
from ctxwire.storage.sql.prompts import NewPrompts, add_prompts, find_prompts, next_place
from ctxwire.storage.sql.rows import HeadRow, Rows, new_head
from ctxwire.storage.sql.schema import conversations, entries, lapsing

# Each new conversation clears away this many expired ones, so the file needs no sweeper.
_SWEPT_PER_CREATION = 8
# Before the id of a turn that is parked.
_PARKED = b"~"


class SqlBackend(Catalogue):
    async def write(self, name: str, write: Write) -> Receipt:
        return await self.transact(lambda rows: self._write(rows, name, write))

    async def read(self, name: str, read: Read) -> Page | None:
        def work(rows: Rows) -> Page | None:
            if (head := _live_head(rows, name)) and read.renew:
                self._note_use(rows, head)
            return head and rows.page(head, read)

        return await self.transact(work)

    async def secure(self, name: str, head: Head) -> bool:
        # A read sees only what is committed.
        return True

    async def count_lost(self, scope: Scope) -> int:
        return 0

    async def lease(self, name: str, action: LeaseAction, turn_id: str, duration: int) -> bool:
        return await self.transact(lambda rows: self._lease(rows, name, action, turn_id.encode(), duration))

    async def keep(self, name: str, incarnation: str, values: Mapping[str, bytes], most: int) -> None:
        ordered = validate_prompt(values, most)

        def work(rows: Rows) -> None:
            head = _live_head(rows, name)
            if head and head["incarnation"] == incarnation:
                prompt = RecordedPrompt(ordered, next_place(rows, name))
                add_prompts(rows, {name: NewPrompts([prompt], most)})

        await self.transact(work)

    async def kept(self, name: str, ids: Sequence[str] | None) -> dict[str, bytes]:
        return by_id(await self.transact(lambda rows: find_prompts(rows, name, ids) if _live_head(rows, name) else []))

    async def swap(self, key: str, expected: bytes | None, value: bytes | None, duration: int) -> bytes | None:
        def work(rows: Rows) -> bytes | None:
            if (current := rows.get_lapsing([key]).get(key)) != expected:
                return current
            rows.set_lapsing(key, value, duration)
            return value

        return await self.transact(work)

    async def forget(self, key: str) -> None:
        await self.transact(lambda rows: rows.set_lapsing(key, None, 0))

    async def erase(self, erasure: Erasure) -> list[str]:
        def work(rows: Rows) -> list[str]:
            rows.mark(erasure)
            # GLOB, since LIKE ignores case and reads the "_" of a digest as a wildcard.
            turns = _turn_key(erasure.name or f"{erasure.user_key}:*")
            rows.execute(lapsing.delete().where(lapsing.c.key.op("GLOB")(turns)))
            return [head["name"] for head in rows.delete(erasure.user_key, erasure.name) if not rows.has_expired(head)]

        names = await self.transact(work)
        await self.database.wipe_deleted()
        return names

    def _write(self, rows: Rows, name: str, write: Write) -> Receipt:
        if write.minted_at is not None and write.minted_at <= rows.erased_at(name):
            raise refusal("erased", write, 0)
        head, effects = _live_head(rows, name) or _create(rows, name, write), write.effects
        if "key" in effects:
            query = select(entries.c.id, entries.c.version, entries.c.digest)
            if earlier := rows.execute(query.filter_by(conversation=name, key=effects["key"])).first():
                if earlier.digest != effects["digest"]:
                    raise refusal("key", write, head["version"])
                self._note_use(rows, head)
                return Receipt(earlier.id[:WRITE_ID_LENGTH], earlier.version)
        if reason := _objection(rows, head, write):
            raise refusal(reason, write, head["version"])

        resumes = write.resumes or not head["version"]
        rows.add(head, write.as_commit(head["version"], rows.now), write.artifacts)
        head["updated_at"] = rows.now
        if "retention" in effects:
            head["expires_at"] = 0
        self._renew(head, rows.now, resumes=resumes)
        rows.save([head])
        return Receipt(write.id, head["version"])

    def _lease(self, rows: Rows, name: str, action: LeaseAction, turn_id: bytes, duration: int) -> bool:
        head = None if action in ("check", "park", "release") else _live_head(rows, name)
        if head and head["closed"] and action != "renew":
            raise closed()
        holder = _holder(rows, name)
        if action == "acquire" and holder and holder.startswith(_PARKED + turn_id[:REQUEST_DIGITS]):
            holder = None
        is_own = holder == turn_id or (holder == _PARKED + turn_id and action != "check")
        if not is_own and action != "take_over" and not (action == "acquire" and holder is None):
            if action == "acquire" and holder and holder.startswith(_PARKED):
                raise TurnParked
            return False
        if action != "check":
            value = {"release": None, "park": _PARKED + turn_id}.get(action, turn_id)
            rows.set_lapsing(_turn_key(name), value, duration)
        if head:
            self._note_use(rows, head, resumes=True)
        return True

    def _note_use(self, rows: Rows, head: HeadRow, *, resumes: bool = False) -> None:
        before = head.copy()
        times = self._renew(head, rows.now, resumes=resumes)
        # A read of a conversation that is kept for good changes nothing, and so does not wait for the disk.
        if head != before:
            rows.update(head["name"], **times)

    def _renew(self, head: HeadRow, now: int, *, resumes: bool = False) -> dict[str, int | None]:
        """Moves the head's times on, and returns them."""
        expires_at = self._timing.expiry(head, now)
        # One later than the expiry, for the reason that `Rows.has_expired` gives.
        times = {"expires_at": expires_at, "review_at": None if expires_at >= NEVER else expires_at + 1}
        if resumes:
            times["resumed_at"] = now if head["suspends_at"] <= now else head["resumed_at"]
            times["suspends_at"] = max(head["suspends_at"], now + self._timing.suspend_after)
        head.update(times)  # type: ignore[typeddict-item]
        return times


def _objection(rows: Rows, head: HeadRow, write: Write) -> str | None:
    effects, version = write.effects, head["version"]
    is_content = version and not write.stored_at and "closes" not in effects and "retention" not in effects
    if write.turn_id and _holder(rows, head["name"]) != write.turn_id.encode():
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
    return "field" if any(setters.get(field, "") != wanted for field, wanted in write.expect_fields.items()) else None


def _live_head(rows: Rows, name: str) -> HeadRow | None:
    head = rows.heads_named([name]).get(name)
    if head and rows.has_expired(head):
        rows.delete(head["user_key"], name)
        return None
    return head


def _create(rows: Rows, name: str, write: Write) -> HeadRow:
    expired = select(conversations.c.name).where(conversations.c.review_at <= rows.now, rows.expired())
    rows.execute(conversations.delete().where(conversations.c.name.in_(expired.limit(_SWEPT_PER_CREATION))))
    return new_head(name, write.address, secrets.token_hex(12), write.stored_at or rows.now)


def _holder(rows: Rows, name: str) -> bytes | None:
    return rows.get_lapsing([key := _turn_key(name)]).get(key)


def _turn_key(name: str) -> str:
    return f"{name}:turn"
