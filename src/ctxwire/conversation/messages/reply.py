"""Stores a streamed answer once, however its stream ends."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from ctxwire.conversation.messages.draft import Draft
from ctxwire.conversation.messages.writer import Appended
from ctxwire.conversation.runtime.shield import once_shielded
from ctxwire.errors import CtxwireError, InvalidInput
from ctxwire.model.messages import ChatMessage, MessageLike
from ctxwire.propagation.context import Cleanup, ended_with_request

logger = logging.getLogger("ctxwire")


class Reply:
    """An answer in the making. After its block, `stored` is what `append` would have returned."""

    def __init__(self) -> None:
        self.stored: Appended | None = None
        self._draft = Draft()
        self._closed = False

    def add(self, chunk: str | MessageLike) -> None:
        """Takes text, or a chat completion chunk as a dict or an SDK object."""
        if self._closed:
            raise InvalidInput("The reply is stored already. Call add() inside its `async with` block.")
        self._draft.add(chunk)


@asynccontextmanager
async def replying(
    store: Callable[[ChatMessage, dict[str, Any]], Awaitable[Appended]], resume_turn: Cleanup | None
) -> AsyncIterator[Reply]:
    if resume_turn:
        await resume_turn()
    reply, finished = Reply(), False

    @once_shielded
    async def save() -> None:
        reply._closed = True
        try:
            if answer := reply._draft.finish(broke_off=not finished):
                reply.stored = await store(*answer)
        except CtxwireError as error:
            if finished:
                raise
            # Raising would hide why the stream broke off, and swallow a cancellation.
            logger.warning("Could not store an incomplete reply: %s", error)

    with ended_with_request(save):
        try:
            yield reply
            finished = True
        finally:
            await save()
