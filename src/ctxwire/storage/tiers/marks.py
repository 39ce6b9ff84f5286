"""Finds the conversations that Redis has marked for an archiver."""

import json
from typing import NamedTuple

from ctxwire.errors import StoreUnavailable
from ctxwire.storage.redis.client import RedisClient, Script, in_batches
from ctxwire.storage.redis.keys import key_in
from ctxwire.storage.redis.url import Server

_BUCKETS = Script("buckets")


class Marked(NamedTuple):
    names: list[str]
    # The error of a server that could not say. The names are then those of the other servers.
    failure: StoreUnavailable | None


class Marks:
    """The sorted set called `key` in every bucket. It has names, scored by the time of their marking."""

    def __init__(self, client: RedisClient, key: str) -> None:
        self._client = client
        self._key = key

    async def find(self, waited: int | None = None) -> Marked:
        """Returns those that were marked at least `waited` milliseconds ago, or all."""

        async def on_server(server: Server, buckets: list[int]) -> list[str]:
            now, busy = await self._busy_buckets(server, buckets)
            until = "+inf" if waited is None else now - waited
            lists = await in_batches(
                self._client.command(bucket, "ZRANGEBYSCORE", key_in(bucket, self._key), 0, until) for bucket in busy
            )
            return [name.decode() for names in lists for name in names]

        names = []
        failure = None
        for answer in await self._client.on_primaries(on_server):
            if isinstance(answer, StoreUnavailable):
                failure = failure or answer
            else:
                names += answer
        return Marked(names, failure)

    async def lag(self) -> tuple[int, int]:
        """Returns how many are marked, and the milliseconds that the first of them has waited."""

        async def in_bucket(bucket: int, now: int) -> tuple[int, int]:
            key = key_in(bucket, self._key)
            first = await self._client.command(bucket, "ZRANGE", key, 0, 0, "WITHSCORES")
            count = await self._client.command(bucket, "ZCARD", key)
            waited = now - int(float(first[1])) if first else 0
            return count, waited

        async def on_server(server: Server, buckets: list[int]) -> list[tuple[int, int]]:
            now, busy = await self._busy_buckets(server, buckets)
            return await in_batches(in_bucket(bucket, now) for bucket in busy)

        total = 0
        longest = 0
        for answer in await self._client.on_primaries(on_server):
            if isinstance(answer, StoreUnavailable):
                raise answer
            for count, waited in answer:
                total += count
                longest = max(longest, waited)
        return total, longest

    async def _busy_buckets(self, server: Server, buckets: list[int]) -> tuple[int, list[int]]:
        """Returns the server's time, and those of its buckets that may have marks."""
        before, _, after = key_in("#", self._key).partition("#")
        call = json.dumps({"buckets": buckets, "before": before, "after": after})
        now, busy = await self._client.run_on(server, _BUCKETS, (), [call])
        return now, busy
