"""One turn at a time: a lease in the store that its holder renews."""

import asyncio
import contextvars
import logging
import random
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ctxwire.conversation.log import Log
from ctxwire.conversation.shielding import once_shielded
from ctxwire.conversation.traced import store_span
from ctxwire.errors import ConversationBusy, NoContext, StoreUnavailable, TurnLost
from ctxwire.model.values import check_number
from ctxwire.propagation.context import (
    RequestContext,
    Turn,
    current_context,
    current_turn,
    ended_with_request,
    enter_turn,
    leave_turn,
)
from ctxwire.storage.backend import LeaseAction
from ctxwire.telemetry import metrics

logger = logging.getLogger("ctxwire")

_LONGEST_POLL = 0.1


class Lease:
    def __init__(self, log: Log, *, renews: bool = True) -> None:
        """One that is taken for a remote caller is theirs to renew."""
        self._renews = renews
        self.turn = Turn(secrets.token_hex(16))
        self.release = once_shielded(self._release)
        self._log = log
        self._seconds = log.site.lease
        self._renewal: asyncio.Task[None] | None = None

    async def take(self, holder: object, wait: float, take_over: bool) -> Turn:
        """This lease's turn, or the one that the holder is in already."""
        check_number("wait", wait)
        if joined := current_turn(holder):
            if await self.ask("check", joined):
                return joined
            if not (take_over or joined.ended):
                raise TurnLost("The turn that this request is part of ran out or was taken over.")

        try:
            with store_span("take_turn", self._log.address.conversation_id):
                await self._acquire(wait, take_over)
        except asyncio.CancelledError:
            # The store may have granted it all the same.
            await self.release()
            raise
        if self._renews:
            self._renewal = asyncio.create_task(self._keep_renewing(), context=contextvars.Context())
        return self.turn

    async def _acquire(self, wait: float, take_over: bool) -> None:
        deadline, pause = time.monotonic() + wait, 0.01
        while not await self.ask("take_over" if take_over else "acquire", self.turn):
            if (left := deadline - time.monotonic()) <= 0:
                metrics.TURNS.count("busy")
                raise ConversationBusy("Another turn of this conversation is under way. Try again when it has ended.")
            await asyncio.sleep(min(left, random.uniform(pause / 2, pause)))
            pause = min(pause * 2, _LONGEST_POLL)
        metrics.TURNS.count("taken")

    async def _keep_renewing(self) -> None:
        while True:
            # A third, so that one renewal can fail without the lease running out.
            await asyncio.sleep(self._seconds / 3)
            try:
                if not await self.ask("renew", self.turn):
                    return
            except StoreUnavailable as error:
                logger.warning("Could not renew a turn: %s", error)

    async def _release(self) -> None:
        if self._renewal and (loop := self._renewal.get_loop()) is not asyncio.get_running_loop():
            # Taken through blocking(), and released by the middleware.
            loop.call_soon_threadsafe(self._renewal.cancel)
        elif self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])
        try:
            with store_span("release_turn", self._log.address.conversation_id):
                self.turn.ended = await self.ask("release", self.turn)
        except StoreUnavailable as error:
            logger.warning("Could not release a turn, which runs out within %g seconds: %s", self._seconds, error)

    async def ask(self, action: LeaseAction, turn: Turn) -> bool:
        return await self._log.site.backend.lease(self._log.name, action, turn.id, int(self._seconds * 1000))


@asynccontextmanager
async def turn_for_block(lease: Lease, holder: object, wait: float, take_over: bool) -> AsyncIterator[None]:
    if (turn := await lease.take(holder, wait, take_over)) is not lease.turn:
        # A copy that lasts as long as this block, so that its writes are fenced if the turn ends first.
        enter_turn(holder, joined := Turn(turn.id))
        try:
            yield
        finally:
            joined.ended = True
        return
    enter_turn(holder, lease.turn)
    with ended_with_request(lease.release):
        try:
            yield
        finally:
            leave_turn(lease.turn)
            if isinstance(holder, RequestContext):
                holder.ended_a_turn = True
            await lease.release()


async def turn_for_request(lease: Lease, holder: object, wait: float, take_over: bool) -> None:
    request = current_context()
    if not isinstance(request, RequestContext):
        raise NoContext("hold_turn() needs a middleware to release it. Outside a request, use `async with turn()`.")
    if await lease.take(holder, wait, take_over) is lease.turn:
        request.releases.append(lease.release)
        if holder is request:
            request.turn = lease.turn
        else:
            enter_turn(holder, lease.turn)


def warn_if_turn_ended(holder: object) -> None:
    if isinstance(holder, RequestContext) and holder.ended_a_turn:
        logger.warning(
            "reply() runs after this request's `async with turn()` has ended, so another turn can overlap it. "
            "A route that returns a streaming response needs `await conversation.hold_turn()` instead."
        )
