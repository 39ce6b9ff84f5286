"""Tells the store of an answer under way, and learns from it when to stop."""

import asyncio
import contextvars
import logging
import math
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ctxwire.conversation.log.log import Log
from ctxwire.conversation.runtime.threads import LARGE, run
from ctxwire.errors import StoreUnavailable
from ctxwire.model import limits
from ctxwire.redaction.aliases import without_tags
from ctxwire.storage.backoff import pauses
from ctxwire.storage.live import NOT_HELD, Beat, Echo, Glimpse

logger = logging.getLogger("ctxwire")

# The seconds between beats while nobody follows, which bound how late a stop or a new follower is noticed.
_QUIET_PAUSE = 0.4
# Followers get words at most this often, which is still smoother than an eye can tell.
_FOLLOWED_PAUSE = 0.025
# Redacting a long answer again and again takes no more than about one part in so many of the time.
_REST_PER_WORK = 10
# A stop waits so many seconds for the answer to be stored. A writer that takes longer has most likely died.
_STOP_PATIENCE = 2
# And so many for the turn, which its holder may well keep for the next question.
_TURN_PATIENCE = 1.5 * _QUIET_PAUSE
# A draft outlasts its last beat by the store's lease, but at least by so many milliseconds, which is a few beats.
_LEAST_LIFE = 1500


@dataclass(slots=True)
class Work:
    """The task of an exchange, which a stop of any answer within it cancels."""

    task: asyncio.Task[Any]
    # When it asked for the turn, by the monotonic clock.
    began: float
    is_stopped: bool = False


ENCLOSING_WORK = contextvars.ContextVar[Work | None]("ctxwire.work", default=None)


class Broadcast:
    """One answer's words on their way to its followers. `on_stop` is called once, if anyone stops it.

    It costs nothing until its first word or its first beat, and sends no words while nobody follows.
    """

    def __init__(self, log: Log, on_stop: Callable[[], object]) -> None:
        self.draft_id = secrets.token_urlsafe(9)
        self.is_stopped = False
        self._log = log
        self._on_stop: Callable[[], object] | None = on_stop
        work = ENCLOSING_WORK.get()
        # A task can outlive the work that has started it, and is then on its own.
        self._work = work if work and not work.task.done() else None
        self._began = self._work.began if self._work else time.monotonic()
        # Its words are as old as a token from this moment, so an erasure refuses them.
        now = round(time.time() * 1_000_000)
        author = log.author()
        self._since = min(now, author.minted_at or now)
        self.author = author._replace(minted_at=self._since)
        self._pieces: list[str] = []
        self._echo = Echo(is_stopped=False, is_followed=False, length=NOT_HELD, is_new=False)
        # It is None until the store has said that the conversation was not erased since the draft began.
        self._may_publish: bool | None = None
        self._published_pieces = 0
        self._may_have_draft = False
        self._is_over = False
        self._loop = asyncio.get_running_loop()
        self._life = max(int(log.store.lease * 1000), _LEAST_LIFE)
        self._renewal_due = 0.0
        self._timer: asyncio.Handle = self._loop.call_later(_quiet_pause(), self._start_beat)
        self._beating: asyncio.Task[None] | None = None
        # Whether a word should start a beat at once.
        self._awaits_word = True

    @property
    def has_words(self) -> bool:
        return bool(self._pieces)

    def add(self, text: str) -> None:
        """Any thread may call this."""
        if text:
            self._pieces.append(text)
            if self._awaits_word:
                self._awaits_word = False
                self._loop.call_soon_threadsafe(self._start_beat)

    async def fall_silent(self) -> None:
        """Ends the beats, so that none can bring the draft back after the answer's write."""
        self._is_over = True
        self._timer.cancel()
        # It mostly refers back to this, which would leave the whole request to the garbage collector.
        self._on_stop = None
        if self._beating:
            await asyncio.wait([self._beating])

    async def was_stopped(self) -> bool:
        """Asks the store, since a stop may have come after the last beat."""
        self.is_stopped |= bool(self._work and self._work.is_stopped)
        with suppress(StoreUnavailable):
            self.is_stopped = self.is_stopped or (await self._send(None, b"")).is_stopped
        return self.is_stopped

    async def end(self, *, is_stored: bool) -> None:
        await self.fall_silent()
        has_draft = self._may_have_draft and not is_stored
        self._may_have_draft = False
        if has_draft:
            # It lapses anyway.
            with suppress(StoreUnavailable):
                await self._log.backend.live.end(self._log.name, self.draft_id)
        self._log.store.hub.nudge(self._log.name)

    def _start_beat(self) -> None:
        if not (self._is_over or self._beating):
            self._timer.cancel()
            self._beating = self._loop.create_task(self._beat(), context=contextvars.Context())

    async def _beat(self) -> None:
        pause = _QUIET_PAUSE
        if not self._is_over:
            try:
                pause = await self._exchange()
            except StoreUnavailable as error:
                logger.warning("An answer cannot be followed or stopped just now: %s", error)
        self._beating = None
        if self._is_over:
            return
        if self._echo.is_stopped:
            self.is_stopped = True
            assert self._on_stop
            self._on_stop()
            if self._work:
                self._work.is_stopped = True
                if not self._work.task.cancelling():
                    self._work.task.cancel()
        else:
            self._timer = self._loop.call_later(pause, self._beat_or_wait)

    def _beat_or_wait(self) -> None:
        """With followers and nothing new to say, this waits for the next word, but no longer than a quiet pause."""
        if not (self._echo.is_followed and self._may_publish) or len(self._pieces) > self._published_pieces:
            self._start_beat()
        else:
            self._awaits_word = True
            self._timer = self._loop.call_later(_quiet_pause(), self._start_beat)

    async def _exchange(self) -> float:
        """Sends one beat, and returns the seconds until the next."""
        if not self._echo.is_followed and self._echo.length != NOT_HELD and time.monotonic() < self._renewal_due:
            return await self._listen()
        text = b""
        work = 0.0
        was_held = self._echo.length != NOT_HELD
        draft_id = self.draft_id if self._pieces and self._may_publish is not False else None
        self._may_have_draft |= bool(draft_id)
        if self._echo.is_followed and 0 <= self._echo.length < limits.MESSAGE_BYTES and await self._is_allowed():
            started = time.monotonic()
            text = (await self._safe_text())[self._echo.length :]
            work = time.monotonic() - started
        self._renewal_due = time.monotonic() + self._life / 1000 / 3
        self._echo = await self._send(draft_id, text)
        if self._echo.is_new:
            self._may_publish = None
        elif was_held and self._echo.length == NOT_HELD:
            # It has lapsed, or was erased.
            self._may_publish = None
            await self._is_allowed()
        if text:
            self._log.store.hub.nudge(self._log.name)
        if self._may_publish is False:
            return _quiet_pause()
        if self._echo.length == NOT_HELD or not self._echo.is_followed:
            # Words may have come while this beat was on its way.
            return 0 if self._pieces and not draft_id else _quiet_pause()
        return 0 if self._may_publish is None else max(_FOLLOWED_PAUSE, _REST_PER_WORK * work)

    async def _listen(self) -> float:
        """Asks for a stop or a follower with a beat that writes nothing, which spares SQLite a commit."""
        echo = await self._send(None, b"")
        self._echo = echo._replace(length=self._echo.length)
        return 0 if echo.is_followed else _quiet_pause()

    async def _send(self, draft_id: str | None, text: bytes) -> Echo:
        age = round((time.monotonic() - self._began) * 1_000_000)
        beat = Beat(draft_id, self.author.turn_id, age, self._echo.length, text, self._life)
        return await self._log.backend.live.beat(self._log.name, beat)

    async def _is_allowed(self) -> bool:
        """An erasure is on record before it deletes the draft. So either this sees it, or it deletes these words."""
        if self._may_publish is None:
            self._may_publish = await self._log.backend.erased_at(self._log.name) < self._since
        return self._may_publish

    async def _safe_text(self) -> bytes:
        self._published_pieces = len(self._pieces)
        text = "".join(self._pieces[: self._published_pieces])
        redactor = self._log.scrubber.redactor
        if redactor:
            said = text
            text = await run(lambda: without_tags(redactor.text_so_far(said)), in_thread=len(text) > LARGE)
        return text.encode(errors="replace")


def _quiet_pause() -> float:
    """Returns the seconds until the next quiet beat. All answers share those moments, and so one trip to the store."""
    now = time.monotonic()
    return math.ceil(now / _QUIET_PAUSE + 1 / 4) * _QUIET_PAUSE - now


async def is_busy(log: Log) -> bool:
    [pulse] = await log.backend.live.pulses([Glimpse(log.name)], follows=False)
    return bool(pulse.turn_id or pulse.draft_id)


async def stop(log: Log, *, awaits_turn: bool) -> bool:
    """Stops what is under way, and waits until its words are stored. Returns whether anything was.

    With `awaits_turn`, it also gives the turn's holder the time to hear of it and let go.
    """
    live = log.backend.live
    own_turn_id = log.author().turn_id
    await live.stop(log.name, own_turn_id)
    [first] = await live.pulses([Glimpse(log.name)], follows=False)
    stopped_at = time.monotonic()
    has_other_turn = first.turn_id not in ("", own_turn_id)
    pulse = first
    for pause in pauses(_FOLLOWED_PAUSE, 2 * _FOLLOWED_PAUSE):
        waited = time.monotonic() - stopped_at
        has_draft = bool(pulse.draft_id) and pulse.draft_id == first.draft_id
        has_turn = awaits_turn and has_other_turn and pulse.turn_id == first.turn_id
        if not (has_draft or (has_turn and waited < _TURN_PATIENCE)):
            break
        if waited > _STOP_PATIENCE:
            await live.end(log.name, first.draft_id)
            break
        await asyncio.sleep(pause)
        [pulse] = await live.pulses([Glimpse(log.name, first.draft_id, limits.MESSAGE_BYTES)], follows=False)
    return bool(first.draft_id) or has_other_turn
