"""Which conversations each user has in Redis, and when any were erased.

A user's conversations are spread over all slots, so no script can list one as it makes it. Instead a conversation is
enrolled before it is made. The directory may therefore name one that is not there, but never lacks one that is.
"""

import asyncio
import contextvars
import math
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import compress
from typing import Any

from ctxwire.errors import StoreUnavailable
from ctxwire.storage.backend import Erasure
from ctxwire.storage.names import user_key_in
from ctxwire.storage.redis.client import RedisClient, Script, in_batches
from ctxwire.storage.redis.keys import PARTS, bucket_in, bucket_of, conversation_keys, key_in, split_key
from ctxwire.storage.redis.lane import Word

_PRELUDES = ["directory/prelude"]
_ENROL = Script("directory/enrol", _PRELUDES)
_MEMBERS = Script("directory/members", _PRELUDES)
_MARK = Script("directory/mark", _PRELUDES)
_ADD = Script("directory/add", _PRELUDES)
_COMPLETE = Script("directory/complete", _PRELUDES)

# Users share a few lists, in the first buckets. A list for each could be evicted, and leave no sign.
_LISTS = 16
# Up to so many keys, walking them all takes no longer than a few writes.
_FEW_KEYS = 5000
# While the directory is incomplete, each new conversation would otherwise ask how many keys there are.
_SECONDS_BETWEEN_LOOKS = 10
# The pause of a caller that waits for another task's rebuild.
_SECONDS_BETWEEN_POLLS = 0.05
# Four members are examined for each that is added, so about a quarter of them name expired conversations.
_ENROLMENTS_PER_PRUNING = 32
_MEMBERS_PER_PRUNING = 128
# This bounds one script, during which Redis serves nobody else.
_MEMBERS_PER_CALL = 1000


class Directory:
    def __init__(self, client: RedisClient, *, replicated: bool) -> None:
        self._client = client
        self._replicated = replicated
        self._looked_at = -math.inf
        self._is_rebuilding = False
        self._prunings: dict[asyncio.AbstractEventLoop, asyncio.Task[None]] = {}

    async def enrol(self, name: str) -> int:
        """Lists a conversation. Returns when it or its user was last erased, or 0."""
        user = user_key_in(name)
        is_complete, times = await self._run(
            _ENROL, _list_of(user), user, name, _new_tag(), replicated=self._replicated
        )
        if not is_complete:
            await self._rebuild_if_quick()
        # By chance, so that processes which make only a few conversations each do their share.
        if secrets.randbelow(_ENROLMENTS_PER_PRUNING) == 0:
            self._start_pruning(_list_of(user))
        return _latest(times)

    async def erased_at(self, name: str) -> int:
        user = user_key_in(name)
        bucket = _list_of(user)
        return _latest(await self._client.command(bucket, "HMGET", key_in(bucket, "erasures"), user, name))

    async def mark(self, erasure: Erasure) -> None:
        """Puts an erasure on record. From now on, whoever enrols what was erased learns of it."""
        bucket = _list_of(erasure.user_key)
        await self._run(_MARK, bucket, erasure.subject, erasure.at, replicated=self._replicated)

    async def names(self, user_key: str) -> list[str]:
        return names_in(await self.members(user_key))

    async def members(self, user_key: str, name: str | None = None) -> list[bytes]:
        """Returns the members for one conversation, or for all of a user's."""
        while True:
            is_complete, members = await self._run(_MEMBERS, _list_of(user_key), name or user_key)
            if is_complete or name:
                return list(members)
            if self._is_rebuilding:
                await asyncio.sleep(_SECONDS_BETWEEN_POLLS)
            else:
                await self.rebuild()

    async def remove(self, user_key: str, members: Iterable[bytes]) -> None:
        """Removes members. A conversation that was enrolled again since they were read has another tag, and stays."""
        await self._remove_from(_list_of(user_key), members)

    async def rebuild(self) -> int:
        """Makes the lists whole again. Returns how many conversations there are."""
        self._is_rebuilding = True
        try:
            tag = _new_tag()
            began = f"!{tag}"
            await in_batches(self._add(bucket, [began]) for bucket in range(_LISTS))
            names = await self.walk()
            lists = defaultdict(list)
            for name in names:
                lists[_list_of(user_key_in(name))].append(f"{name} {tag}")
            for bucket, members in lists.items():
                await self._add(bucket, members)
            await in_batches(self._run(_COMPLETE, bucket, began) for bucket in range(_LISTS))
            return len(names)
        finally:
            self._is_rebuilding = False

    async def walk(self) -> list[str]:
        """Walks all keys, and returns every conversation of which Redis has a trace."""
        names = set()
        for key in await self._client.scan(key_in("*", "*")):
            name, part = split_key(key)
            if part in PARTS and name.count(":") == 1:
                names.add(name)
            elif part == "only-copies":
                # One whose keys were all evicted is named here alone.
                members = await self._client.command(bucket_in(key), "ZRANGE", key, 0, -1)
                names.update(member.decode() for member in members)
        return sorted(names)

    async def prune(self, bucket: int) -> None:
        """Removes, from a sample of one list, the members whose conversations have expired."""
        sample = await self._client.command(bucket, "ZRANDMEMBER", key_in(bucket, "directory"), _MEMBERS_PER_PRUNING)
        members = [member for member in sample if not member.startswith(b"!")]
        expired = await in_batches(self._has_expired(_name_in(member)) for member in members)
        await self._remove_from(bucket, compress(members, expired))

    async def close(self) -> None:
        task = self._prunings.get(asyncio.get_running_loop())
        if task:
            task.cancel()
            await asyncio.wait([task])

    async def _has_expired(self, name: str) -> bool:
        bucket, keys = conversation_keys(name)
        # One that is about to be made has its ticket, which is one of these parts.
        if await self._client.command(bucket, "EXISTS", *keys[: len(PARTS)]):
            return False
        # One whose keys were all evicted stays listed, so that an export reports it and an erasure frees its id.
        # One that expired leaves this set when the next conversation is made in its bucket.
        return await self._client.command(bucket, "ZSCORE", key_in(bucket, "only-copies"), name) is None

    async def _rebuild_if_quick(self) -> None:
        """A new Redis gets its directory while it is small. A large one gets it when somebody first needs it."""
        if time.monotonic() - self._looked_at < _SECONDS_BETWEEN_LOOKS:
            return
        self._looked_at = time.monotonic()
        with suppress(StoreUnavailable):
            if await self._client.command(0, "DBSIZE") < _FEW_KEYS:
                await self.rebuild()

    def _start_pruning(self, bucket: int) -> None:
        """Prunes in the background, since that asks every shard, and one may be down."""

        async def run() -> None:
            with suppress(StoreUnavailable):
                await self.prune(bucket)

        loop = asyncio.get_running_loop()
        if loop not in self._prunings:
            self._prunings[loop] = loop.create_task(run(), context=contextvars.Context())
            self._prunings[loop].add_done_callback(lambda _: self._prunings.pop(loop))

    async def _add(self, bucket: int, members: list[str]) -> None:
        for start in range(0, len(members), _MEMBERS_PER_CALL):
            await self._run(_ADD, bucket, *members[start : start + _MEMBERS_PER_CALL])

    async def _remove_from(self, bucket: int, members: Iterable[bytes]) -> None:
        await in_batches(self._client.command(bucket, "ZREM", key_in(bucket, "directory"), each) for each in members)

    async def _run(self, script: Script, bucket: int, *arguments: Word, replicated: bool = False) -> Any:
        keys = key_in(bucket, "directory"), key_in(bucket, "erasures")
        return await self._client.run(script, bucket, keys, arguments, replicated=replicated)


def names_in(members: Iterable[bytes]) -> list[str]:
    return sorted(set(map(_name_in, members)))


def _name_in(member: bytes) -> str:
    return member.decode().partition(" ")[0]


def _list_of(user_key: str) -> int:
    return bucket_of(user_key) % _LISTS


def _new_tag() -> str:
    return secrets.token_urlsafe(6)


def _latest(times: Iterable[bytes | None]) -> int:
    return max(int(at or 0) for at in times)
