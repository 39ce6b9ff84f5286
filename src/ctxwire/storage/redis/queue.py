"""A Redis stream with a consumer group and a dead-letter stream. Every step is safe to repeat."""

from collections.abc import AsyncIterator
from typing import Any, Literal, NamedTuple

from ctxwire.storage.backend import erased_error
from ctxwire.storage.names import conversation_name, parse_address
from ctxwire.storage.redis.client import RedisClient, Script
from ctxwire.storage.redis.directory import Directory
from ctxwire.storage.redis.keys import key_in
from ctxwire.storage.redis.lane import Word

Action = Literal["finish", "postpone", "bury", "retry", "discard"]

# The whole queue is in one bucket, so that one script can reach all its keys.
_BUCKET = 0
_WAITING = key_in(_BUCKET, "results-waiting")
_DEAD = key_in(_BUCKET, "results-dead")
_BODIES = key_in(_BUCKET, "results-bodies")
# In the order that the queue's prelude.lua names them.
_KEYS = [_WAITING, _DEAD, _BODIES, key_in(_BUCKET, "results-size"), key_in(_BUCKET, "results-owners")]
# Few enough that listing them does not hold up Redis.
_DEAD_LETTERS_PER_CALL = 500

_PRELUDES = ["queue/prelude"]
_PUBLISH = Script("queue/publish", _PRELUDES)
_TAKE = Script("queue/take", _PRELUDES)
_SETTLE = Script("queue/settle", _PRELUDES)
_ERASE = Script("queue/erase", _PRELUDES)


class Event(NamedTuple):
    """A queued event. `entry` is its place in a stream, and `published` is in seconds by Redis's clock."""

    entry: str
    id: str
    address: str
    published: int
    reason: str = ""


class Stream:
    def __init__(self, client: RedisClient, directory: Directory) -> None:
        self._client = client
        self._directory = directory

    async def publish(self, event_id: str, address: str, body: bytes, most: int, most_bytes: int) -> bool:
        """Adds an event. Returns False if the queue is full."""
        return bool(await self._run(_PUBLISH, event_id, address, body, most, most_bytes, replicated=True) == b"ok")

    async def withdraw_if_erased(self, event_id: str, address: str, minted_at: int) -> None:
        """Takes an event back, and raises, if its conversation was erased after its context token was minted.

        It is called after publishing, so that either this sees an erasure, or that erasure sees the event.
        """
        if minted_at <= await self._directory.erased_at(conversation_name(parse_address(address))):
            await self._run(_ERASE, address, event_id, replicated=True)
            raise erased_error()

    async def erase(self, address_start: str) -> None:
        """Removes the events and dead letters whose address begins so."""
        await self._run(_ERASE, address_start, "", replicated=True)

    async def take(self, count: int, abandoned_after: float | None) -> tuple[list[Event], int]:
        """Returns some events, and how often they have been taken now.

        With `abandoned_after=None`, it takes only those that nobody has had.
        """
        idle = "" if abandoned_after is None else int(abandoned_after * 1000)
        entries, deliveries = await self._run(_TAKE, idle, count)
        return list(map(_to_event, entries)), deliveries

    async def body(self, event: Event) -> bytes | None:
        body: bytes | None = await self._client.command(_BUCKET, "HGET", _BODIES, event.id)
        return body

    async def settle(self, action: Action, event: Event, reason: str = "") -> bool:
        """Returns False if the event was settled already."""
        return bool(await self._run(_SETTLE, action, event.entry, reason))

    async def count_waiting(self) -> int:
        return int(await self._client.command(_BUCKET, "XLEN", _WAITING))

    async def count_dead(self) -> int:
        return int(await self._client.command(_BUCKET, "XLEN", _DEAD))

    async def dead(self) -> AsyncIterator[Event]:
        start = "-"
        while True:
            page = await self._client.command(_BUCKET, "XRANGE", _DEAD, start, "+", "COUNT", _DEAD_LETTERS_PER_CALL)
            if not page:
                return
            for event in map(_to_event, page):
                start = f"({event.entry}"
                yield event

    async def _run(self, script: Script, *arguments: Word, replicated: bool = False) -> Any:
        return await self._client.run(script, _BUCKET, _KEYS, arguments, replicated=replicated)


def _to_event(entry: list[Any]) -> Event:
    place, fields = entry
    # Names and values alternate, and only a dead letter has a reason.
    event_id, address, published, *reason = (value.decode() for value in fields[1::2])
    return Event(place.decode(), event_id, address, int(published), *reason)
