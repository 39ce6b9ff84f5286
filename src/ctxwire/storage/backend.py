"""What a storage backend must do. Backends keep bytes, and know nothing of messages.

A conversation is known by its name, from `names`. Times and durations are whole milliseconds.
"""

import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import pydantic_core

from ctxwire.errors import (
    ConversationBusy,
    ConversationClosed,
    ConversationNotFound,
    CtxwireError,
    IdempotencyConflict,
    LimitExceeded,
    TurnLost,
    VersionConflict,
)
from ctxwire.model import limits
from ctxwire.model.identity import CHILD_MARK, Address
from ctxwire.storage.indexes import IndexName, IndexWrite
from ctxwire.storage.live import Live
from ctxwire.storage.names import parse_address, user_key
from ctxwire.storage.records import DAY, FOREVER, NEVER, Commit, Effects, Head, StoredEntry, Tip

FORMAT_VERSION = 1
# So many digits of a turn's id stand for the request that took it.
REQUEST_DIGITS = 16

Clock = Callable[[], float]
LeaseAction = Literal["acquire", "take_over", "renew", "check", "park", "release"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Timing:
    """A store's durations and its clock."""

    # None unless the application asked for it.
    ttl: int | None
    # Days or FOREVER, and None unless the application asked for it.
    retention: int | None = None
    suspend_after: int
    # Seconds that one call may take, retries included.
    timeout: float
    clock: Clock | None

    def now(self) -> int:
        return int((self.clock or time.time)() * 1000)

    @property
    def idle(self) -> int:
        """How long an unused conversation stays where it is, if it is to go at all."""
        return self.ttl or DAY

    def expiry(self, head: Head, now: int) -> int:
        """Returns when to delete the only copy of a conversation that is used now. prelude.lua has the same rule."""
        days = head.get("retention")
        if days is None:
            days = self.retention
        if days is None:
            # Never back: a service with a short ttl must not delete what another wants kept.
            return NEVER if self.ttl is None else max(head["expires_at"], now + self.ttl)
        if days == FOREVER:
            return NEVER
        wanted = max(now + self.idle, head["updated_at"] + days * DAY)
        return wanted if head["expires_at"] >= NEVER else max(head["expires_at"], wanted)


class Write(NamedTuple):
    """One atomic step, in which each entry takes the next version."""

    id: str
    address: str
    entries: Sequence[bytes]
    effects: Effects
    artifacts: Mapping[str, bytes]
    # Whether it counts as activity, which ends or puts off a suspension.
    resumes: bool
    # Set only by an import, whose entries keep their original time.
    stored_at: int | None
    turn_id: str | None
    # When the writer's context token was minted, in microseconds. An erasure since then refuses the write.
    minted_at: int | None
    expect_incarnation: str | None
    expect_version: int | None
    # The id of the entry that set each field, and "" for one that is not set.
    expect_fields: Mapping[str, str]
    # The draft whose answer it stores, and which it deletes.
    draft_id: str | None = None
    # Whether the receipt is to say where the write was `placed`.
    describes: bool = False

    def as_commit(self, after_version: int, now: int) -> Commit:
        """Returns the records that this write becomes when it is put after `after_version`."""
        records = [
            StoredEntry(after_version + 1 + index, self.stored_at or now, f"{self.id}{index}", b"", body)
            for index, body in enumerate(self.entries)
        ]
        records[-1] = records[-1]._replace(effects=pydantic_core.to_json(self.effects))
        return Commit(records, self.effects)


class Placed(NamedTuple):
    """Where a write was put, and the head after it. That may lack its `rewinds`."""

    since: Tip
    head: Head


class Receipt(NamedTuple):
    """The write that holds the idempotency key, and the version of its last entry."""

    write_id: str
    version: int
    # Only for a new write that `describes`, and only from a backend that knows it for free.
    placed: Placed | None = None


class Read(NamedTuple):
    """Up to `limit` entries between two versions, from the oldest or the newest end. `fields=None` is all."""

    after: int = 0
    before: int | None = None
    limit: int = 0
    newest: bool = False
    fields: Sequence[str] | None = ()
    artifacts: Sequence[str] = ()
    renew: bool = True
    # A place that the reader has seen. The page says whether the log still holds it.
    known: Tip | None = None
    # The digest of an idempotency key. The page says where the write that has it ends.
    key: str | None = None
    # Further versions to read, wherever they are. One that the log has not reached is left out.
    picks: Sequence[int] = ()

    def versions(self, latest: int) -> range:
        """Returns the versions that it asks for, of a log that ends at `latest`."""
        end = latest + 1 if self.before is None else min(self.before, latest + 1)
        between = range(self.after + 1, end)
        if self.newest:
            return between[max(len(between) - self.limit, 0) :]
        return between[: self.limit]


class Page(NamedTuple):
    """What a Read asked for, all as of one version. Entries are oldest first."""

    head: Head
    now: int
    holds_known: bool
    entries: list[StoredEntry]
    fields: dict[str, StoredEntry]
    artifacts: dict[str, bytes]
    # 0 if the read named no key, or an unused one.
    keyed_version: int = 0
    picked: Sequence[StoredEntry] = ()


class Scope(NamedTuple):
    """The conversations of a user, of a tenant, or with neither, of everyone."""

    tenant_id: str | None = None
    user_id: str | None = None

    @property
    def user_key(self) -> str | None:
        """The key of its user, if it covers only one."""
        return user_key(self.tenant_id, self.user_id) if self.tenant_id and self.user_id else None

    def covers(self, address: Address) -> bool:
        return self.tenant_id in (None, address.tenant_id) and self.user_id in (None, address.user_id)


class Erasure(NamedTuple):
    """A request to erase one conversation or, with no `name`, all that a user has."""

    user_key: str
    name: str | None
    # How their stored addresses begin.
    address_start: str
    # In microseconds, by the clock that tokens are dated by.
    at: int

    @property
    def subject(self) -> str:
        """The name or the key under which the erasure is put on record."""
        return self.name or self.user_key


class Found(NamedTuple):
    """A conversation that a scan or a listing has found."""

    name: str
    address: str
    head: Head

    @property
    def place(self) -> tuple[int, str]:
        """Where it stands in a listing."""
        return self.head["updated_at"], self.name

    @property
    def is_child(self) -> bool:
        return CHILD_MARK in self.address and CHILD_MARK in parse_address(self.address).conversation_id


class Glance(NamedTuple):
    """What a listing reads of a conversation beside its head."""

    fields: dict[str, StoredEntry]
    entries: list[StoredEntry]
    # As in a head that `read` returns.
    rewinds: str


class Backend(Protocol):
    """Each call is safe to repeat, and raises StoreUnavailable if it has no answer in time."""

    @property
    def live(self) -> Live:
        """The answers under way."""

    async def write(self, name: str, write: Write) -> Receipt:
        """Checks the key first, then the turn and the expectations. Writes all, or nothing."""

    async def read(self, name: str, read: Read) -> Page | None:
        """Returns None if there is no such conversation."""

    async def wait_until_durable(self, name: str, head: Head) -> bool:
        """Waits until what a read has seen is as durable as an acknowledged write. False if it was lost first."""

    async def erased_at(self, name: str) -> int:
        """Returns when the conversation or its user was last erased, in microseconds, or 0."""

    async def lease(self, name: str, action: LeaseAction, turn_id: str, duration: int) -> bool:
        """Returns whether `turn_id` holds the turn now or, for a release, held it until now.

        A parked turn allows no writes, and can be acquired only under an id of the same request: one whose first
        REQUEST_DIGITS are the same. Under any other, that raises TurnParked.
        """

    async def acquire_and_read(self, name: str, turn_id: str, duration: int, read: Read) -> tuple[bool, Page | None]:
        """Acquires the turn as `lease` does. If that succeeds it also reads, in the same trip where it can."""

    async def add_prompt(self, name: str, incarnation: str, values: Mapping[str, bytes], most: int) -> None:
        """Records a prompt beside the log: one record, whose id starts with "p", and shared texts, with "t".

        A value stays while one of the last `most` prompts names it. A call whose record is held already is a repeat,
        and changes nothing. Nor does one for a conversation that is absent or of another incarnation.
        """

    async def find_prompts(self, name: str, ids: Sequence[str] | None) -> dict[str, bytes]:
        """Returns the recorded values with `ids`, or with None all records, oldest first. It renews nothing."""

    async def read_index(self, index: IndexName, ids: Sequence[str]) -> dict[str, bytes]:
        """Returns the values that it has of these."""

    async def write_index(self, index: IndexName, write: IndexWrite) -> bool:
        """Returns whether the index now has the write. One of a conversation that is absent never does."""

    async def swap(self, key: str, expected: bytes | None, value: bytes | None, duration: int) -> bytes | None:
        """Sets a cache entry if it is as expected. Returns what it holds afterwards."""

    async def forget(self, key: str) -> None:
        """Deletes a cache entry."""

    def scan(self, scope: Scope) -> AsyncIterator[Found]:
        """Yields each conversation once, in no useful order."""

    async def count_lost(self, scope: Scope) -> int:
        """Counts the conversations that `scan` leaves out, because the part that names them is lost.

        Their tenant is not known either, so a tenant's count is that of all.
        """

    async def newest(
        self, scope: Scope, since: int, before: tuple[int, str] | None, limit: int, field: str | None = None
    ) -> list[Found]:
        """Returns those changed at `since` or later whose place is below `before`, highest first.

        It leaves out children and, with `field`, those that lack that field.
        """

    async def glances(self, found: Sequence[Found], fields: Sequence[str], entries: int) -> list[Glance]:
        """Returns these fields and so many first entries of each that `newest` has found, all in one round trip."""

    async def changed_since(self, scope: Scope, since: int) -> list[Found]:
        """Returns all of a user's that changed at `since` or later. It costs little for each of the others."""

    async def erase(self, erasure: Erasure) -> list[str]:
        """Removes conversations, their turns and queued events, and their user's indexes. Returns those that were."""

    async def close(self) -> None:
        """Finishes this event loop's background work, and closes its connections."""


class FieldChanged(VersionConflict):
    """A field is not as the write expected."""


class TurnParked(ConversationBusy):
    """The turn's holder is about to give it back, or to go on with it."""


def closed() -> ConversationClosed:
    return ConversationClosed("The conversation is closed. Start another.")


def erased_error() -> ConversationNotFound:
    return ConversationNotFound(
        "The conversation was erased after this request began and got its context token, so nothing was written. "
        "A new request can begin it again."
    )


def refusal(reason: str, write: Write, version: int) -> CtxwireError:
    """Returns the error for a write that was refused at `version`. The reasons are the outcomes of write.lua."""
    match reason:
        case "key":
            return IdempotencyConflict("This idempotency key was already used for other content.")
        case "turn":
            return TurnLost("The turn ran out or was taken over, so nothing was written.")
        case "incarnation":
            return ConversationNotFound("The conversation was erased or expired meanwhile, so nothing was written.")
        case "erased":
            return erased_error()
        case "closed":
            return closed()
        case "full":
            return LimitExceeded(
                f"A conversation holds up to {limits.CONVERSATION_ENTRIES:,} entries and "
                f"{limits.CONVERSATION_BYTES:,} bytes, and this write would pass that. Start another."
            )
        case "field":
            return FieldChanged("Another writer changed the field.")
        case "rewind":
            to = write.effects["rewind_to"]
            return VersionConflict(f"Cannot rewind to {to}: the conversation is at version {version}.")
        case _:
            return VersionConflict(f"Expected version {write.expect_version}, but the conversation is at {version}.")
