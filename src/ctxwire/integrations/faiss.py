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
from ctxwire.model.messages import text_of
from ctxwire.model.protocols import Embedder
from ctxwire.model.values import check_count, check_name, check_number, check_text
from ctxwire.storage.backend import Scope
from ctxwire.storage.naming import parse_address

if TYPE_CHECKING:
    from ctxwire.conversation.search.corpus import Corpus
    from ctxwire.conversation.search.indexes import Candidate

__all__ = ["QuestionSearch", "SimilarQuestion"]

_MOST_RESULTS = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class SimilarQuestion:
    """`score` is its cosine with the query. `version` and `at` are the question's."""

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
    """Keeps embeddings in the store's archive or SQLite file, and up to `cache_size` bytes of them in FAISS."""

    def __init__(self, store: Store, embedder: Embedder, *, cache_size: int = 256 * 2**20) -> None:
        try:
            from ctxwire.conversation.search.embedding import Embedding
            from ctxwire.conversation.search.indexes import Indexes
        except ImportError as error:
            raise InvalidConfig("QuestionSearch needs faiss-cpu. Install ctxwire[search].") from error
        if not isinstance(store, Store) or not callable(getattr(embedder, "embed", None)):
            raise InvalidConfig("QuestionSearch takes a Store and an embedder, such as FastEmbedder().")
        check_count("cache_size", cache_size, error=InvalidConfig)
        self._store = store
        self._embedding = Embedding(embedder)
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
        """The answered questions most like `query`, best first. With `index=False`, only of those indexed so far."""
        check_text("query", query)
        check_count("limit", limit)
        if limit > _MOST_RESULTS:
            raise InvalidInput(f"limit must be at most {_MOST_RESULTS}.")
        if min_score is not None:
            check_number("min_score", min_score, least=-1)
        corpus = await self._corpus(_scope(tenant_id, user_id, scope), flush=index)
        if not limit or not query.strip():
            return []
        if index:
            await corpus.catch_up(self._embedding)
        # As the questions were, and so that the embedder sees no more than the store does.
        [vector] = await self._embedding.embed(
            [await tenants_of(self._store).named(tenant_id).logs.scrubber.value(query.strip())]
        )

        # Some candidates turn out to be hidden or unanswered, so the search widens until there are enough.
        read: dict[Candidate, SimilarQuestion | None] = {}
        count, least = limit * 4, -math.inf if min_score is None else min_score
        while True:
            candidates = await self._indexes.nearest(corpus, vector, count, least)
            found: list[SimilarQuestion] = []
            position = 0
            while batch := candidates[position : position + limit - len(found)]:
                new = [each for each in batch if each not in read]
                read.update(zip(new, await asyncio.gather(*map(self._read, new)), strict=True))
                found += filter(None, map(read.get, batch))
                position += len(batch)
            if len(found) == limit or len(candidates) < count:
                return found
            count *= 8

    async def index(
        self, *, user_id: str | None = None, tenant_id: str = DEFAULT_TENANT, scope: Literal["user", "tenant"] = "user"
    ) -> int:
        """Embeds the questions that are new, so that a search need not. Returns how many that was."""
        corpus = await self._corpus(_scope(tenant_id, user_id, scope), flush=True)
        return await corpus.catch_up(self._embedding)

    async def _corpus(self, scope: Scope, *, flush: bool) -> "Corpus":
        from ctxwire.conversation.search.corpus import open_corpus

        backend = tenants_of(self._store).named(scope.tenant_id or DEFAULT_TENANT).logs.backend
        return await open_corpus(backend, scope, self._embedding, flush=flush)

    async def _read(self, candidate: "Candidate") -> SimilarQuestion | None:
        address = parse_address(candidate.address)
        if not (
            exchange := await exchange_at(
                self._store.conversation(**address._asdict(), renew=False), candidate.version, candidate.id
            )
        ):
            return None
        question, answer = exchange
        return SimilarQuestion(
            question=text_of(question.to_openai()),
            answer=text_of(answer.to_openai()),
            score=candidate.score,
            conversation_id=address.conversation_id,
            user_id=address.user_id,
            app_id=address.app_id,
            scenario_id=address.scenario_id,
            version=question.version,
            at=question.at,
        )


def _scope(tenant_id: str, user_id: str | None, scope: str) -> Scope:
    # A user_id that is None by accident must not open the whole tenant.
    if (scope, user_id is None) not in (("user", False), ("tenant", True)):
        raise InvalidInput('Pass either user_id=, or scope="tenant" for the conversations of all users.')
    check_name("tenant_id", tenant_id)
    if user_id is not None:
        check_name("user_id", user_id)
    return Scope(tenant_id, user_id)
