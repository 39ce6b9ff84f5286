"""Runs scripts on the right server, from any event loop, with retries and one deadline."""

import asyncio
import contextvars
import hashlib
import itertools
import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from importlib import resources
from typing import Any, TypeVar

from redis import exceptions

from ctxwire.errors import ConversationDamaged, StoreUnavailable
from ctxwire.storage.backoff import reconnection_pauses
from ctxwire.storage.redis.keys import BUCKETS
from ctxwire.storage.redis.lane import Lane, Word
from ctxwire.storage.redis.permissions import explained
from ctxwire.storage.redis.replicas import Replicas
from ctxwire.storage.redis.topology import Layout, discover
from ctxwire.storage.redis.url import RedisUrl, Server

T = TypeVar("T")

# Errors that a failover, a restart or a moving slot causes, and that are retried.
_PASSING = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.ClusterDownError,
    # A bucket that is moving is waited for. A script with several keys could not follow it halfway.
    exceptions.AskError,
    exceptions.TryAgainError,
)
_PASSING_CODES = ("NOREPLICAS", "BUSY", "UNBLOCKED")
# After a planned failover the old primary goes on accepting writes for some seconds, and loses them.
_ASK_SENTINELS_EVERY = 0.5
# More calls at once would keep the other callers of a connection waiting.
_AT_ONCE = 500
# A step of a scan that looks at so many keys holds Redis up for a few milliseconds.
_KEYS_PER_SCAN = 5000
# A write waits this share of the timeout for replicas, so that Redis answers before the lane gives up on it.
_WAIT_SHARE = 0.25


class Script:
    """A file of the folder lua/, with its preludes put before it."""

    def __init__(self, name: str, preludes: Sequence[str] = ("prelude",)) -> None:
        # The first line holds the script's flags, and must stay first.
        flags, _, body = _read_lua(name).partition("\n")
        self.source = "\n".join([flags, *map(_read_lua, preludes), body])
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()


def _read_lua(name: str) -> str:
    return (resources.files("ctxwire.storage.redis") / "lua" / f"{name}.lua").read_text("utf-8")


class RedisClient:
    """Sends only what is safe to repeat, since a command whose reply was lost is sent again.

    A command that is `replicated` waits for so many `replicas`. With None, it waits for one if its primary has any.
    """

    def __init__(self, url: str, timeout: float, replicas: int | None) -> None:
        self.url = RedisUrl.parse(url)
        self.replicas = replicas
        self._found_replicas = Replicas(self.ask)
        self._timeout = timeout
        self._layout: Layout = [None] * BUCKETS
        self._layout_due = math.inf
        # A connection is bound to its loop. Calls that wait for replicas have their own, so that reads do not wait.
        self._lanes: dict[tuple[asyncio.AbstractEventLoop, Server, bool], Lane] = {}
        self._lane_tasks: set[asyncio.Task[None]] = set()
        self._discoveries: dict[asyncio.AbstractEventLoop, asyncio.Task[None]] = {}

    @property
    def is_cluster(self) -> bool:
        """It is known once a command has been sent."""
        return bool(self.url.nodes)

    async def is_one_server(self) -> bool:
        if not any(self._layout):
            await self.layout()
        return not self.is_cluster

    def run(
        self, script: Script, bucket: int, keys: Sequence[Word], arguments: Sequence[Word], *, replicated: bool = False
    ) -> Awaitable[Any]:
        return self._retrying(lambda: self.run_on(self._owner(bucket), script, keys, arguments, replicated))

    async def command(self, bucket: int, *words: Word, replicated: bool = False) -> Any:
        return await self._retrying(lambda: self.ask(self._owner(bucket), words, replicated))

    async def on_primaries(self, work: Callable[[Server, list[int]], Awaitable[T]]) -> list[T | StoreUnavailable]:
        """Runs `work` for each primary and its buckets. One that is down does not hold up the answers of the rest."""

        async def for_owner_of(buckets: list[int]) -> T | StoreUnavailable:
            try:
                return await self._retrying(lambda: work(self._owner(buckets[0]), buckets))
            except StoreUnavailable as error:
                return error

        shares: dict[Server | None, list[int]] = {}
        layout = self._layout if any(self._layout) else await self.layout()
        for bucket, owner in enumerate(layout):
            shares.setdefault(owner, []).append(bucket)
        return await asyncio.gather(*map(for_owner_of, shares.values()))

    async def scan(self, pattern: str) -> set[bytes]:
        """Returns all keys that match. It begins again if buckets moved meanwhile, since it could then miss one."""
        while True:
            layout = await self.layout()
            one_bucket_of = {owner: bucket for bucket, owner in enumerate(layout)}
            keys: set[bytes] = set()
            for bucket in one_bucket_of.values():
                keys |= await self._scan_owner_of(bucket, pattern)
            if layout == await self.layout():
                return keys

    async def layout(self) -> Layout:
        await self._retrying(self._rediscover)
        return self._layout

    async def run_on(
        self, server: Server, script: Script, keys: Sequence[Word], arguments: Sequence[Word], replicated: bool = False
    ) -> Any:
        try:
            try:
                return await self.ask(server, ("EVALSHA", script.sha, len(keys), *keys, *arguments), replicated)
            except exceptions.NoScriptError:
                return await self.ask(server, ("EVAL", script.source, len(keys), *keys, *arguments), replicated)
        except exceptions.ResponseError as error:
            raise explained(error, script.source) from None

    def ask(self, server: Server, words: tuple[Word, ...], replicated: bool = False) -> Awaitable[Any]:
        """Makes one attempt, which raises the errors of redis-py."""
        if not replicated:
            return self._lane(server, waits=False).ask(words)
        wanted = self._found_replicas.known(server) if self.replicas is None else self.replicas
        if wanted == 0:
            return self._lane(server, waits=False).ask(words)
        return self._ask_and_wait(server, words, wanted)

    async def close(self) -> None:
        """Closes this loop's connections. Those of another loop close when that loop ends."""
        loop = asyncio.get_running_loop()
        discovery = self._discoveries.get(loop)
        if discovery:
            discovery.cancel()
            await asyncio.wait([discovery])
        # A copy, since event loops in other threads may change the dictionary.
        lanes = [lane for (its_loop, _, _), lane in self._lanes.copy().items() if its_loop is loop]
        for lane in lanes:
            lane.end(exceptions.ConnectionError("The store was closed."))
        # Also those that ended earlier, and may still be closing their sockets.
        ending = [task for task in self._lane_tasks.copy() if task.get_loop() is loop]
        if ending:
            await asyncio.wait(ending)

    async def _scan_owner_of(self, bucket: int, pattern: str) -> set[bytes]:
        keys: set[bytes] = set()
        cursor = b"0"
        last_lane = None

        async def step() -> None:
            nonlocal cursor, last_lane
            lane = self._lane(self._owner(bucket), waits=False)
            if lane is not last_lane:
                # A cursor means nothing to a server that has restarted, or to its successor.
                cursor = b"0"
                last_lane = lane
            cursor, found = await lane.ask(("SCAN", cursor, "MATCH", pattern, "COUNT", _KEYS_PER_SCAN))
            keys.update(found)

        await self._retrying(step)
        while cursor != b"0":
            await self._retrying(step)
        return keys

    async def _ask_and_wait(self, server: Server, words: tuple[Word, ...], wanted: int | None) -> Any:
        if wanted is None:
            wanted = await self._found_replicas.find(server)
        if not wanted:
            return await self.ask(server, words)
        # WAIT covers the writes of its own connection, so one serves the whole batch.
        wait = "WAIT", wanted, max(1, int(self._timeout * 1000 * _WAIT_SHARE))
        try:
            answer, copies = await self._lane(server, waits=True).ask_and_then(words, wait)
        except exceptions.TimeoutError as error:
            raise exceptions.TimeoutError("It did not answer, or no replica confirmed the write.") from error
        if copies < wanted:
            raise exceptions.TryAgainError(f"{copies} of the {wanted} required replicas confirmed the write.")
        return answer

    async def _retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        started = asyncio.get_running_loop().time()
        if started > self._layout_due:
            self._discovery()
        try:
            # No timer of its own, which would cost a tenth of the call: the lane bounds the first attempt.
            return await attempt()
        except (exceptions.RedisError, OSError) as error:
            failure = _unless_lasting(error)
        try:
            async with asyncio.timeout_at(started + self._timeout):
                for pause in reconnection_pauses():
                    await asyncio.sleep(pause)
                    try:
                        await self._rediscover()
                    except (exceptions.RedisError, OSError) as error:
                        failure = _unless_lasting(error)
                        # With its sentinels away, the primary may well be where it was.
                        if not (self.url.primary_name and any(self._layout)):
                            continue
                    try:
                        return await attempt()
                    except (exceptions.RedisError, OSError) as error:
                        failure = _unless_lasting(error)
        except TimeoutError:
            pass
        raise StoreUnavailable(f"Redis was unavailable for {self._timeout:g} seconds: {failure}") from failure

    def _owner(self, bucket: int) -> Server:
        owner = self._layout[bucket]
        if owner is None:
            raise exceptions.TryAgainError("No server has answered for this conversation.")
        return owner

    def _lane(self, server: Server, waits: bool) -> Lane:
        key = asyncio.get_running_loop(), server, waits
        lane = self._lanes.get(key)
        if lane is None:
            lane = Lane(self.url.connection(server), self._timeout, on_end=lambda: self._lanes.pop(key))
            self._lanes[key] = lane
            self._lane_tasks.add(lane.task)
            lane.task.add_done_callback(self._lane_tasks.discard)
        return lane

    async def _rediscover(self) -> None:
        discovery = self._discovery()
        # Not a plain await, which would pass this caller's cancellation on to the others.
        await asyncio.wait([discovery])
        if discovery.cancelled():
            raise exceptions.ConnectionError("The store was closed.")
        discovery.result()

    def _discovery(self) -> asyncio.Task[None]:
        """Returns the task that asks for the layout. There is one at a time, however many calls have failed."""
        loop = asyncio.get_running_loop()

        async def run() -> None:
            self._layout = await discover(self.url, self._layout, self.ask)

        def forget(task: asyncio.Task[None]) -> None:
            del self._discoveries[loop]
            if not task.cancelled():
                task.exception()

        if loop not in self._discoveries:
            if self.url.primary_name:
                self._layout_due = loop.time() + _ASK_SENTINELS_EVERY
            self._discoveries[loop] = loop.create_task(run(), context=contextvars.Context())
            self._discoveries[loop].add_done_callback(forget)
        return self._discoveries[loop]


async def in_batches(calls: Iterable[Awaitable[Any]]) -> list[Any]:
    """Gathers the answers to calls, of which it makes only some at a time."""
    answers: list[Any] = []
    remaining = iter(calls)
    while True:
        batch = list(itertools.islice(remaining, _AT_ONCE))
        if not batch:
            return answers
        answers += await asyncio.gather(*batch)


def _unless_lasting(error: Exception) -> Exception:
    """Returns an error that may pass. For any other, it raises the error of ctxwire that the caller should see."""
    if str(error).startswith("DAMAGED"):
        raise ConversationDamaged(
            "Redis has lost a part of this conversation, and no archive has it. Erase it to use its id again. "
            "To prevent this, add an archive or set maxmemory-policy to noeviction."
        ) from error
    passing = isinstance(error, (*_PASSING, OSError)) or str(error).startswith(_PASSING_CODES)
    if not passing or isinstance(error, exceptions.AuthenticationError):
        raise StoreUnavailable(f"Redis failed: {error}") from error
    return error
