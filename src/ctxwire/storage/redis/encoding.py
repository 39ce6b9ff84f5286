"""The forms that heads and records have in Redis."""

from typing import NotRequired, TypeGuard

from ctxwire.model.values import from_json
from ctxwire.storage.records import Head, StoredEntry, Tip


class RedisHead(Head):
    """A head as Redis has it, which also says how much is archived. Only a read adds its `rewinds`."""

    # The last entry that has left Redis, and is in the archive alone.
    base: int
    base_id: str
    # The last entry that the archive is known to have.
    archived: int
    archived_id: str
    # The run of Redis in which it was last checked against an archive. It has none until it meets one.
    epoch: NotRequired[str]
    has_unarchived_prompts: NotRequired[bool]
    # In microseconds, and as text, since Lua's JSON would round it.
    erased_at: NotRequired[str]


def is_from_redis(head: Head) -> TypeGuard[RedisHead]:
    return "base" in head


def base_of(head: RedisHead) -> Tip:
    return Tip(head["base"], head["base_id"])


def parse_head(state: bytes, expires_at: bytes | int) -> RedisHead:
    head: RedisHead = from_json(state)
    head["expires_at"] = int(expires_at)
    return head


def format_record(record: StoredEntry) -> bytes:
    return b"%d %b %b\n%b" % (record.stored_at, record.id.encode(), record.effects, record.body)


def parse_record(version: int, stored: bytes) -> StoredEntry:
    opening, _, body = stored.partition(b"\n")
    stored_at, entry_id, effects = opening.split(b" ", 2)
    return StoredEntry(version, int(stored_at), entry_id.decode(), effects, body)


def parse_records(first_version: int, stored: list[bytes]) -> list[StoredEntry]:
    return [parse_record(version, record) for version, record in enumerate(stored, first_version)]


def as_dict(flat: list[bytes]) -> dict[str, bytes]:
    """Reads a reply in which names and values alternate."""
    return {flat[index].decode(): flat[index + 1] for index in range(0, len(flat), 2)}
