"""One connection that all tasks of an event loop share. The commands of one loop tick go out together."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import hiredis
from redis import exceptions
from redis.asyncio.connection import AbstractConnection, DefaultParser

Word = bytes | str | int

# A server that is up answers much sooner, and one that is down must not hold up a shutdown.
_GOODBYE_SECONDS = 1
# After a failover the same host name leads to another server, so a read-only one ends the connection too.
_FATAL = (exceptions.ConnectionError, exceptions.ReadOnlyError)


class Lane(asyncio.Protocol):
    """A connection that ends at its first failure, and fails what is unanswered. It retries nothing.

    redis-py connects and logs in. The lane then takes the socket over, so that a reply goes straight to its caller.
    """

    def __init__(self, connection: AbstractConnection, timeout: float, on_end: Callable[[], object]) -> None:
        self._connection = connection
        self._timeout = timeout
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._unsent: list[bytes] = []
        self._unanswered: deque[tuple[float, asyncio.Future[Any]]] = deque()
        self._closing_command: tuple[tuple[Word, ...], asyncio.Future[Any]] | None = None
        self._replies = hiredis.Reader(protocolError=exceptions.InvalidResponse, replyError=DefaultParser.parse_error)
        self._answered_at = 0.0
        self._watchdog: asyncio.TimerHandle | None = None
        # It is set while the lane is open.
        self._transport: asyncio.WriteTransport | None = None
        self._first_protocol = asyncio.BaseProtocol()
        self._is_crowded = False
        self._ended = False
        self.task = self._loop.create_task(self._run(), context=contextvars.Context())

    def ask(self, words: tuple[Word, ...]) -> asyncio.Future[Any]:
        """Sends a command. While commands come one at a time, it goes out at once, which saves it a tick."""
        self._is_crowded |= bool(self._unanswered)
        reply = self._queue(words)
        if not self._is_crowded:
            self._flush()
        elif len(self._unsent) == 1:
            self._loop.call_soon(self._flush)
        return reply

    async def ask_and_then(self, words: tuple[Word, ...], closing: tuple[Word, ...]) -> list[Any]:
        """Returns the answers to both commands. `closing` is sent once, after all the commands of this tick."""
        if self._closing_command is None:
            shared = self._loop.create_future()
            # All who asked may have left before it fails.
            shared.add_done_callback(asyncio.Future.exception)
            self._closing_command = closing, shared
        _, shared = self._closing_command
        if not self._unsent:
            self._loop.call_soon(self._flush)
        answer = await self._queue(words)
        if not shared.done():
            # Not shield(), which since Python 3.14 logs a failure that comes after its caller has left.
            await asyncio.wait([shared])
        return [answer, shared.result()]

    def end(self, error: Exception) -> None:
        if self._ended:
            return
        self._ended = True
        self._transport = None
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

    def data_received(self, data: bytes) -> None:
        self._answered_at = self._loop.time()
        self._replies.feed(data)
        try:
            while not self._ended and (answer := self._replies.gets()) is not False:
                self._hand_over(answer)
        except exceptions.RedisError as error:
            self.end(error)

    def connection_lost(self, exc: Exception | None) -> None:
        self.end(exceptions.ConnectionError(f"The connection broke: {exc}" if exc else "Connection closed by server."))
        # redis-py waits for this when it disconnects.
        self._first_protocol.connection_lost(None)

    def _hand_over(self, answer: Any) -> None:
        if isinstance(answer, _FATAL):
            raise answer
        if not self._unanswered:
            raise exceptions.ConnectionError("It sent a reply that nobody had asked for.")
        _, reply = self._unanswered.popleft()
        if reply.done():
            return
        if isinstance(answer, Exception):
            reply.set_exception(answer)
        else:
            reply.set_result(answer)

    async def _run(self) -> None:
        error: Exception = exceptions.ConnectionError("The event loop is ending.")
        try:
            await self._connection.connect()  # type: ignore[no-untyped-call]
            self._take_over()
            # `end` cancels this.
            await self._loop.create_future()
        except Exception as failure:
            error = failure
        finally:
            self.end(error)
            # TLS says goodbye before it closes the socket, which a loop that is about to end would leave open.
            with suppress(TimeoutError, exceptions.RedisError, OSError):
                async with asyncio.timeout(_GOODBYE_SECONDS):
                    await self._connection.disconnect()

    def _take_over(self) -> None:
        # redis-py has no public name for its stream.
        stream = self._connection._writer  # noqa: SLF001
        if self._ended or stream is None or stream.is_closing():
            raise exceptions.ConnectionError("Connection closed by server.")
        self._transport = stream.transport
        self._first_protocol = stream.transport.get_protocol()
        stream.transport.set_protocol(self)
        self._flush()

    def _flush(self) -> None:
        # A transport that is closing is about to say why.
        if self._transport and not self._transport.is_closing():
            self._queue_closing_command()
            self._transport.write(b"".join(self._unsent))
            self._unsent.clear()
            self._is_crowded = len(self._unanswered) > 1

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
