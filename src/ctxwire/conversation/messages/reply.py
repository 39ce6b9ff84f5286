"""Shows a streamed answer to its followers, and stores it once, however its stream ends."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from ctxwire.conversation.live.broadcast import Broadcast
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.messages import writer
from ctxwire.conversation.messages.writer import Appended
from ctxwire.conversation.runtime.shield import once_shielded
from ctxwire.errors import CtxwireError, InvalidInput, TurnLost
from ctxwire.formats.answers.draft import Draft
from ctxwire.formats.given import Appendable
from ctxwire.model.messages import MessageLike
from ctxwire.propagation.context import Cleanup, ended_with_request

logger = logging.getLogger("ctxwire")


class LiveAnswer:
    """An answer under way, which its writer joins and stores by itself. Most code wants a `Reply`, which does both."""

    def __init__(self, log: Log, broadcast: Broadcast) -> None:
        self._log = log.written_by(broadcast.author)
        self._broadcast = broadcast

    @property
    def stopped(self) -> bool:
        """This says whether `stop()` or a take-over has ended it."""
        return self._broadcast.is_stopped

    def add(self, text: str) -> None:
        """Shows the answer's next words to its followers. They are redacted first, if the store redacts."""
        self._broadcast.add(text)

    async def store(
        self, *messages: Appendable, key: str | None = None, metadata: Mapping[str, Any] | None = None
    ) -> Appended:
        """Appends the answer that the words were of. The arguments and errors are those of `Conversation.append`."""
        broadcast = self._broadcast
        await broadcast.fall_silent()
        draft_id = broadcast.draft_id if broadcast.has_words else None
        stored = await writer.append(self._log, messages, key, metadata=metadata, draft_id=draft_id)
        await broadcast.end(is_stored=not stored.replayed)
        return stored


@asynccontextmanager
async def answering(log: Log, on_stop: Callable[[], object]) -> AsyncIterator[LiveAnswer]:
    broadcast = Broadcast(log, on_stop)
    try:
        yield LiveAnswer(log, broadcast)
    finally:
        await broadcast.end(is_stored=False)


class _Stopped(BaseException):
    """Ends a reply's block. Like a cancellation it is no Exception, so a handler within the block lets it pass."""


class Reply:
    """A streamed answer in the making.

    Attributes:
        stored: After the block, what `append` would have returned.
    """

    def __init__(self, draft: Draft, live: LiveAnswer, lock: threading.Lock) -> None:
        self.stored: Appended | None = None
        self._draft = draft
        self._live = live
        # Under blocking(), a stop finishes the draft in another thread than the one that adds to it.
        self._lock = lock

    @property
    def stopped(self) -> bool:
        """This says whether `stop()` or a take-over has ended it."""
        return self._live.stopped

    def add(self, chunk: str | MessageLike) -> None:
        """Adds text, or a stream event of Chat Completions, Responses or Anthropic, as a dict or an SDK's object.

        Once the answer is stopped, this leaves the block, and the code after the block goes on with no error.
        It raises InvalidInput if the chunk has the wrong form, or if the block has ended.
        """
        with self._lock:
            if self._live.stopped:
                raise _Stopped
            if self._draft.is_finished:
                raise InvalidInput("The reply is stored already. Call add() inside its `async with` block.")
            self._live.add(self._draft.add(chunk))


@asynccontextmanager
async def replying(
    log: Log, key: str | None, metadata: dict[str, Any], resume_turn: Cleanup | None
) -> AsyncIterator[Reply]:
    """Gives a Reply, and stores its answer once, however the block ends."""
    if resume_turn:
        await resume_turn()
    draft = Draft()
    lock = threading.Lock()
    finished = False
    stopping: list[asyncio.Future[None]] = []

    @once_shielded
    async def save() -> None:
        is_whole = finished and not broadcast.is_stopped
        try:
            with lock:
                answer = draft.finish(broke_off=not is_whole)
            if answer and answer.bodies:
                # Half an answer leaves the key free for the retry.
                usable_key = None if answer.metadata.get("incomplete") else key
                marks = {} if is_whole or not await broadcast.was_stopped() else {"stopped": True}
                reply.stored = await live.store(answer, key=usable_key, metadata=metadata | marks)
        except CtxwireError as error:
            if is_whole and not (isinstance(error, TurnLost) and await broadcast.was_stopped()):
                raise
            # Raising would hide why the stream broke off, and swallow a cancellation.
            logger.warning("Could not store an incomplete reply: %s", error)
        finally:
            await broadcast.end(is_stored=False)

    # What was said is stored at once, since the block may be waiting for a model that has fallen silent.
    broadcast = Broadcast(log, on_stop=lambda: stopping.append(asyncio.ensure_future(save())))
    live = LiveAnswer(log, broadcast)
    reply = Reply(draft, live, lock)
    with ended_with_request(save):
        try:
            yield reply
            finished = True
        except* _Stopped:
            pass
        finally:
            await save()
