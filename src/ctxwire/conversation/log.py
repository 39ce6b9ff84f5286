"""Writes changes to one conversation's log, and reads its messages back."""

import bisect
import hashlib
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ctxwire.conversation.entries import Change, Entry, to_message
from ctxwire.model.identity import Address
from ctxwire.model.messages import Message
from ctxwire.model.values import check_name, to_json
from ctxwire.storage.backend import Backend, Page, Read, StoredEntry, Write
from ctxwire.storage.codec import pack, unpack

# Bounds on one read, so that a long history does not hold up the store's other callers.
_ENTRIES_PER_READ = 1000
_ARTIFACTS_PER_READ = 50


class Author(NamedTuple):
    actor: str | None
    service: str | None
    request: str | None
    turn_id: str | None


class Committed(NamedTuple):
    version: int
    replayed: bool
    entry_ids: list[str]


@dataclass(frozen=True, slots=True)
class Log:
    backend: Backend
    address: Address
    renew: bool
    author: Callable[[], Author]

    async def commit(
        self,
        change: Change,
        *,
        key: str | None = None,
        content: bytes = b"",
        expect_version: int | None = None,
    ) -> Committed:
        """`content` is what must be the same for a second write with the same key to count as a retry."""
        if key is not None:
            check_name("key", key)
        write_id = secrets.token_urlsafe(12)
        actor, service, request, turn_id = self.author()
        entries = [
            {"id": entry_id, **entry, "actor": actor, "service": service, "request": request}
            for entry_id, entry in zip(_entry_ids(write_id, change), change.entries, strict=True)
        ]
        write = Write(
            id=write_id,
            # Without the caller's key, the write's own id still makes the backend's retries safe.
            key=_fingerprint((key or write_id).encode()),
            digest=_fingerprint(content) if key else b"",
            entries=[pack(to_json(_without_none(entry))) for entry in entries],
            fields=change.fields,
            artifacts=change.artifacts,
            turns=change.turns,
            tokens=change.tokens,
            rewind_to=change.rewind_to,
            turn_id=turn_id,
            expect_version=expect_version,
            expect_fields=change.expect_fields,
        )
        receipt = await self.backend.write(self.address, write)
        return Committed(receipt.version, receipt.write_id != write_id, _entry_ids(receipt.write_id, change))

    async def head(self, *, fields: Sequence[str] | None = (), artifacts: Sequence[str] = ()) -> Page | None:
        return await self.backend.read(self.address, Read(fields=fields, artifacts=artifacts, renew=self.renew))

    async def messages(
        self,
        *,
        after: int = 0,
        before: int | None = None,
        count: int | None = None,
        newest: bool = False,
        fields: Sequence[str] | None = (),
    ) -> tuple[Page | None, list[Message]]:
        """The visible messages in a range, oldest first, and the head as of the same version."""
        limit = _ENTRIES_PER_READ if count is None else min(count, _ENTRIES_PER_READ)
        read = Read(after=after, before=before, limit=limit, newest=newest, fields=fields, renew=self.renew)
        page = head = await self.backend.read(self.address, read)
        if head is None or page is None or count == 0:
            return head, []

        is_hidden = _hidden_by(head.rewinds)
        end = head.version + 1 if before is None else min(before, head.version + 1)
        found: list[tuple[StoredEntry, Entry]] = []
        while True:
            for stored in reversed(page.entries) if newest else page.entries:
                if not is_hidden(stored.version) and (entry := unpack(stored.body))["kind"] == "message":
                    found.append((stored, entry))
            if page.entries and newest:
                end = page.entries[0].version
            elif page.entries:
                after = page.entries[-1].version
            if after + 1 >= end or (count is not None and len(found) >= count):
                break
            limit = min(limit * 4, _ENTRIES_PER_READ)
            read = replace(read, after=after, before=end, limit=limit, fields=())
            if (page := await self._read_same(head, read)) is None:
                return None, []

        found = sorted(found[:count], key=lambda pair: pair[0].version)
        artifacts = await self.artifacts(head, (entry["artifact"] for _, entry in found if "artifact" in entry))
        if artifacts is None:
            return None, []
        return head, [to_message(stored, entry, artifacts) for stored, entry in found]

    async def artifacts(self, head: Page, ids: Iterable[str]) -> dict[str, Any] | None:
        """None if the conversation of `head` has ended since."""
        wanted, texts = list(dict.fromkeys(ids)), {}
        for start in range(0, len(wanted), _ARTIFACTS_PER_READ):
            read = Read(artifacts=wanted[start : start + _ARTIFACTS_PER_READ], renew=False)
            if (page := await self._read_same(head, read)) is None:
                return None
            texts.update({name: unpack(stored) for name, stored in page.artifacts.items()})
        return texts

    async def _read_same(self, head: Page, read: Read) -> Page | None:
        # If the conversation expired and began again, its versions now mean other entries.
        page = await self.backend.read(self.address, read)
        return page if page and page.incarnation == head.incarnation else None


def _hidden_by(rewinds: str) -> Callable[[int], bool]:
    # Disjoint ranges as one sorted list: first hidden version, first visible one, and so on.
    edges: list[int] = []
    for rewind in rewinds.split(",")[:-1]:
        to, at = map(int, rewind.split("-"))
        del edges[bisect.bisect_left(edges, to + 1) :]
        edges += [at] if len(edges) % 2 else [to + 1, at]
    return lambda version: bisect.bisect_right(edges, version) % 2 == 1


def _entry_ids(write_id: str, change: Change) -> list[str]:
    # From the write's random id, so that a replay knows the ids without reading the entries.
    return [f"{write_id}{index}" for index in range(len(change.entries))]


def _without_none(entry: Entry) -> Entry:
    return {name: value for name, value in entry.items() if value is not None}


def _fingerprint(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]
