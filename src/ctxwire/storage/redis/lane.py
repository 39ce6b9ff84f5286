"""One connection that all tasks of an event loop share. The commands of one loop tick go out together."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import hiredis
from redis import exceptions
from redis.asyncio.connection import AbstractConnection

Word = bytes | str | int

# Well below the size at which asyncio makes a writer wait.
_NEVER_WAITS_BELOW = 16 * 2**10
# A server that is up answers much sooner, and one that is down must not hold up a shutdown.
_GOODBYE_SECONDS = 1


class Lane:
    """A connection that ends at its first failure, and fails what is unanswered. It retries nothing."""

    def __init__(self, connection: AbstractConnection, timeout: float, on_end: Callable[[], object]) -> None:
        self._connection = connection
        self._timeout = timeout
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._unsent: list[bytes] = []
        self._unanswered: deque[tuple[float, asyncio.Future[Any]]] = deque()
        self._closing_command: tuple[tuple[Word, ...], asyncio.Future[Any]] | None = None
        self._has_unsent = asyncio.Event()
        self._answered_at = 0.0
        self._watchdog: asyncio.TimerHandle | None = None
        self._is_open = False
        self._ended = False
        self.task = self._loop.create_task(self._run(), context=contextvars.Context())

    async def ask(self, words: tuple[Word, ...]) -> Any:
        """Sends a command. With nothing else under way it goes out at once, which saves it a tick of the loop."""
        is_idle = not self._unanswered and self._is_open
        reply = self._queue(words)
        # A small write never waits, so no cancellation can come in the middle of it.
        if is_idle and len(self._unsent[0]) < _NEVER_WAITS_BELOW:
            try:
                await self._connection.send_packed_command(self._unsent.pop(), check_health=False)
            except exceptions.RedisError as error:
                self.end(error)
        else:
            self._has_unsent.set()
        return await reply

    async def ask_and_then(self, words: tuple[Word, ...], closing: tuple[Word, ...]) -> list[Any]:
        """Returns the answers to both commands. `closing` is sent once, after all the commands of this tick."""
        if self._closing_command is None:
            shared = self._loop.create_future()
            # All who asked may have left before it fails.
            shared.add_done_callback(asyncio.Future.exception)
            self._closing_command = closing, shared
        _, shared = self._closing_command
        self._has_unsent.set()
        answer = await self._queue(words)
        if not shared.done():
            # Not shield(), which since Python 3.14 logs a failure that comes after its caller has left.
            await asyncio.wait([shared])
        return [answer, shared.result()]

    def end(self, error: Exception) -> None:
        if self._ended:
            return
        self._ended = True
        self._is_open = False
        self._on_end()
        self._queue_closing_command()
        if self._watchdog:
            self._watchdog.cancel()
        for _, reply in self._unanswered:
            if not reply.done():
                reply.set_exception(error)
                # Its caller may have failed on an earlier reply already.
                reply.exception()
        if self.task is not asyncio.current_task():
            self.task.cancel()

    async def _run(self) -> None:
        error: Exception = exceptions.ConnectionError("The event loop is ending.")
        try:
            await self._connection.connect()  # type: ignore[no-untyped-call]
            self._is_open = True
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._write())
                await self._read()
        except* Exception as group:
            error = group.exceptions[0]
        finally:
            self.end(error)
            # TLS says goodbye before it closes the socket, which a loop that is about to end would leave open.
            with suppress(TimeoutError, exceptions.RedisError, OSError):
                async with asyncio.timeout(_GOODBYE_SECONDS):
                    await self._connection.disconnect()

    async def _write(self) -> None:
        while True:
            await self._has_unsent.wait()
            self._queue_closing_command()
            self._has_unsent.clear()
            batch = b"".join(self._unsent)
            self._unsent = []
            await self._connection.send_packed_command(batch, check_health=False)

    async def _read(self) -> None:
        while True:
            try:
                # The connection must not close by itself: the writer would open it again, with replies out of step.
                answer = await self._connection.read_response(disconnect_on_error=False)
            except exceptions.ReadOnlyError:
                # After a failover the same host name leads to another server.
                raise
            except exceptions.ResponseError as error:
                answer = error
            self._answered_at = self._loop.time()
            _, reply = self._unanswered.popleft()
            if reply.done():
                continue
            if isinstance(answer, Exception):
                reply.set_exception(answer)
            else:
                reply.set_result(answer)

    def _queue(self, words: tuple[Word, ...], reply: asyncio.Future[Any] | None = None) -> asyncio.Future[Any]:
        self._unsent.append(hiredis.pack_command(words))  # type: ignore[arg-type]
        reply = reply or self._loop.create_future()
        self._unanswered.append((self._loop.time(), reply))
        if self._watchdog is None:
            self._watch()
        return reply

    def _queue_closing_command(self) -> None:
        if self._closing_command:
            words, reply = self._closing_command
            self._closing_command = None
            self._queue(words, reply)

    def _watch(self) -> None:
        """Sets one timer for all calls. Silence ends the lane at half the timeout, which leaves time for a retry."""
        self._watchdog = None
        if not self._unanswered:
            return
        asked_at, _ = self._unanswered[0]
        silent_since = max(asked_at, self._answered_at)
        due = min(silent_since + self._timeout / 2, asked_at + self._timeout)
        if due > self._loop.time():
            self._watchdog = self._loop.call_at(due, self._watch, context=contextvars.Context())
        else:
            self.end(exceptions.TimeoutError("It did not answer."))
