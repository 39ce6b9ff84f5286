"""Keeps a conversation's timeline in step with its log, so that a prompt costs no more for a long history."""

import threading
from collections.abc import Mapping
from typing import NamedTuple

from ctxwire.assembly.timeline.state import Moment
from ctxwire.assembly.timeline.timeline import History, Timeline
from ctxwire.conversation.log import fields
from ctxwire.conversation.log.cache import Memo, Seen, Slot, View
from ctxwire.conversation.log.entries import to_datetime
from ctxwire.conversation.log.lifecycle import status_of
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.log.reader import load_entries, open_view
from ctxwire.conversation.log.rewinds import hidden_edges, is_hidden, rewinds_until
from ctxwire.conversation.prompts.settings import PromptSettings
from ctxwire.conversation.runtime.threads import LARGE, run
from ctxwire.counting import Encoding, TokenCounter
from ctxwire.errors import VersionConflict
from ctxwire.model.fields import SETTINGS
from ctxwire.storage.backend import Page
from ctxwire.storage.records import START


class Present(NamedTuple):
    """A conversation as one read found it. `page` is None if it has never been written."""

    page: Page | None
    view: View
    memo: Memo
    history: History
    counter: TokenCounter
    moment: Moment
    settings: PromptSettings


class Follower:
    """The timeline of one view, for one way of counting tokens and one set of rewinds."""

    def __init__(self, timeline: Timeline, key: object, rewinds: str) -> None:
        self.key, self.rewinds = key, rewinds
        self.history = timeline.history()
        self.timeline = timeline
        self.lock = threading.Lock()

    def advance(self, entries: Mapping[int, Seen], version: int) -> History:
        with self.lock:
            timeline, hidden = self.timeline, hidden_edges(self.rewinds)
            for at in range(timeline.version + 1, version + 1):
                seen, is_visible = entries[at], not (hidden and is_hidden(at, hidden))
                if seen.message and is_visible:
                    timeline.add_message(seen.message)
                elif seen.entry and seen.entry["kind"] == "field":
                    timeline.add_field(seen.entry, seen.stored_at)
                elif seen.entry and seen.entry["kind"] == "summary" and is_visible:
                    timeline.add_summary(seen.id, at, seen.entry)
                timeline.version = at
            if self.history.version < timeline.version:
                self.history = timeline.history()
            return self.history


_FOLLOWERS = Slot[list[Follower]]()


async def read_present(
    log: Log,
    settings: PromptSettings,
    *,
    model: str | None = None,
    encoding: Encoding | None = None,
    version: int | None = None,
) -> Present:
    """With `version`, the history as it was then. May raise HistoryChanged."""
    opened = await open_view(log, fields=[SETTINGS])
    page, view = opened or (None, View(("", 0), START))
    latest, rewinds = (page.head["version"], page.head["rewinds"]) if page else (0, "")
    if version is not None and version > latest:
        raise VersionConflict(f"There is no version {version}: the conversation is at version {latest}.")
    counter = TokenCounter(model or (fields.value_of(page, SETTINGS) or {}).get("model"), encoding)

    if version is not None:
        rewinds = rewinds_until(rewinds, version)
    followers = view.get(_FOLLOWERS) or []
    follower = next((one for one in followers if one.key == counter.key and one.rewinds == rewinds), None)
    if follower is None or version is not None:
        follower = Follower(Timeline(counter, settings.extractor), counter.key, rewinds)
        if version is None:
            # Services may count with two vocabularies. More would only hold memory.
            followers = [follower, *(one for one in followers if one.rewinds == rewinds)][:2]
            _keep(log, view, followers)

    history, wanted = follower.history, latest if version is None else version
    if page and history.version < wanted:
        new = range(history.version + 1, wanted + 1)
        await load_entries(log, page, view, new)
        is_slow = len(new) > 30 or sum(view.entries[at].size for at in new) > LARGE or follower.lock.locked()
        history = await run(lambda: follower.advance(view.entries, wanted), in_thread=is_slow)
        _keep(log, view, view.get(_FOLLOWERS) or [])

    now = page.now if page else log.store.now()
    is_active = page is None or status_of(page.head, now) == "active"
    moment = Moment(to_datetime(now), (page.head["resumed_at"] if page else 0) if is_active else now + 1)
    return Present(page, view, Memo(log.cache, log.name, view), history, counter, moment, settings)


def _keep(log: Log, view: View, followers: list[Follower]) -> None:
    log.cache.put(log.name, view, _FOLLOWERS, followers, sum(one.timeline.size for one in followers))
