"""Runs scripts on Redis from any event loop, with retries and one deadline."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Sequence
from importlib import resources
from typing import Any

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis

from ctxwire.errors import InvalidConfig, StoreUnavailable
from ctxwire.storage.backend import DEADLINE

Argument = bytes | str | int

_PAUSES_BEFORE_RETRY = (0, 0.05, 0.2, 0.5)
_MAX_CONNECTIONS = 32


class Script:
    def __init__(self, name: str) -> None:
        folder = resources.files("ctxwire.storage") / "lua"
        # The first line holds the script's flags, and must stay first.
        flags, _, body = (folder / f"{name}.lua").read_text("utf-8").partition("\n")
        self.source = f"{flags}\n{(folder / 'prelude.lua').read_text('utf-8')}\n{body}"
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()


class RedisClient:
    def __init__(self, url: str) -> None:
        self._url = url
        # A redis-py client is bound to the loop that first used it.
        self._clients: dict[asyncio.AbstractEventLoop, tuple[Redis, AsyncGenerator[None, None]]] = {}
        try:
            self._new_pool().make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError) as error:
            raise InvalidConfig(f"The Redis URL is wrong: {error}") from None

    async def run(self, script: Script, keys: Sequence[str], arguments: Sequence[Argument]) -> Any:
        try:
            return await self.command("EVALSHA", script.sha, len(keys), *keys, *arguments)
        except StoreUnavailable as error:
            if not isinstance(error.__cause__, exceptions.NoScriptError):
                raise
        return await self.command("EVAL", script.source, len(keys), *keys, *arguments)

    async def command(self, *words: Argument) -> Any:
        """Only for commands that are safe to repeat: one whose reply was lost is sent again."""
        client = await self._client()
        try:
            async with asyncio.timeout(DEADLINE):
                for pause in _PAUSES_BEFORE_RETRY:
                    try:
                        return await client.execute_command(*words)  # type: ignore[no-untyped-call]
                    except exceptions.AuthenticationError:
                        raise
                    except exceptions.ConnectionError:
                        await asyncio.sleep(pause)
                return await client.execute_command(*words)  # type: ignore[no-untyped-call]
        except TimeoutError as error:
            raise StoreUnavailable(f"Redis did not answer within {DEADLINE:g} seconds.") from error
        except (exceptions.RedisError, OSError) as error:
            raise StoreUnavailable(f"Redis failed: {error}") from error

    async def close(self) -> None:
        """Closes this loop's connections. Those of another loop close when that loop ends."""
        if held := self._clients.get(asyncio.get_running_loop()):
            await held[1].aclose()

    def _new_pool(self) -> BlockingConnectionPool:
        # The deadline replaces the socket timeouts, which cost throughput and can swallow a cancellation.
        pool = BlockingConnectionPool.from_url(
            self._url,
            max_connections=_MAX_CONNECTIONS,
            timeout=None,
            socket_timeout=None,
            socket_connect_timeout=None,
        )
        # Stored values are not text, whatever a URL shared with other code says.
        pool.connection_kwargs["decode_responses"] = False
        return pool

    async def _client(self) -> Redis:
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            for other in [other for other in list(self._clients) if other.is_closed()]:
                self._clients.pop(other, None)
            client = Redis.from_pool(self._new_pool())
            self._clients[loop] = client, (closer := self._close_with(loop, client))
            await anext(closer)
        return self._clients[loop][0]

    async def _close_with(self, loop: asyncio.AbstractEventLoop, client: Redis) -> AsyncGenerator[None, None]:
        # A loop finishes its suspended generators before it closes. It offers no other hook for that moment.
        try:
            yield
        finally:
            self._clients.pop(loop, None)
            await client.aclose()
