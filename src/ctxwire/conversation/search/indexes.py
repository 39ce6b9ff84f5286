"""FAISS indexes in memory, one for each span of a conversation.

So a new question reloads one span, a user's search and their tenant's share indexes, and what does not fit is
streamed. The database says which spans there are, at every search, so that of an erased conversation is never used.
"""

import asyncio
import heapq
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import faiss
import numpy as np

from ctxwire.conversation.search.corpus import Corpus, Span, batches, indexed_spans
from ctxwire.conversation.search.embedding import STORED_DTYPE, Vector
from ctxwire.storage.sql.questions import Question

# These are the bytes that an index takes beside its vectors.
_BYTES_PER_INDEX = 1500
_BYTES_PER_QUESTION = 200
# Nothing tells a process of an erasure, so going unused for this long is what frees the vectors.
_IDLE_MILLISECONDS = 600_000


class Candidate(NamedTuple):
    """A question that is near the query. Its conversation may since have hidden it, or have no answer to it."""

    score: float
    address: str
    version: int
    id: str


class _Index(NamedTuple):
    """The questions of one span."""

    address: str
    versions: range
    # The version and the id of each question, in the order of the vectors.
    questions: list[tuple[int, str]]
    vectors: faiss.IndexFlatIP

    @property
    def size(self) -> int:
        vector_bytes = self.vectors.d * STORED_DTYPE.itemsize
        return _BYTES_PER_INDEX + len(self.questions) * (_BYTES_PER_QUESTION + vector_bytes)


class _Key(NamedTuple):
    embedder_id: str
    conversation: str
    incarnation: str
    first_version: int


class _Cached(NamedTuple):
    loaded: _Index
    used_at: int


class Indexes:
    """Searches a corpus, and keeps up to `capacity` bytes of the indexes used last. `now` gives milliseconds."""

    def __init__(self, capacity: int, now: Callable[[], int]) -> None:
        self.size = 0
        self._capacity = capacity
        self._now = now
        # The least recently used is first.
        self._cached: OrderedDict[_Key, _Cached] = OrderedDict()
        # Event loops in several threads may share this.
        self._lock = threading.Lock()

    async def nearest(self, corpus: Corpus, query: Vector, count: int, min_score: float) -> list[Candidate]:
        """Returns up to `count` questions whose cosine with the query is at least `min_score`, the nearest first."""
        best: list[Candidate] = []
        self._evict()
        async for page in corpus.conversations():
            cached = []
            missing = []
            for span in indexed_spans(page):
                index = self._get(corpus, span)
                if index is None:
                    missing.append(span)
                else:
                    cached.append(index)
            best = await asyncio.to_thread(_merge_nearest, best, cached, query, count, min_score)
            for batch in batches(missing):
                loaded = await self._load(corpus, batch, dimensions=len(query))
                best = await asyncio.to_thread(_merge_nearest, best, loaded, query, count, min_score)
        return best

    async def _load(self, corpus: Corpus, spans: list[Span], dimensions: int) -> list[_Index]:
        by_conversation: defaultdict[str, list[Question]] = defaultdict(list)
        for question in await corpus.load(spans):
            by_conversation[question.conversation].append(question)
        indexes = []
        for span in spans:
            index = _build_index(span, by_conversation[span.conversation.name], dimensions)
            self._put(corpus, span, index)
            indexes.append(index)
        return indexes

    def _get(self, corpus: Corpus, span: Span) -> _Index | None:
        key = _key_of(corpus, span)
        with self._lock:
            cached = self._cached.get(key)
            # A conversation's last span grows, and its index is then out of date.
            if cached is None or cached.loaded.versions != span.versions:
                return None
            self._cached[key] = _Cached(cached.loaded, self._now())
            self._cached.move_to_end(key)
            return cached.loaded

    def _put(self, corpus: Corpus, span: Span, index: _Index) -> None:
        key = _key_of(corpus, span)
        with self._lock:
            replaced = self._cached.pop(key, None)
            if replaced:
                self.size -= replaced.loaded.size
            self._cached[key] = _Cached(index, self._now())
            self.size += index.size
        self._evict()

    def _evict(self) -> None:
        """Drops the indexes that are idle, and the least recently used of those that do not fit."""
        with self._lock:
            while self._cached:
                key, oldest = next(iter(self._cached.items()))
                if self.size <= self._capacity and self._now() - oldest.used_at < _IDLE_MILLISECONDS:
                    return
                del self._cached[key]
                self.size -= oldest.loaded.size


def _key_of(corpus: Corpus, span: Span) -> _Key:
    return _Key(corpus.embedder_id, span.conversation.name, span.conversation.incarnation, span.versions.start)


def _build_index(span: Span, questions: list[Question], dimensions: int) -> _Index:
    stored = b"".join(question.vector for question in questions)
    vectors = faiss.IndexFlatIP(dimensions)
    vectors.add(np.frombuffer(stored, STORED_DTYPE).reshape(-1, dimensions))
    versions_and_ids = [(question.version, question.id) for question in questions]
    return _Index(span.conversation.address, span.versions, versions_and_ids, vectors)


def _merge_nearest(
    best: list[Candidate], indexes: Iterable[_Index], query: Vector, count: int, min_score: float
) -> list[Candidate]:
    """Returns the `count` nearest of the best so far and of the questions in these indexes."""
    # This is a set, since a conversation that changes during a search is met twice.
    candidates = set(best)
    score_to_reach = best[-1].score if len(best) == count else min_score
    # FAISS takes a matrix of queries, and answers with a row for each.
    queries = query.reshape(1, -1)
    for index in indexes:
        if not index.questions:
            continue
        scores, places = index.vectors.search(queries, min(count, len(index.questions)))
        for score, place in zip(scores[0].tolist(), places[0].tolist(), strict=True):
            if score < score_to_reach:
                break
            version, entry_id = index.questions[place]
            candidates.add(Candidate(score, index.address, version, entry_id))
    return heapq.nlargest(count, candidates)
