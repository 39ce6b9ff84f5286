"""Reads a caller's body within limits, and notices when the caller leaves."""

import asyncio
from collections.abc import AsyncIterator

from starlette.types import Receive, Scope

from ctxwire.model.limits import check_limit
from ctxwire.proxy.errors import CallerLeft, GatewayTimeout, RequestTimeout
from ctxwire.proxy.http.delivery import set_patience

# The seconds after which a task watches for the caller's leaving. Most requests are over by then, and need none.
_WATCH_AFTER = 0.05


class Caller:
    """The caller's side of one HTTP request.

    `async with` cancels its block when the caller leaves or its body fails, and raises why. It can be entered again.
    `limit` is the most bytes of the body, and `patience` the seconds to wait for each piece of it.
    """

    def __init__(self, scope: Scope, receive: Receive, limit: int, patience: float) -> None:
        self._receive = receive
        self._limit = limit
        self._patience = patience
        set_patience(scope, patience)
        for name, value in scope["headers"]:
            if name == b"content-length":
                check_limit("The body", int(value), "bytes", limit)
        self._size = 0
        self._has_more = True
        self._waits_for_upstream = False
        self._may_leave = False
        # A timeout with no deadline. Giving it one is how the block is cancelled.
        self._block: asyncio.Timeout | None = None
        self._failure: Exception | None = None
        # The timer or the task that would make the block fail.
        self._watcher: asyncio.TimerHandle | asyncio.Task[None] | None = None

    async def __aenter__(self) -> None:
        if self._failure:
            # It came as the block before this one was ending.
            raise self._failure
        self._block = await asyncio.timeout(None).__aenter__()
        self._restart_watcher()

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        block = self._block
        self._block = None
        assert block
        if self._watcher:
            self._watcher.cancel()
        try:
            await block.__aexit__(kind, error, None)
        except TimeoutError as expired:
            error = expired
        if self._failure and isinstance(error, Exception):
            raise self._failure from None

    def interrupt(self, error: Exception) -> None:
        """Has the block that is open raise `error`, or else the next one."""
        self._fail(error)
        self._failure = self._failure or error

    def let_go(self) -> None:
        """Lets the blocks go on after the caller has left. Its body has been read."""
        self._may_leave = True

    async def body(self) -> bytes | AsyncIterator[bytes]:
        """Returns the body if it has all arrived, and otherwise its pieces, each read when the last has been taken."""
        first = await self._next_piece()
        return self._pieces(first) if self._has_more else first

    async def whole_body(self) -> bytes:
        pieces = []
        while self._has_more:
            pieces.append(await self._next_piece())
        return b"".join(pieces)

    async def _pieces(self, piece: bytes) -> AsyncIterator[bytes]:
        while self._has_more:
            self._waits_for_upstream = True
            yield piece
            self._waits_for_upstream = False
            try:
                piece = await self._next_piece()
            except Exception as error:
                # This runs in a task of aiohttp's, which would report a connection error.
                self._fail(error)
                raise
        yield piece

    async def _next_piece(self) -> bytes:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise CallerLeft
        piece: bytes = message.get("body", b"")
        self._size += len(piece)
        check_limit("The body so far", self._size, "bytes", self._limit)
        self._has_more = message.get("more_body", False)
        self._restart_watcher()
        return piece

    def _restart_watcher(self) -> None:
        """Watches for the next piece to be late or, once the body has ended, for the caller to leave."""
        if self._watcher:
            self._watcher.cancel()
        if self._block:
            loop = asyncio.get_running_loop()
            if self._has_more:
                self._watcher = loop.call_later(self._patience, self._time_out)
            elif not self._may_leave:
                self._watcher = loop.call_later(_WATCH_AFTER, self._watch_for_leaving)

    def _time_out(self) -> None:
        if self._waits_for_upstream:
            self._fail(GatewayTimeout("The upstream stopped reading the request's body."))
        else:
            self._fail(RequestTimeout(f"No more of the body came for {self._patience:g} seconds."))

    def _watch_for_leaving(self) -> None:
        async def until_it_leaves() -> None:
            await self._receive()
            self._fail(CallerLeft())

        self._watcher = asyncio.create_task(until_it_leaves())

    def _fail(self, error: Exception) -> None:
        if self._block and not self._failure:
            self._failure = error
            self._block.reschedule(0)
