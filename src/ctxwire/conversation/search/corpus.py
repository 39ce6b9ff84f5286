"""The questions of a user or a tenant, as one embedder sees them."""

from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from ctxwire.conversation.search.embedding import STORED, Embedding
from ctxwire.errors import InvalidConfig
from ctxwire.model.messages import text_of
from ctxwire.storage.backend import Backend, Scope
from ctxwire.storage.codec import unpack
from ctxwire.storage.records import Record
from ctxwire.storage.sql.catalogue import Catalogue
from ctxwire.storage.sql.questions import (
    Progress,
    Question,
    add_questions,
    embedder_id,
    progress_in,
    questions_in,
    records_in,
)
from ctxwire.storage.tiers.backend import TieredBackend

# Some versions of one conversation.
Step = tuple[Progress, range]

_SPAN = 512
_CONVERSATIONS_PER_QUERY = 1000
_STEPS_PER_BATCH = 100
_VERSIONS_PER_BATCH = 2048


@dataclass(frozen=True, slots=True)
class Corpus:
    catalogue: Catalogue
    scope: Scope
    embedder: str

    async def pages(self, *, behind: bool = False) -> AsyncIterator[list[Progress]]:
        query = partial(
            progress_in, scope=self.scope, embedder=self.embedder, behind=behind, limit=_CONVERSATIONS_PER_QUERY
        )
        last = None
        while page := await self.catalogue.transact(partial(query, after=last)):
            yield page
            if len(page) < _CONVERSATIONS_PER_QUERY:
                return
            last = page[-1]

    async def load(self, steps: list[Step]) -> list[Question]:
        return await self.catalogue.transact(lambda rows: questions_in(rows, self.embedder, steps))

    async def catch_up(self, embedding: Embedding) -> int:
        """Each batch is stored as it is done, so a call that is cancelled has not been in vain."""
        count = 0
        async for page in self.pages(behind=True):
            for steps in batches(step for each in page for step in spans(each, each.indexed, each.version)):
                count += await self._index(steps, embedding)
        return count

    async def _index(self, steps: list[Step], embedding: Embedding) -> int:
        records = await self.catalogue.transact(lambda rows: records_in(rows, steps))
        asked = [(name, each, text) for name in records for each in records[name] if (text := _question_in(each))]
        vectors = await embedding.embed([text for _, _, text in asked])
        found = [
            Question(name, record.version, record.id, vector.astype(STORED).tobytes())
            for (name, record, _), vector in zip(asked, vectors, strict=True)
        ]
        await self.catalogue.transact(lambda rows: add_questions(rows, self.embedder, steps, found))
        return len(found)


async def open_corpus(backend: Backend, scope: Scope, embedding: Embedding, *, flush: bool) -> Corpus:
    catalogue = backend.archive if isinstance(backend, TieredBackend) else backend
    if not isinstance(catalogue, Catalogue):
        raise InvalidConfig("Embeddings are kept in SQL. Pass archive= to Store.from_url(), or use an SQLite store.")
    if flush and isinstance(backend, TieredBackend):
        await backend.archiver.flush_for_listing(scope)
    probe = await embedding.probe()
    return Corpus(catalogue, scope, await catalogue.transact(lambda rows: embedder_id(rows, probe, embedding.is_same)))


def spans(progress: Progress, after: int, last: int) -> Iterator[Step]:
    for first in range(after + 1, last + 1, _SPAN):
        yield progress, range(first, min(first + _SPAN, last + 1))


def batches(steps: Iterable[Step]) -> Iterator[list[Step]]:
    """Each is small enough for one transaction, and has a conversation at most once."""
    batch: list[Step] = []
    size = 0
    for progress, versions in steps:
        is_full = len(batch) == _STEPS_PER_BATCH or size + len(versions) > _VERSIONS_PER_BATCH
        if batch and (is_full or batch[-1][0] is progress):
            yield batch
            batch, size = [], 0
        batch.append((progress, versions))
        size += len(versions)
    if batch:
        yield batch


def _question_in(record: Record) -> str:
    entry = unpack(record.body)
    is_question = entry["kind"] == "message" and entry["message"]["role"] == "user"
    return text_of(entry["message"]).strip() if is_question else ""
