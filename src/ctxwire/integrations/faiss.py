"""Finds similar earlier questions and their answers, across conversations."""

import asyncio
import math
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from ctxwire.conversation.search.answers import exchange_at
from ctxwire.conversation.store import Store, tenants_of
from ctxwire.errors import InvalidConfig, InvalidInput
from ctxwire.model.identity import DEFAULT_TENANT
from ctxwire.model.protocols import Embedder
from ctxwire.model.values import check_count, check_name, check_number, check_text
from ctxwire.storage.backend import Scope
from ctxwire.storage.names import parse_address

if TYPE_CHECKING:
    from ctxwire.conversation.search.corpus import Corpus
    from ctxwire.conversation.search.indexes import Candidate

__all__ = ["QuestionSearch", "SimilarQuestion"]

# Each result costs a read of its conversation.
_MOST_RESULTS = 100
# Some candidates turn out to be hidden or unanswered, so a search takes more than it needs.
_CANDIDATES_PER_RESULT = 4
# If those are too few, it searches again for this many times as many.
_WIDENING = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class SimilarQuestion:
    """An earlier question, the answer that it got, and the conversation that both are in.

    `score` is the question's cosine with the query, from -1 to 1. `version` and `at` are the question's.
    """

    question: str
    answer: str
    score: float
    conversation_id: str
    user_id: str
    app_id: str | None
    scenario_id: str | None
    version: int
    at: datetime


class QuestionSearch:
    """Finds earlier questions that mean much the same as a text. Make one for the process.

    The vectors that `embedder` makes are kept in the store's archive or SQLite file, and up to `cache_size` bytes
    of them in memory. Raises InvalidConfig if the extra search is missing, or if an argument is of the wrong kind.
    """

    def __init__(self, store: Store, embedder: Embedder, *, cache_size: int = 256 * 2**20) -> None:
        try:
            from ctxwire.conversation.search.embedding import CheckedEmbedder
            from ctxwire.conversation.search.indexes import Indexes
        except ImportError as error:
            raise InvalidConfig(
                'QuestionSearch needs faiss-cpu. In ctxwire\'s folder, run pip install ".[search]"'
            ) from error
        if not isinstance(store, Store) or not callable(getattr(embedder, "embed", None)):
            raise InvalidConfig("QuestionSearch takes a Store and an embedder, such as FastEmbedder().")
        check_count("cache_size", cache_size, error=InvalidConfig)
        self._store = store
        self._embedder = CheckedEmbedder(embedder)
        self._indexes = Indexes(cache_size, tenants_of(store).now)

    async def similar(
        self,
        query: str,
        *,
        user_id: str | None = None,
        tenant_id: str = DEFAULT_TENANT,
        scope: Literal["user", "tenant"] = "user",
        limit: int = 5,
        min_score: float | None = None,
        index: bool = True,
    ) -> list[SimilarQuestion]:
        """Returns the answered questions that are most like `query`, the best first.

        Pass `user_id` to search one user's conversations, or `scope="tenant"` for those of all the tenant's users.
        The latter returns other users' words, and nothing here checks who asks.
        `limit` is the most results, up to 100, and `min_score` the least cosine.
        New questions are embedded first, unless `index` is False.

        Raises InvalidInput for a wrong argument, and InvalidConfig if the store has no SQL database or the embedder's
        answer is not usable. The embedder's own errors reach the caller as they are.
        """
        check_text("query", query)
        check_count("limit", limit)
        if limit > _MOST_RESULTS:
            raise InvalidInput(f"limit must be at most {_MOST_RESULTS}.")
        if min_score is not None:
            check_number("min_score", min_score, least=-1)
        corpus = await self._open_corpus(_to_scope(tenant_id, user_id, scope), flush=index)
        if not limit or not query.strip():
            return []
        if index:
            await corpus.catch_up(self._embedder)

        # The query is redacted as the questions were, so that the embedder sees no more than the store does.
        scrubber = tenants_of(self._store).named(tenant_id).logs.scrubber
        redacted = await scrubber.value(query.strip())
        [vector] = await self._embedder.embed([redacted])

        already_read: dict[Candidate, SimilarQuestion | None] = {}
        count = limit * _CANDIDATES_PER_RESULT
        floor = -math.inf if min_score is None else min_score
        while True:
            candidates = await self._indexes.nearest(corpus, vector, count, floor)
            found = await self._first_answered(candidates, limit, already_read)
            if len(found) == limit or len(candidates) < count:
                return found
            count *= _WIDENING

    async def index(
        self, *, user_id: str | None = None, tenant_id: str = DEFAULT_TENANT, scope: Literal["user", "tenant"] = "user"
    ) -> int:
        """Embeds the questions that are new, so that a search need not, and returns how many that was.

        The arguments and errors are those of `similar`. A call that is cancelled keeps what it had done.
        """
        corpus = await self._open_corpus(_to_scope(tenant_id, user_id, scope), flush=True)
        return await corpus.catch_up(self._embedder)

    async def _open_corpus(self, scope: Scope, *, flush: bool) -> "Corpus":
        from ctxwire.conversation.search.corpus import open_corpus

        backend = tenants_of(self._store).named(scope.tenant_id or DEFAULT_TENANT).logs.backend
        return await open_corpus(backend, scope, self._embedder, flush=flush)

    async def _first_answered(
        self, candidates: list["Candidate"], limit: int, already_read: dict["Candidate", SimilarQuestion | None]
    ) -> list[SimilarQuestion]:
        """Returns the first `limit` candidates that have an answer. It reads only as many as are still needed."""
        found: list[SimilarQuestion] = []
        position = 0
        while len(found) < limit and position < len(candidates):
            batch = candidates[position : position + limit - len(found)]
            position += len(batch)
            unread = [candidate for candidate in batch if candidate not in already_read]
            results = await asyncio.gather(*(self._read(candidate) for candidate in unread))
            already_read.update(zip(unread, results, strict=True))
            for candidate in batch:
                result = already_read[candidate]
                if result is not None:
                    found.append(result)
        return found

    async def _read(self, candidate: "Candidate") -> SimilarQuestion | None:
        address = parse_address(candidate.address)
        conversation = self._store.conversation(**address._asdict(), renew=False)
        exchange = await exchange_at(conversation, candidate.version, candidate.id)
        if exchange is None:
            return None
        question, answer = exchange
        return SimilarQuestion(
            question=question.text,
            answer=answer.text,
            score=candidate.score,
            conversation_id=address.conversation_id,
            user_id=address.user_id,
            app_id=address.app_id,
            scenario_id=address.scenario_id,
            version=question.version,
            at=question.at,
        )


def _to_scope(tenant_id: str, user_id: str | None, scope: str) -> Scope:
    # A user_id that is None by accident must not open the whole tenant.
    expected = "tenant" if user_id is None else "user"
    if scope != expected:
        raise InvalidInput('Pass either user_id=, or scope="tenant" for the conversations of all users.')
    check_name("tenant_id", tenant_id)
    if user_id is not None:
        check_name("user_id", user_id)
    return Scope(tenant_id, user_id)
