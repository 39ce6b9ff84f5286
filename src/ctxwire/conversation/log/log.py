"""The interface to one conversation's log, on which all of this package is built."""

import secrets
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ctxwire.conversation.log.cache import Cache, lineage_of
from ctxwire.conversation.log.entries import Author, Change
from ctxwire.conversation.log.own_writes import only_appends, seen_after
from ctxwire.conversation.runtime.back_to_back import BackToBack, Seen
from ctxwire.conversation.runtime.background import Background
from ctxwire.conversation.runtime.hub import Hub
from ctxwire.conversation.runtime.scrubber import Scrubber
from ctxwire.conversation.runtime.threads import LARGE, run
from ctxwire.conversation.runtime.tracing import TracedBackend
from ctxwire.errors import ConversationDamaged, ConversationNotFound, VersionConflict
from ctxwire.model.identity import CHILD_MARK, Address
from ctxwire.model.values import check_name
from ctxwire.storage.backend import Backend, Erasure, LeaseAction, Page, Read, Receipt, Write, erased_error
from ctxwire.storage.codec import unpack, unpacked_size
from ctxwire.storage.names import address_text, conversation_name, fingerprint, user_key_in
from ctxwire.storage.records import tip_of
from ctxwire.telemetry.providers import is_tracing

# Bounds on one read, so that a long history does not hold up the store's other callers.
ENTRIES_PER_READ = 1000
_ARTIFACTS_PER_READ = 50
_SUMMARIES_PER_READ = 4
# A prompt's first read takes so many of the last entries: all of most conversations, and more than follow a chapter.
FIRST_READ = 176


class Committed(NamedTuple):
    """What became of a commit. It is `replayed` if its key was known, and `write_id` is then the earlier write's."""

    version: int
    replayed: bool
    write_id: str


class HistoryChanged(Exception):
    """The conversation ended or rolled back between two reads, so its versions may now mean other entries."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LogStore:
    """Where a tenant's logs are, and what all of them are written with."""

    backend: Backend
    cache: Cache
    scrubber: Scrubber
    now: Callable[[], int]
    # The name that each entry records, and the seconds for which a turn is leased.
    service: str | None
    lease: float
    hub: Hub
    # The work of exchanges, which may outlive their requests.
    answers: Background


class Log:
    """One conversation's log. All that `Conversation` does is made of `commit`, `read` and `head`.

    With `renew` False, a read neither keeps the conversation alive nor brings it back into Redis.
    `author` is asked at each write, since a handle can serve several requests and turns.
    """

    def __init__(self, store: LogStore, address: Address, renew: bool, author: Callable[[], Author]) -> None:
        self.store = store
        self.backend = store.backend
        self.cache = store.cache
        self.scrubber = store.scrubber
        self.address = address
        self.renew = renew
        self.author = author
        self.name = conversation_name(address)

    def written_by(self, author: Author) -> "Log":
        """Returns the same log with a fixed author, for a write that another task may make."""
        return Log(self.store, self.address, self.renew, lambda: author)

    def read(self, read: Read) -> Awaitable[Page | None]:
        """Makes one call to the store. The page is None if there is no such conversation."""
        block = BackToBack.current()
        return self._read_within(block, read) if block else self._traced().read(self.name, read)

    def write(self, write: Write) -> Awaitable[Receipt]:
        """Makes one call to the store, with a write that `prepare` has made."""
        block = BackToBack.current()
        return self._write_within(block, write) if block else self._traced().write(self.name, write)

    def lease(self, action: LeaseAction, turn_id: str, duration: int) -> Awaitable[bool]:
        """Makes one call to the store, as `Backend.lease` describes."""
        block = BackToBack.current()
        if block:
            block.forget()
            if action == "acquire":
                return self._acquire_within(block, turn_id, duration)
        return self.backend.lease(self.name, action, turn_id, duration)

    def just_seen(self) -> Seen | None:
        """Returns what the last call has shown, within a `BackToBack` block."""
        block = BackToBack.current()
        return block.seen_of(self.name) if block else None

    def news(self) -> Read:
        """Returns a read of all fields, and of the last entries that the cache lacks."""
        known = self.cache.tip(self.name)
        return Read(known.version if known else 0, None, FIRST_READ, True, None, (), self.renew, known)

    def change(self) -> Change:
        """Returns an empty change, by whoever writes now."""
        return Change(self.author())

    async def commit(self, change: Change, *, key: str | None = None, expect_version: int | None = None) -> Committed:
        """Writes a change as one atomic step, which is safe to repeat under the same `key`."""
        if key is not None:
            check_name("key", key)

        def seal() -> Write:
            if key is not None:
                change.effects["key"] = fingerprint(key.encode())
                change.effects["digest"] = change.digest()
            # Without the caller's key, the write's own id still makes the backend's retries safe.
            return self.prepare(change, secrets.token_urlsafe(12), expect_version)

        write = await run(seal, in_thread=change.json_size >= LARGE)
        while True:
            try:
                write_id, version, _ = await self.write(write)
                break
            except VersionConflict:
                later = await self._version_after_summaries(write.expect_version)
                if later is None:
                    raise
                write = write._replace(expect_version=later)
        if version == len(change) and CHILD_MARK in self.address.conversation_id:
            await self._join_family()
        self.store.hub.nudge(self.name)
        return Committed(version, write_id != write.id, write_id)

    async def _join_family(self) -> None:
        """Gives a new child its root's retention, or erases it if a conversation over it was erased meanwhile.

        An erasure is on record before it looks for children. So either it finds this one, or this finds the record.
        """
        ancestor_id = self.address.conversation_id
        minted_at = self.author().minted_at
        while CHILD_MARK in ancestor_id:
            ancestor_id, _, _ = ancestor_id.rpartition(CHILD_MARK)
            name = conversation_name(self.address._replace(conversation_id=ancestor_id))
            erased_at = await self.backend.erased_at(name)
            if minted_at is not None and minted_at <= erased_at:
                await self.backend.erase(
                    Erasure(user_key_in(self.name), self.name, address_text(self.address), erased_at)
                )
                raise erased_error()
        root = await self.backend.read(conversation_name(self.address.root), Read(renew=False))
        days = root.head.get("retention") if root else None
        if days is not None:
            change = self.change()
            change.set_retention(days)
            await self.commit(change)

    async def _version_after_summaries(self, expected: int | None) -> int | None:
        """Returns a later version if only summaries follow the expected one. They change no message."""
        if expected is None:
            return None
        page = await self.read(Read(expected, limit=_SUMMARIES_PER_READ, renew=False))
        if page and page.entries and all(unpack(record.body)["kind"] == "summary" for record in page.entries):
            return page.entries[-1].version
        return None

    def prepare(self, change: Change, write_id: str, expect_version: int | None, stored_at: int | None = None) -> Write:
        """Seals a change into the form that a backend takes. `stored_at` is an import's own time."""
        return Write(
            write_id,
            address_text(self.address),
            change.seal(),
            change.effects,
            change.artifacts,
            change.resumes,
            stored_at,
            change.author.turn_id,
            change.author.minted_at,
            change.expect_incarnation,
            expect_version,
            change.expect_fields,
            change.draft_id,
        )

    async def wait_until_durable(self, page: Page | None) -> bool:
        """Waits until the state in `page` is durable. Returns False if it was lost first.

        A write that finds nothing to change calls this, since it may be the retry of one that never became durable.
        """
        return page is None or await self.backend.wait_until_durable(self.name, page.head)

    async def is_from_before_erasure(self, page: Page | None) -> bool:
        """Returns whether the author's token predates an erasure. A commit checks that by itself."""
        minted_at = self.author().minted_at
        # A conversation that is older than the token has not been erased since.
        if minted_at is None or (page and (page.head["created_at"] + 1) * 1000 < minted_at):
            return False
        return minted_at <= await self.backend.erased_at(self.name)

    async def head(self, *, fields: Sequence[str] | None = (), artifacts: Sequence[str] = ()) -> Page | None:
        """Reads the head with these fields and artifacts. `fields=None` is all of them."""
        seen = None if artifacts else self.just_seen()
        return seen.page if seen else await self.read(Read(fields=fields, artifacts=artifacts, renew=self.renew))

    async def existing_head(self, *, fields: Sequence[str] | None = (), artifacts: Sequence[str] = ()) -> Page:
        """Reads as `head` does, but raises ConversationNotFound where that returns None."""
        page = await self.head(fields=fields, artifacts=artifacts)
        if page is None:
            conversation_id = self.address.conversation_id
            raise ConversationNotFound(f"The conversation {conversation_id} was never written, expired or was erased.")
        return page

    async def read_more(self, first: Page, read: Read) -> Page:
        """Reads more of the history that `first` is of, or raises HistoryChanged."""
        page = await self.read(read._replace(renew=False, known=tip_of(first.head)))
        if page is None or not page.holds_known or lineage_of(page) != lineage_of(first):
            raise HistoryChanged
        return page

    async def artifacts(self, first: Page, ids: Iterable[str]) -> dict[str, Any]:
        """Returns the values of these artifacts, which the history of `first` must have."""
        wanted = list(dict.fromkeys(ids))
        values = {}
        for start in range(0, len(wanted), _ARTIFACTS_PER_READ):
            page = await self.read_more(first, Read(artifacts=wanted[start : start + _ARTIFACTS_PER_READ]))
            values.update(await unpack_artifacts(page))
        if len(values) < len(wanted):
            raise ConversationDamaged("The store has lost a tool result, a document or a file of this conversation.")
        return values

    async def _read_within(self, block: BackToBack, read: Read) -> Page | None:
        block.forget()
        page = await self._traced().read(self.name, read)
        if read.fields is None:
            block.keep(self.name, Seen(page, read.known))
        return page

    async def _write_within(self, block: BackToBack, write: Write) -> Receipt:
        before = block.seen_of(self.name) if only_appends(write) else None
        block.forget()
        receipt = await self._traced().write(self.name, write._replace(describes=before is not None))
        block.keep(self.name, before and seen_after(before, write, receipt))
        return receipt

    async def _acquire_within(self, block: BackToBack, turn_id: str, duration: int) -> bool:
        read = self.news()
        is_held, page = await self.backend.acquire_and_read(self.name, turn_id, duration, read)
        if is_held:
            block.keep(self.name, Seen(page, read.known))
        return is_held

    def _traced(self) -> Backend | TracedBackend:
        return TracedBackend(self.backend, self.address.conversation_id) if is_tracing() else self.backend


async def unpack_artifacts(page: Page) -> dict[str, Any]:
    size = sum(map(unpacked_size, page.artifacts.values()))
    return await run(lambda: {name: unpack(stored) for name, stored in page.artifacts.items()}, in_thread=size >= LARGE)
