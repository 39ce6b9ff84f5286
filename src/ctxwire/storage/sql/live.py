"""Answers under way in the embedded store. The scripts in redis/lua/live have the same rules."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import LargeBinary, bindparam, func, select

from ctxwire.storage.backend import Write
from ctxwire.storage.live import FOLLOWED_FOR, NOT_HELD, STOPPED_FOR, Beat, Echo, Glimpse, Pulse
from ctxwire.storage.sql.catalogue import Catalogue
from ctxwire.storage.sql.rows import Rows
from ctxwire.storage.sql.schema import conversations, lapsing

# SQLite takes only so many values in one statement.
_NAMES_PER_QUERY = 500
# Built once: building a statement costs more than running it.
_IS_NAMED = lapsing.c.key == bindparam("name")
_START = bindparam("start", type_=LargeBinary)
_DELETE_IF_STARTS = lapsing.delete().where(_IS_NAMED, func.substr(lapsing.c.value, 1, func.length(_START)) == _START)
# A stop begins with its time: 16 digits and a space.
_KEEP_ONLY_TIME = lapsing.update().where(_IS_NAMED).values(value=func.substr(lapsing.c.value, 1, 17))
_PUT = lapsing.insert().prefix_with("OR REPLACE")


class _Sent(NamedTuple):
    name: str
    beat: Beat
    # The call may wait for the file, which must not make the answer seem younger.
    began_at: int


class _Batch(NamedTuple):
    beats: list[_Sent]
    echoes: asyncio.Task[list[Echo]]


class SqlLive:
    """A draft is one lapsing value: its id, a space and its text."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._transact = catalogue.transact
        self._batches: dict[asyncio.AbstractEventLoop, _Batch] = {}

    async def beat(self, name: str, beat: Beat) -> Echo:
        """The beats of one turn of the event loop share a transaction, which costs more than any of them."""
        loop = asyncio.get_running_loop()
        if loop not in self._batches:
            self._batches[loop] = _Batch([], loop.create_task(self._send_batch(loop)))
        beats, echoes = self._batches[loop]
        place = len(beats)
        beats.append(_Sent(name, beat, _microseconds() - beat.age))
        return (await asyncio.shield(echoes))[place]

    async def _send_batch(self, loop: asyncio.AbstractEventLoop) -> list[Echo]:
        beats = self._batches.pop(loop).beats
        return await self._transact(lambda rows: _beats(rows, beats))

    async def end(self, name: str, draft_id: str) -> None:
        await self._transact(lambda rows: _end_draft(rows, name, draft_id))

    async def stop(self, name: str, own_turn_id: str | None) -> None:
        def work(rows: Rows) -> None:
            holder = _holder_in(rows.get_lapsing([f"{name}:turn"]), name)
            stopped_turn = "" if holder == own_turn_id else holder
            rows.set_lapsing(f"{name}:stop", f"{_microseconds()} {stopped_turn}".encode(), STOPPED_FOR)

        await self._transact(work)

    async def pulses(self, glimpses: Sequence[Glimpse], *, follows: bool) -> list[Pulse]:
        def work(rows: Rows) -> list[Pulse]:
            starts = range(0, len(glimpses), _NAMES_PER_QUERY)
            return [one for at in starts for one in _pulses(rows, glimpses[at : at + _NAMES_PER_QUERY], follows)]

        return await self._transact(work)


def after_write(rows: Rows, name: str, write: Write) -> None:
    """Does what write.lua does: an answer ends its draft, and a question lets a stopped turn go on."""
    if write.draft_id:
        _end_draft(rows, name, write.draft_id)
    if write.effects.get("turns"):
        rows.execute(_KEEP_ONLY_TIME, {"name": f"{name}:stop"})


def _beats(rows: Rows, beats: list[_Sent]) -> list[Echo]:
    values: dict[str, bytes] = {}
    for at in range(0, len(beats), _NAMES_PER_QUERY):
        names = [sent.name for sent in beats[at : at + _NAMES_PER_QUERY]]
        values |= rows.get_lapsing([f"{name}:{part}" for name in names for part in ("draft", "stop", "followed")])
    echoes = [_beat(values, *sent) for sent in beats]
    drafts = [
        {"key": f"{name}:draft", "value": values[f"{name}:draft"], "expires_at": rows.now + beat.life}
        for (name, beat, _), echo in zip(beats, echoes, strict=True)
        if echo.length != NOT_HELD
    ]
    if drafts:
        rows.execute(_PUT, drafts)
    return echoes


def _beat(values: dict[str, bytes], name: str, beat: Beat, began_at: int) -> Echo:
    """Answers a beat, and puts its draft in `values`."""
    stopped_at, _, stopped_turn = values.get(f"{name}:stop", b"0 ").decode().partition(" ")
    is_stopped = int(stopped_at) > began_at or stopped_turn == beat.turn_id
    is_followed = f"{name}:followed" in values
    held, text = _draft_in(values, name)
    may_begin = not held and beat.offset == NOT_HELD
    if beat.draft_id is None or not (held == beat.draft_id or may_begin):
        return Echo(is_stopped, is_followed, NOT_HELD, is_new=False)
    if held and len(text) == beat.offset:
        text += beat.text
    values[f"{name}:draft"] = b"%b %b" % (beat.draft_id.encode(), text)
    return Echo(is_stopped, is_followed, len(text), is_new=not held)


def _pulses(rows: Rows, glimpses: Sequence[Glimpse], follows: bool) -> list[Pulse]:
    names = [glimpse.name for glimpse in glimpses]
    if follows:
        keys = [f"{name}:followed" for name in names]
        until = rows.now + FOLLOWED_FOR
        rows.execute(_PUT, [{"key": key, "value": b"", "expires_at": until} for key in keys])
    values = rows.get_lapsing([f"{name}:{part}" for name in names for part in ("turn", "draft")])
    query = select(conversations.c.name, conversations.c.last_id).where(conversations.c.name.in_(names))
    last_ids = {row.name: row.last_id for row in rows.execute(query)}
    pulses = []
    for name, known_id, length in glimpses:
        draft_id, text = _draft_in(values, name)
        news = text[length:] if draft_id == known_id else text
        pulses.append(Pulse(last_ids.get(name, ""), _holder_in(values, name), draft_id, news))
    return pulses


def _end_draft(rows: Rows, name: str, draft_id: str) -> None:
    rows.execute(_DELETE_IF_STARTS, {"name": f"{name}:draft", "start": f"{draft_id} ".encode()})


def _draft_in(values: dict[str, bytes], name: str) -> tuple[str, bytes]:
    draft_id, _, text = values.get(f"{name}:draft", b"").partition(b" ")
    return draft_id.decode(), text


def _holder_in(values: dict[str, bytes], name: str) -> str:
    """A parked turn is still its holder's."""
    return values.get(f"{name}:turn", b"").decode().removeprefix("~")


def _microseconds() -> int:
    # Not the store's clock, since it is compared with how long a writer has been running.
    return time.time_ns() // 1000
