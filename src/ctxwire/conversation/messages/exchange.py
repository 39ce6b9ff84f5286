"""A question with its answer: one turn, whose work outlives no stop, and which a retry does not repeat."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from itertools import takewhile

from ctxwire.conversation.live.broadcast import ENCLOSING_WORK, Work
from ctxwire.conversation.live.events import Event, Place
from ctxwire.conversation.live.following import Until, follow
from ctxwire.conversation.log import fields
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.log.reader import message_with_key, read_messages, read_whole_messages
from ctxwire.conversation.messages import writer
from ctxwire.conversation.messages.reply import answering
from ctxwire.conversation.messages.turns import Lease
from ctxwire.conversation.messages.writer import Appended
from ctxwire.conversation.runtime.shield import once_shielded
from ctxwire.errors import ConversationBusy, CtxwireError, VersionConflict
from ctxwire.formats.stored import Message
from ctxwire.model.fields import STOPPED
from ctxwire.propagation.context import Turn, bind_context, enter_turn, leave_turn
from ctxwire.storage.records import Tip
from ctxwire.telemetry.logs import with_traceback

logger = logging.getLogger("ctxwire")

# While the turn is taken, a request looks this often for its own first attempt.
_SECONDS_BETWEEN_LOOKS = 0.1
# An error before the first word can still be a response's status. After so many seconds the client must hear something.
_LONGEST_SILENCE = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Asking:
    """What `Conversation.respond` was given."""

    log: Log
    # This returns whose turn the conversation's handle writes under, which differs between the request and the work.
    holder: Callable[[], object]
    append_question: Callable[[], Awaitable[Appended]]
    work: Callable[[], Awaitable[object]]
    key: str | None
    wait: float
    in_background: bool


class Exchange:
    """An exchange is a question with its answer. Use `async for` once for its events, or await `message()`.

    Attributes:
        question_version: The version of the question's message.
        replayed: Whether an earlier request with the same key has made the answer, or is making it.
    """

    def __init__(self, asking: Asking) -> None:
        self.question_version = 0
        self.replayed = False
        self._asking = asking
        self._log = asking.log
        self._work: asyncio.Task[None] | None = None
        self._is_answered = False
        self._events = self._all_events()
        # The events that were read before the caller got the exchange, and the read that was under way then.
        self._early: list[Event] = []
        self._reading: asyncio.Task[Event | None] | None = None

    async def _begin(self) -> None:
        try:
            await self._ask()
            await self._read_until_first_word()
        except BaseException:
            await self.aclose()
            raise

    async def __aiter__(self) -> AsyncIterator[Event]:
        try:
            for event in self._early:
                yield event
            pending = await self._reading if self._reading else None
            if pending:
                yield pending
            async for event in self._events:
                yield event
        finally:
            await self.aclose()

    async def message(self) -> Message | None:
        """Waits for the end, and returns the answer's last message. It is None if it was stopped before any."""
        async for _ in self:
            pass
        _, later = await read_whole_messages(self._log, after=self.question_version)
        return next((message for message in reversed(_attempt_in(later)) if message.role == "assistant"), None)

    async def aclose(self) -> None:
        """Leaves the exchange, which ends its answer unless that runs in the background."""
        await once_shielded(self._close)()

    async def _close(self) -> None:
        work = self._work
        self._work = None
        if work:
            work.add_done_callback(_log_failure)
        for task in filter(None, [self._reading, None if self._asking.in_background else work]):
            task.cancel()
            await asyncio.wait([task])
        await self._events.aclose()

    async def _read_until_first_word(self) -> None:
        deadline = time.monotonic() + _LONGEST_SILENCE
        while not (self._early and self._early[-1].kind == "chunk"):
            self._reading = asyncio.ensure_future(anext(self._events, None))
            await asyncio.wait([self._reading], timeout=deadline - time.monotonic())
            if not self._reading.done():
                return
            event = self._reading.result()
            self._reading = None
            if event is None:
                return
            self._early.append(event)

    async def _all_events(self) -> AsyncGenerator[Event, None]:
        place = Place(Tip(self.question_version, ""))
        while True:
            work = self._work
            until: Until = work or ("now" if self._is_answered else "idle")
            async with aclosing(follow(self._log, place, until)) as events:
                async for event in events:
                    if event.message and _is_question(event.message):
                        break
                    place = Place.parse(event.id)
                    yield event
            if work:
                await asyncio.wait([work])
                self._work = None
                if not work.cancelled():
                    work.result()
            if work or self._is_answered:
                return
            # The first attempt has ended, and may have failed.
            await self._ask()

    async def _ask(self) -> None:
        """Stores the question and starts the work, unless an earlier request with the same key has done so."""
        asking = self._asking
        lease = Lease(self._log)
        deadline = time.monotonic() + asking.wait
        while True:
            is_repeat = asking.key is not None and await message_with_key(self._log, asking.key) is not None
            if is_repeat:
                await self._append_question()
                if self._is_answered:
                    return
            began = time.monotonic()
            try:
                turn = await lease.take(asking.holder(), 0, take_over=False)
                break
            except ConversationBusy:
                if is_repeat:
                    return
                if time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        try:
            await self._start_work(lease, turn, began)
        finally:
            if self._work is None and turn is lease.turn:
                await lease.release()

    async def _append_question(self) -> list[Message]:
        """Returns what an earlier attempt has stored, if the question is a repeat."""
        asked = await self._asking.append_question()
        self.question_version = asked.version
        self.replayed = asked.replayed
        if not asked.replayed:
            return []
        _, messages = await read_messages(self._log, after=asked.version - 1)
        is_visible = bool(messages) and messages[0].version == asked.version
        attempt = _attempt_in(messages[1:])
        self._is_answered = is_visible and (_has_answer(attempt) or await self._was_stopped())
        if not self._is_answered and not (is_visible and len(attempt) == len(messages) - 1):
            raise VersionConflict("That message has no answer, and the conversation has moved on. Use a new key.")
        return attempt

    async def _was_stopped(self) -> bool:
        stopped: int | None = fields.value_of(await self._log.head(fields=[STOPPED]), STOPPED)
        return stopped == self.question_version

    async def _start_work(self, lease: Lease, turn: Turn, began: float) -> None:
        # A copy, since a turn that came with the request counts as ended once the response has.
        own = Turn(turn.id)
        enter_turn(self._asking.holder(), own)
        try:
            failed_attempt = await self._append_question()
            if self._is_answered:
                return
            if failed_attempt:
                await writer.append(self._log, [], None, rewind_to=self.question_version)
        finally:
            leave_turn(own)
        self.replayed = False
        self._work = asyncio.create_task(bind_context(self._run)(own, lease if turn is lease.turn else None, began))
        self._log.store.answers.keep(self._work)
        # A task that is cancelled before its first step would never release the turn.
        await asyncio.sleep(0)

    async def _run(self, turn: Turn, lease: Lease | None, began: float) -> None:
        enter_turn(self._asking.holder(), turn)
        task = asyncio.current_task()
        assert task
        work = Work(task, began)
        ENCLOSING_WORK.set(work)
        try:
            # This hears a stop also while the work runs a tool, or waits for the model's first word.
            async with answering(self._log, on_stop=lambda: None):
                await self._asking.work()
        finally:
            try:
                if work.is_stopped and self._asking.key is not None:
                    await once_shielded(self._note_stop)()
            finally:
                if lease:
                    await lease.release()

    async def _note_stop(self) -> None:
        """Keeps a repeat from running the work again, which may have been stopped within a tool."""
        # A take-over may have the turn already.
        log = self._log.written_by(self._log.author()._replace(turn_id=None))
        with suppress(CtxwireError):
            page = await log.existing_head()
            await fields.update_field(log, STOPPED, lambda _: self.question_version, since=page)


async def begin_exchange(asking: Asking) -> Exchange:
    """Returns an exchange once its answer has begun, so that an error before then is raised here."""
    exchange = Exchange(asking)
    await exchange._begin()  # noqa: SLF001
    return exchange


def _is_question(message: Message) -> bool:
    return message.role == "user"


def _attempt_in(later: list[Message]) -> list[Message]:
    """Returns those of the messages after a question that come before the next."""
    return list(takewhile(lambda message: not _is_question(message), later))


def _has_answer(attempt: list[Message]) -> bool:
    """An answer that was stopped stands. One that broke off is made again."""
    spoken = [message for message in attempt if message.role in ("assistant", "tool")]
    if any(message.shared_metadata.get("stopped") for message in spoken):
        return True
    return (
        bool(spoken) and spoken[-1].role == "assistant" and not (spoken[-1].is_incomplete or spoken[-1].neutral.calls)
    )


def _log_failure(work: asyncio.Task[None]) -> None:
    error = None if work.cancelled() else work.exception()
    if error:
        logger.error("An answer failed after its client had left. %s", with_traceback(error))
