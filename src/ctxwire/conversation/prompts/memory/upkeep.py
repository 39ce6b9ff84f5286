"""Brings a user's index up to date with the conversations that have changed since anyone last looked."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import NamedTuple

from ctxwire.assembly.index import packing
from ctxwire.assembly.index.segment import Segment
from ctxwire.assembly.timeline.history import History
from ctxwire.conversation.log.cache import Slot, View, lineage_of
from ctxwire.conversation.log.log import HistoryChanged, Log
from ctxwire.conversation.prompts.memory.sources import is_kept_out, log_of
from ctxwire.conversation.prompts.memory.user_index import Source, UserIndex, ids_in, is_readable, spoken_part
from ctxwire.conversation.prompts.timelines.loading import load_conversation
from ctxwire.conversation.runtime.threads import run
from ctxwire.errors import StoreUnavailable
from ctxwire.model.entities import Extractor
from ctxwire.storage.backend import Found, Scope
from ctxwire.storage.indexes import MANIFEST, IndexName, IndexWrite
from ctxwire.storage.names import fingerprint, parse_address, user_key_in
from ctxwire.storage.records import DAY, Head

logger = logging.getLogger("ctxwire")

# The shards of a Cluster have clocks of their own. In milliseconds.
_CLOCK_DIFFERENCE = 1000
# So long after its last use a process frees its copy, which may have the terms of what was erased since.
_CACHED_FOR = 30 * 60_000
# So many conversations are read together.
_AT_ONCE = 16

_INDEX = Slot[UserIndex]()


class _Indexed(NamedTuple):
    source: Source
    # Its earlier rows are no longer true.
    begins_anew: bool
    segments: list[Segment]


class Upkeep:
    """Keeps the index of the user and the app of `log`. It leaves out `log` until another conversation needs it."""

    def __init__(self, log: Log, extractor: Extractor, now: int) -> None:
        self._now = now
        self._log = log
        self._extractor = extractor
        self._name = IndexName(user_key_in(log.name), fingerprint(repr(log.address.app_id).encode()))
        self.cache_name = f"{self._name.owner}:memory:{self._name.key}"
        self.view: View = log.cache.apart(self.cache_name, until=now + _CACHED_FOR)

    async def current(self) -> UserIndex:
        now = self._now
        memory = await self._stored()
        address = self._log.address
        is_full = now > memory.listed_at + DAY
        since = 0 if is_full else memory.looked_at - _CLOCK_DIFFERENCE
        found = await self._log.backend.changed_since(Scope(address.tenant_id, address.user_id), since)
        # By the store's own times, since this process's clock may be ahead.
        looked_at = max([memory.looked_at, *(each.head["updated_at"] for each in found)])
        sources = self._with_changes(memory, found)
        gone = sources.keys() - {each.name for each in found} if is_full else set()
        removed = {sources.pop(name).number for name in gone}
        behind = [
            name for name, source in sources.items() if source.listed != source.indexed and name != self._log.name
        ]
        if not (behind or is_full):
            self._keep(memory.with_sources(sources, looked_at=looked_at))
            return memory

        added: list[Segment] = []
        for start in range(0, len(behind), _AT_ONCE):
            names = behind[start : start + _AT_ONCE]
            all_indexed = await asyncio.gather(*(self._index(sources[name]) for name in names))
            for name, indexed in zip(names, all_indexed, strict=True):
                if indexed.begins_anew:
                    removed.add(indexed.source.number)
                sources[name] = indexed.source
                added += indexed.segments
        memory = replace(memory, sources=sources, looked_at=looked_at, listed_at=now if is_full else memory.listed_at)
        memory = await asyncio.to_thread(memory.changed, removed, added)
        return await self._store(memory)

    async def _stored(self) -> UserIndex:
        """Returns the index that the store has. An erasure removes that, and so outdates every process's copy."""
        backend = self._log.backend
        cached = self.view.get(_INDEX)
        manifest = (await backend.read_index(self._name, [MANIFEST])).get(MANIFEST)
        if cached and cached.manifest == manifest:
            return cached
        if manifest and is_readable(manifest):
            known = cached.parts if cached else ()
            missing = list(set(ids_in(manifest)).difference(part.id for part in known))
            values = await backend.read_index(self._name, missing) if missing else {}
            if len(values) == len(missing):
                is_large = sum(map(len, values.values())) > packing.LARGE_BYTES
                return await run(partial(UserIndex.unpack, manifest, values, known), in_thread=is_large)
            if (await backend.read_index(self._name, [MANIFEST])).get(MANIFEST) != manifest:
                return await self._stored()
        # This is stored before any conversation is read, so that an erasure meanwhile makes the next write fail.
        empty = UserIndex.empty()
        write = IndexWrite(manifest, empty.manifest, {}, ids_in(manifest) if manifest else [])
        await self._write(write)
        return empty

    def _with_changes(self, memory: UserIndex, found: Sequence[Found]) -> dict[str, Source]:
        sources = dict(memory.sources)
        numbers = count(max(memory.by_number, default=0) + 1)
        for each in sorted(found, key=lambda each: each.place):
            address = parse_address(each.address)
            if each.name in sources:
                sources[each.name] = sources[each.name]._replace(listed=_state_of(each.head))
            elif address.app_id == self._log.address.app_id and not each.is_child:
                listed = _state_of(each.head)
                sources[each.name] = Source(next(numbers), address.scenario_id, address.conversation_id, listed)
        return sources

    async def _index(self, source: Source) -> _Indexed:
        """One that cannot be read now stays as it is, so the next prompt tries again."""
        try:
            conversation = await load_conversation(log_of(self._log, source), self._extractor)
        except (StoreUnavailable, HistoryChanged) as error:
            logger.warning("A conversation was not added to memory: %r", error)
            return _Indexed(source, begins_anew=False, segments=[])
        page = conversation.page
        if page is None or is_kept_out(page):
            return _Indexed(source._replace(indexed=source.listed, version=0, origin=""), bool(source.version), [])
        version = page.head["version"]
        origin = fingerprint(f"{lineage_of(page)} {page.head['rewinds']}".encode())
        after = source.version if origin == source.origin and source.version <= version else 0
        segments = await asyncio.to_thread(_spoken_after, conversation.history, after, source.number)
        state = _state_of(page.head)
        indexed = source._replace(listed=state, indexed=state, version=version, origin=origin)
        return _Indexed(indexed, after != source.version, segments)

    async def _store(self, memory: UserIndex) -> UserIndex:
        write = await asyncio.to_thread(memory.to_write)
        if await self._write(write):
            memory = replace(memory, manifest=write.manifest)
            self._keep(memory)
        return memory

    async def _write(self, write: IndexWrite) -> bool:
        try:
            return await self._log.backend.write_index(self._name, write)
        except StoreUnavailable as error:
            logger.warning("A user's index was not stored: %s", error)
            return False

    def _keep(self, memory: UserIndex) -> None:
        self._log.cache.put(self.cache_name, self.view, _INDEX, memory, memory.size)


def _state_of(head: Head) -> str:
    return f"{head['incarnation'][:8]} {head['merges']} {head['last_id']}"


def _spoken_after(history: History, version: int, number: int) -> list[Segment]:
    segments = [spoken_part(segment, number) for segment in history.index.segments_from(version + 1)]
    return [segment for segment in segments if len(segment.rows)]
