"""What a storage backend must do. Backends keep bytes, and know nothing of messages.

Times are whole milliseconds since the epoch.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from ctxwire.errors import CtxwireError, IdempotencyConflict, TurnLost, VersionConflict
from ctxwire.model.identity import Address

FORMAT_VERSION = 1
# Seconds that one call may take, retries included.
DEADLINE = 4.0

Clock = Callable[[], float]
LeaseAction = Literal["acquire", "take_over", "renew", "check", "release"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Write:
    """One atomic step. Each entry takes the next version, and a field set to None is deleted."""

    # Random. The id of the write that creates a conversation is its incarnation.
    id: str
    key: bytes
    digest: bytes
    entries: Sequence[bytes]
    fields: Mapping[str, bytes | None] = field(default_factory=dict)
    artifacts: Mapping[str, bytes] = field(default_factory=dict)
    turns: int = 0
    tokens: int = 0
    rewind_to: int | None = None
    turn_id: str | None = None
    expect_version: int | None = None
    expect_fields: Mapping[str, bytes | None] = field(default_factory=dict)


class Receipt(NamedTuple):
    """The write that holds the idempotency key, and the version of its last entry."""

    write_id: str
    version: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Read:
    """Up to `limit` entries between two versions, from the oldest or the newest end. `fields=None` is all."""

    after: int = 0
    before: int | None = None
    limit: int = 0
    newest: bool = False
    fields: Sequence[str] | None = ()
    artifacts: Sequence[str] = ()
    renew: bool = True


class StoredEntry(NamedTuple):
    version: int
    stored_at: int
    body: bytes


@dataclass(frozen=True, slots=True, kw_only=True)
class Page:
    """What a Read asked for, all as of one version. Entries are oldest first."""

    incarnation: str
    version: int
    created_at: int
    updated_at: int
    expires_at: int
    turns: int
    tokens: int
    # "to-at," for each rewind: the entry at version `at` hides the messages between the two.
    rewinds: str
    entries: list[StoredEntry]
    fields: dict[str, bytes]
    artifacts: dict[str, bytes]


class Backend(Protocol):
    """Each call is atomic, safe to repeat, and raises StoreUnavailable if it has no answer by the deadline."""

    async def write(self, address: Address, write: Write) -> Receipt:
        """Checks the key, the turn and the expectations, in that order. Then writes all, or nothing."""

    async def read(self, address: Address, read: Read) -> Page | None:
        """None if there is no such conversation."""

    async def lease(self, address: Address, action: LeaseAction, turn_id: str, duration: int) -> bool:
        """Whether `turn_id` holds the turn now or, for a release, held it until now."""

    async def swap(self, key: str, expected: bytes | None, value: bytes | None, duration: int) -> bytes | None:
        """Sets a cache entry if it is as expected. Returns what it holds afterwards."""

    async def forget(self, key: str) -> None:
        """Deletes a cache entry."""

    async def close(self) -> None: ...


class FieldChanged(VersionConflict):
    """A field is not as the write expected."""


def refusal(reason: str, write: Write, version: int) -> CtxwireError:
    match reason:
        case "key":
            return IdempotencyConflict("This idempotency key was already used for other content.")
        case "turn":
            return TurnLost("The turn ran out or was taken over, so nothing was written.")
        case "field":
            return FieldChanged("Another writer changed the field.")
        case "rewind":
            return VersionConflict(f"Cannot rewind to {write.rewind_to}: the conversation is at version {version}.")
        case _:
            return VersionConflict(f"Expected version {write.expect_version}, but the conversation is at {version}.")
