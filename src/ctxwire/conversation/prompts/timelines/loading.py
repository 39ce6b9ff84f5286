"""Loads a conversation for a prompt. Its timeline is cached and extended, and its chapters are stored."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ctxwire.assembly.timeline.extractor import describe
from ctxwire.assembly.timeline.history import History, ReadUnits
from ctxwire.assembly.timeline.state import Moment
from ctxwire.conversation.log import fields
from ctxwire.conversation.log.cache import Cache, Memo, Slot, View
from ctxwire.conversation.log.entries import to_datetime
from ctxwire.conversation.log.lifecycle import status_of
from ctxwire.conversation.log.log import ENTRIES_PER_READ, FIRST_READ, HistoryChanged, Log
from ctxwire.conversation.log.reader import load_entries, open_view
from ctxwire.conversation.log.rewinds import hidden_edges, rewinds_until
from ctxwire.conversation.prompts.timelines.shared import CHAPTER_TOKENS, CHAPTER_UNITS, SharedTimeline
from ctxwire.conversation.prompts.timelines.stored import StoredChapters, reach_of, still_true
from ctxwire.conversation.runtime.threads import LARGE, is_large, run
from ctxwire.counting import Encoding
from ctxwire.errors import VersionConflict
from ctxwire.formats.costs import MessageCounter
from ctxwire.formats.given import Given
from ctxwire.model.entities import Extractor
from ctxwire.model.fields import KEPT_OUT, SETTINGS
from ctxwire.storage.backend import Page
from ctxwire.storage.records import START

# Services may count for several models, and each way needs its own timeline. More would only hold memory.
_TIMELINES_PER_CONVERSATION = 3
# Adding more entries than this to a timeline would hold up the event loop.
_MANY_ENTRIES = 30
# So would taking a history from a longer one.
_LONG_VERSIONS = 50_000
# And so would indexing more than this.
_MANY_WAITING_TOKENS = 2000


class LoadedConversation(NamedTuple):
    """A conversation as one read found it."""

    # The store's answer, which is None if the conversation has never been written.
    page: Page | None
    # This process's cache of its entries, and of what was computed from them.
    view: View
    memo: Memo
    # Its messages and fields as assembly takes them, and what their tokens were counted with.
    history: History
    counter: MessageCounter
    moment: Moment


# The newest is first.
_TIMELINES = Slot[list[SharedTimeline]]()


async def load_conversation(
    log: Log,
    extractor: Extractor,
    *,
    model: str | None = None,
    encoding: Encoding | None = None,
    version: int | None = None,
    pending: Sequence[Given] | None = None,
    indexed: bool = True,
) -> LoadedConversation:
    """Reads the conversation as it is now, or as it was at `version`. `pending` messages follow that, unstored.

    Tokens are counted with `encoding`, or else as `model` or the pinned model counts them. Unless it is to be
    `indexed` now, the history indexes itself at the first need.
    Raises VersionConflict if there is no such version, and HistoryChanged if the caller must begin again.
    """
    opened = await open_view(log, limit=FIRST_READ, newest=True, fields=[SETTINGS, KEPT_OUT])
    page, view = opened or (None, View(("", 0), START))
    latest = page.head["version"] if page else 0
    if version is not None and version > latest:
        raise VersionConflict(f"There is no version {version}: the conversation is at version {latest}.")
    counter = MessageCounter(model or _pinned_model(page), encoding)

    # A timeline only grows, so any other history needs one of its own, which is not cached.
    is_current = version is None and not pending
    version = latest if version is None else version
    if page:
        timeline = await _Loader(log, page, view, counter, extractor, version, is_current=is_current).timeline()
    else:
        timeline = SharedTimeline(counter, extractor, "", [], ReadUnits())
        timeline.advance({}, range(0), 0)
    history = timeline.history_at(version)
    assert history
    if history.version > latest and (reach_of(timeline.chapters) > latest or history.version not in view.entries):
        # Another task has taken the timeline so far that this read cannot vouch for it.
        raise HistoryChanged

    moment = _moment_of(log, page)
    memo = Memo(log.cache, log.name, view)
    if pending:
        is_slow = len(pending) > _MANY_ENTRIES or is_large(pending)
        history = await run(partial(timeline.with_pending, pending, moment.now), in_thread=is_slow)
        # The memo knows messages by their ids, which the next pending ones would have too.
        memo = Cache(0).memo("", None)
    if indexed:
        await run(history.indexed, in_thread=is_slow_to_index(history))
    return LoadedConversation(page, view, memo, history, counter, moment)


def is_slow_to_index(history: History) -> bool:
    return history.indexer.waiting_tokens > _MANY_WAITING_TOKENS or history.version > _LONG_VERSIONS


def note_growth(log: Log, view: View) -> None:
    """Tells the cache that a timeline has grown."""
    _put_timelines(log, view, view.get(_TIMELINES) or [])


class _Loader:
    """Brings a timeline up to a version."""

    def __init__(
        self,
        log: Log,
        page: Page,
        view: View,
        counter: MessageCounter,
        extractor: Extractor,
        version: int,
        *,
        is_current: bool,
    ) -> None:
        self._log = log
        self._page = page
        self._view = view
        self._counter = counter
        self._extractor = extractor
        self._version = version
        self._is_current = is_current
        self._rewinds = page.head["rewinds"] if is_current else rewinds_until(page.head["rewinds"], version)

    async def timeline(self) -> SharedTimeline:
        cached = self._view.get(_TIMELINES) or []
        known = next((each for each in cached if each.counter.message_key == self._counter.message_key), None)
        timeline = known if known and self._can_go_on(known) else await self._from_chapters(known)
        if self._is_current and timeline is not known:
            others = [each for each in cached if each is not known]
            _put_timelines(self._log, self._view, [timeline, *others][:_TIMELINES_PER_CONVERSATION])
        if not timeline.history_at(self._version):
            while not timeline.history_at(self._version):
                await self._advance(timeline)
            note_growth(self._log, self._view)
        return timeline

    def _can_go_on(self, timeline: SharedTimeline) -> bool:
        is_true = self._is_current and timeline.rewinds == self._rewinds
        # One that is far behind is spared the work that other processes have done meanwhile.
        is_near = self._version - timeline.version <= FIRST_READ
        return is_true and (timeline.is_busy or (is_near and not timeline.is_overgrown))

    async def _from_chapters(self, known: SharedTimeline | None) -> SharedTimeline:
        chapters = still_true(known.chapters, hidden_edges(self._rewinds), self._version) if known else []
        # Units are the same in any timeline with the same rewinds, unless a result came late.
        is_same = self._is_current and known and known.rewinds == self._rewinds and known.version <= self._version
        read = known.read if known and is_same else ReadUnits()
        is_long = self._version - reach_of(chapters) > CHAPTER_UNITS or self._page.head["tokens"] > CHAPTER_TOKENS
        if is_long and (stored := self._stored()):
            further = await stored.read(self._version, chapters)
            if known and reach_of(further) > known.version:
                read = ReadUnits()
            chapters = further
        return SharedTimeline(self._counter, self._extractor, self._rewinds, chapters, read)

    async def _advance(self, timeline: SharedTimeline) -> None:
        """Adds one read's entries."""
        new = range(timeline.version + 1, self._version + 1)[:ENTRIES_PER_READ]
        # What is about to be closed is of no use in the cache.
        view = self._view if len(new) <= 2 * FIRST_READ else View(self._view.lineage, START)
        await load_entries(self._log, self._page, view, new)
        chapters = timeline.chapters
        is_slow = len(new) > _MANY_ENTRIES or sum(view.entries[at].size for at in new) > LARGE or timeline.is_busy
        is_slow |= self._version > _LONG_VERSIONS
        await run(partial(timeline.advance, view.entries, new, self._version), in_thread=is_slow)
        if timeline.chapters is not chapters and self._is_current and self._log.renew and (stored := self._stored()):
            await stored.write(timeline.chapters)

    def _stored(self) -> StoredChapters | None:
        """Nothing tells whether a caller's own tokenizer is the one that another process has."""
        if not isinstance(self._counter.key, str):
            return None
        key = f"{self._counter.message_key} {describe(self._extractor)}"
        return StoredChapters(self._log, self._page, self._view, key, hidden_edges(self._rewinds))


def _pinned_model(page: Page | None) -> str | None:
    pinned = fields.value_of(page, SETTINGS)
    return pinned.get("model") if pinned else None


def _put_timelines(log: Log, view: View, timelines: list[SharedTimeline]) -> None:
    log.cache.put(log.name, view, _TIMELINES, timelines, sum(timeline.size for timeline in timelines))


def _moment_of(log: Log, page: Page | None) -> Moment:
    """Returns the time of the read, and the time before which short-lived fields have lapsed."""
    if page is None:
        return Moment(to_datetime(log.store.now()), lapsed_before=0)
    if status_of(page.head, page.now) == "active":
        return Moment(to_datetime(page.now), lapsed_before=page.head["resumed_at"])
    # In a suspended or closed conversation, all of them have.
    return Moment(to_datetime(page.now), lapsed_before=page.now + 1)
