"""Turns the news of a conversation into one follower's events.

Chunks are kept only while their answer is under way. After that they are cut from its message, which names the draft
that it was. So a follower can come back at any time, and what is erased or hidden is gone for it too.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from itertools import groupby
from typing import Literal

from ctxwire.conversation.live.events import Event, Place
from ctxwire.conversation.log.log import HistoryChanged, Log
from ctxwire.conversation.log.reader import read_whole_messages, retry_if_history_changed
from ctxwire.conversation.log.rewinds import rewind_targets
from ctxwire.conversation.runtime.hub import News
from ctxwire.formats.answers.words import words_of
from ctxwire.formats.stored import Message
from ctxwire.redaction.aliases import without_tags
from ctxwire.storage.backend import Page, Read
from ctxwire.storage.records import START, Tip, tip_of

# Following ends never, with what is there now, with the turn and the answer under way, or with a task.
Until = Literal["never", "now", "idle"] | asyncio.Task[None]


async def follow(log: Log, place: Place | None, until: Until) -> AsyncGenerator[Event, None]:
    """Does what `Conversation.follow` describes. It neither keeps the conversation alive nor restores it."""
    log = Log(log.store, log.address, False, log.author)
    hub = log.store.hub
    if place is None:
        page = await log.head()
        place = Place(tip_of(page.head) if page else START)
    follower = _Follower(log, place)
    with hub.channel(log.name) as channel:
        if isinstance(until, asyncio.Task):
            until.add_done_callback(lambda _: channel.wake())
        news = first = await hub.fresh(channel)
        while not channel.is_closed:
            is_last = until == "now" or _is_done(until)
            for event in await follower.events(await hub.fresh(channel) if _is_done(until) else news):
                yield event
            has_turn_ended = not news.turn_id or news.turn_id != first.turn_id
            if is_last or (until == "idle" and has_turn_ended and news.draft_id in follower.passed):
                return
            if channel.news is news and not (channel.is_closed or _is_done(until)):
                await channel.changed.wait()
            news = channel.news


def _is_done(until: Until) -> bool:
    return isinstance(until, asyncio.Task) and until.done()


class _Follower:
    def __init__(self, log: Log, place: Place) -> None:
        self._log = log
        self._place = place
        self._read_at: str | None = None
        # The drafts that are stored already. The news may be older than the log that was read after it.
        self.passed = {""}

    async def events(self, news: News) -> list[Event]:
        events: list[Event] = []
        if news.last_id != self._read_at:
            self._read_at = news.last_id
            self.passed = {""}
            events += self._of_log(*await self._read())
        if self._place.draft_id not in ("", news.draft_id):
            events.append(self._discard())
        if news.draft_id not in self.passed:
            events += self._chunk(news.draft_id, news.text)
        return events

    @retry_if_history_changed
    async def _read(self) -> tuple[Page | None, bool, list[Message]]:
        """Returns the head, whether the log still has the follower's place, and the messages after what it has."""
        tip = self._place.tip
        checked = await self._log.read(Read(renew=False, known=tip if tip.id else None))
        is_held = checked.holds_known and tip.version <= checked.head["version"] if checked else not tip.version
        if checked is None or (is_held and tip.version == checked.head["version"]):
            return checked, is_held, []
        page, messages = await read_whole_messages(self._log, after=tip.version if is_held else 0)
        if page is None or page.head["incarnation"] != checked.head["incarnation"]:
            raise HistoryChanged
        return page, is_held, messages

    def _of_log(self, page: Page | None, is_held: bool, messages: list[Message]) -> Iterator[Event]:
        if not is_held:
            self._place = Place(START)
            yield Event(str(self._place), "rewind", 0)
        if page is None:
            return
        seen = self._place.tip.version
        rewinds = {at: to for at, to in rewind_targets(page.head["rewinds"]).items() if to < seen < at}
        if rewinds:
            self._place = self._place._replace(tip=Tip(max(rewinds), ""))
            yield Event(str(self._place), "rewind", min(rewinds.values()))
        for _, of_write in groupby(messages, key=lambda message: message.write_id):
            yield from self._of_write(list(of_write))
        self._place = self._place._replace(tip=tip_of(page.head))

    def _of_write(self, messages: list[Message]) -> Iterator[Event]:
        draft_id = messages[0].draft_id
        if draft_id:
            self.passed.add(draft_id)
            if self._place.draft_id not in ("", draft_id):
                yield self._discard()
            yield from self._chunk(draft_id, without_tags(words_of(message.neutral for message in messages)))
            self._place = Place(self._place.tip)
        for message in messages:
            self._place = self._place._replace(tip=Tip(message.version, message.id))
            yield Event(str(self._place), "message", message.version, message.text, message)

    def _chunk(self, draft_id: str, text: str) -> list[Event]:
        """Returns what the follower lacks of the answer's text, if it lacks any."""
        rest = text[self._place.offset :]
        if not rest:
            return []
        self._place = Place(self._place.tip, draft_id, len(text))
        return [Event(str(self._place), "chunk", self._place.tip.version, rest)]

    def _discard(self) -> Event:
        self._place = Place(self._place.tip)
        return Event(str(self._place), "discard", self._place.tip.version)
