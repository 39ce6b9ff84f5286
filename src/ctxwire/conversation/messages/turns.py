"""One turn at a time: a lease in the store that its holder renews."""

import asyncio
import contextvars
import hashlib
import logging
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from ctxwire.conversation.live import broadcast
from ctxwire.conversation.log.entries import Author
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.runtime.shield import once_shielded
from ctxwire.conversation.runtime.tracing import store_span
from ctxwire.errors import ConversationBusy, CtxwireError, NoContext, StoreUnavailable, TurnLost
from ctxwire.model.values import check_number
from ctxwire.propagation.context import (
    Cleanup,
    RequestContext,
    Turn,
    current_context,
    current_turn,
    ended_with_request,
    enter_turn,
    leave_turn,
)
from ctxwire.storage.backend import REQUEST_DIGITS, LeaseAction, TurnParked
from ctxwire.storage.backoff import pauses
from ctxwire.telemetry import metrics

logger = logging.getLogger("ctxwire")

_FIRST_POLL = 0.01
_LONGEST_POLL = 0.1
# A route's block cannot see whether the route returns a stream. So its turn is parked while the response is on its
# way, and is then resumed or released. If the route goes on working instead, the turn lapses after so long.
_PARKED_SECONDS = 2


@dataclass(frozen=True, slots=True)
class RemoteTurn:
    """A turn that a server holds for a caller in another process.

    Attributes:
        id: What its holder sends as X-AI-Context-Turn.
        lease: The seconds after which it runs out, unless it is renewed.
    """

    id: str
    lease: float


class Lease:
    """One attempt to hold a turn. It renews itself, unless it is taken for a remote caller."""

    def __init__(self, log: Log, *, renews: bool = True) -> None:
        self._renews = renews
        self.turn = Turn(_new_turn_id(log.author()))
        self.release = once_shielded(self._release)
        self._log = log
        self._seconds = log.store.lease
        # Most turns end before their first renewal, and so need only its timer.
        self._timer: asyncio.TimerHandle | None = None
        self._renewal: asyncio.Task[None] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    async def take(self, holder: object, wait: float, take_over: bool) -> Turn:
        """Returns this lease's turn, or the one that the holder is in already."""
        check_number("wait", wait)
        joined = current_turn(holder)
        if joined:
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
            self._start_renewing()
        return self.turn

    async def park(self, request: RequestContext, holder: object) -> None:
        """Ends the turn for its block, and leaves it to the request in case its response is streamed."""
        request.releases.append(self.release)
        await self._stop_renewing()
        # A failure is the release's to report.
        with suppress(StoreUnavailable):
            if await self.ask("park", self.turn):
                self.turn.ended = True
        # Another object, since work that the block has left behind must not come back under the turn.
        self.turn = Turn(self.turn.id, ended=True)
        _give_to(request, holder, self.turn)
        request.parked[self._log.name] = self

    async def resume(self) -> None:
        """Takes a parked turn up again."""
        # Also if it cannot be had again, so that the reply is refused and does not overlap another turn.
        self.turn.ended = False
        with suppress(CtxwireError):
            if await self.ask("acquire", self.turn):
                self._start_renewing()

    async def _acquire(self, wait: float, take_over: bool) -> None:
        if take_over:
            # The holder's answer must be stored while the turn is still its own.
            await broadcast.stop(self._log, awaits_turn=False)
        deadline = time.monotonic() + wait
        for pause in pauses(_FIRST_POLL, _LONGEST_POLL):
            await self._release_parked()
            patience = 0.0
            try:
                if await self.ask("take_over" if take_over else "acquire", self.turn):
                    break
            except TurnParked:
                patience = 2 * _PARKED_SECONDS
            left = deadline + patience - time.monotonic()
            if left <= 0:
                metrics.TURNS.count("busy")
                raise ConversationBusy("Another turn of this conversation is under way. Try again when it has ended.")
            await asyncio.sleep(min(left, pause))
        metrics.TURNS.count("taken")

    async def _release_parked(self) -> None:
        """Releases this request's own parked turn, so that it does not wait for itself."""
        request = current_context()
        if isinstance(request, RequestContext) and self._log.name in request.parked:
            await request.parked.pop(self._log.name).release()

    def _start_renewing(self) -> None:
        self._loop = asyncio.get_running_loop()
        # A third, so that one renewal can fail without the lease running out.
        self._timer = self._loop.call_later(self._seconds / 3, self._begin_renewal, context=contextvars.Context())

    def _begin_renewal(self) -> None:
        self._renewal = asyncio.create_task(self._renew())

    async def _renew(self) -> None:
        try:
            if not await self.ask("renew", self.turn):
                return
        except StoreUnavailable as error:
            logger.warning("Could not renew a turn: %s", error)
        self._start_renewing()

    async def _stop_renewing(self) -> None:
        if self._loop is None:
            return
        if self._loop is not asyncio.get_running_loop():
            # Taken through blocking(), and released by the middleware.
            self._loop.call_soon_threadsafe(self._cancel_renewal)
            return
        self._cancel_renewal()
        if self._renewal:
            await asyncio.wait([self._renewal])

    def _cancel_renewal(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._renewal:
            self._renewal.cancel()

    async def _release(self) -> None:
        await self._stop_renewing()
        try:
            with store_span("release_turn", self._log.address.conversation_id):
                if await self.ask("release", self.turn):
                    self.turn.ended = True
        except StoreUnavailable as error:
            logger.warning("Could not release a turn, which runs out within %g seconds: %s", self._seconds, error)

    async def ask(self, action: LeaseAction, turn: Turn) -> bool:
        seconds = _PARKED_SECONDS if action == "park" else self._seconds
        return await self._log.lease(action, turn.id, int(seconds * 1000))


@asynccontextmanager
async def turn_for_block(lease: Lease, holder: object, wait: float, take_over: bool) -> AsyncIterator[None]:
    """Holds the turn for a block. `holder` is the request's context, or a handle outside one."""
    turn = await lease.take(holder, wait, take_over)
    if turn is not lease.turn:
        # A copy that lasts as long as this block, so that its writes are fenced if the turn ends first.
        joined = Turn(turn.id)
        enter_turn(holder, joined)
        try:
            yield
        finally:
            joined.ended = True
        return
    enter_turn(holder, lease.turn)
    with ended_with_request(lease.release):
        try:
            yield
        except BaseException:
            leave_turn(lease.turn)
            await lease.release()
            raise
        leave_turn(lease.turn)
        request = current_context()
        if isinstance(request, RequestContext) and request.awaits_response:
            await lease.park(request, holder)
        else:
            await lease.release()


async def turn_for_request(lease: Lease, holder: object, wait: float, take_over: bool) -> None:
    """Holds the turn until the middleware releases it."""
    request = current_context()
    if not isinstance(request, RequestContext):
        raise NoContext("hold_turn() needs a middleware to release it. Outside a request, use `async with turn()`.")
    if await lease.take(holder, wait, take_over) is lease.turn:
        request.releases.append(lease.release)
        _give_to(request, holder, lease.turn)


async def take_remote_turn(log: Log, holder: object, wait: float, take_over: bool) -> RemoteTurn:
    turn = await Lease(log, renews=False).take(holder, wait, take_over)
    return RemoteTurn(turn.id, log.store.lease)


async def ask_for_remote_turn(log: Log, holder: object, action: LeaseAction) -> RemoteTurn | None:
    """Renews or releases the holder's turn. Returns None if it has none, or the store refuses."""
    turn = current_turn(holder)
    if turn is None or not await Lease(log).ask(action, turn):
        return None
    return RemoteTurn(turn.id, log.store.lease)


def claim_parked_turn(name: str) -> Cleanup | None:
    """Makes this request's parked turn current again, for a reply. Await what it returns before the reply begins."""
    request = current_context()
    if not isinstance(request, RequestContext) or name not in request.parked:
        return None
    request.parked[name].turn.ended = False
    return request.resume_turns


def _new_turn_id(author: Author) -> str:
    """Returns an id that names the request, so that its other services can take its parked turn at once."""
    random_id = secrets.token_hex(16)
    if author.request is None:
        return random_id
    # With the token's time, since a client chooses its request id.
    request = hashlib.sha256(f"{author.request} {author.minted_at}".encode()).hexdigest()
    return request[:REQUEST_DIGITS] + random_id[REQUEST_DIGITS:]


def _give_to(request: RequestContext, holder: object, turn: Turn) -> None:
    if holder is request:
        request.turn = turn
    else:
        enter_turn(holder, turn)
