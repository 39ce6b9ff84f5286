"""Asks the store's models about payloads, and turns their answers into hints for the compressor."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from ctxwire.compression.compress import outline
from ctxwire.compression.hints import NO_HINTS, Hints, Outline
from ctxwire.conversation.log.cache import Memo
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.runtime.shared_values import load_once
from ctxwire.conversation.runtime.threads import run
from ctxwire.conversation.shrink.advisers import Advisers
from ctxwire.conversation.shrink.shrinker import Payload, Shrinker, memo_key
from ctxwire.conversation.shrink.vectors import compare
from ctxwire.errors import InvalidInput
from ctxwire.model.protocols import Embedder, FieldRanker, Summariser
from ctxwire.model.values import check_text, to_json
from ctxwire.storage.naming import fingerprint, tenant_key

T = TypeVar("T")

# Bounds on what one prompt costs in calls to models. In a smaller budget, hints would change little.
_MOST_PAYLOADS = 8
_LEAST_BUDGET = 128
_SUMMARY_TOKENS = 80
# In characters.
_SUMMARY, _SUMMARISED, _PASSAGE = 600, 12_000, 1000
_RANKING_MILLISECONDS = 30 * 24 * 3600 * 1000


async def with_hints(log: Log, advisers: Advisers, shrinker: Shrinker, work: Callable[[], T], *, in_thread: bool) -> T:
    """Does work that uses the shrinker, and again if the store's models have hints on what it had to cut."""
    model_free = await run(work, in_thread=in_thread)
    if advisers:
        shrinker.hints = await _hints_for(log, advisers, shrinker.memo, shrinker.cut)
    return await run(work, in_thread=in_thread) if shrinker.hints else model_free


async def _hints_for(log: Log, advisers: Advisers, memo: Memo, budgets: Mapping[Payload, int]) -> dict[Payload, Hints]:
    """For the payloads with the largest budgets. One on which no model had anything to say is left out."""
    worthwhile = [payload for payload, budget in budgets.items() if budget >= _LEAST_BUDGET]
    asked = sorted(worthwhile, key=lambda payload: -budgets[payload])[:_MOST_PAYLOADS]
    answers = await asyncio.gather(*(_consult(log, advisers, memo, payload) for payload in asked))
    return {payload: hints for payload, hints in zip(asked, answers, strict=True) if hints != NO_HINTS}


async def _consult(log: Log, advisers: Advisers, memo: Memo, payload: Payload) -> Hints:
    seen: Outline | None = memo.get(key := memo_key("outline", payload))
    if seen is None:
        seen = await asyncio.to_thread(outline, payload.text, payload.content_type, payload.query)
        seen = Outline(seen.fields, [passage[:_PASSAGE] for passage in seen.passages])
        memo.put(key, seen, sum(map(sys.getsizeof, [*seen.fields, *seen.fields.values(), *seen.passages])))
    asking = _Consultation(log, advisers, memo, payload, seen)
    fields, summary, compared = await asyncio.gather(
        asking.once("field ranker", advisers.field_ranker, asking.rank, payload.tool),
        # Not again for each query: that would cost a generation for each result on each turn.
        asking.once("summariser", advisers.summariser, asking.summarise),
        asking.once("embedder", advisers.embedder, asking.compare, payload.query),
    )
    return Hints(fields or (), summary or None, *(compared or ()))


@dataclass(frozen=True, slots=True)
class _Consultation:
    log: Log
    advisers: Advisers
    memo: Memo
    payload: Payload
    seen: Outline

    async def once(self, role: str, model: object, ask: Callable[[Any], Awaitable[Any]], *varies_by: object) -> Any:
        if model is None or not self.seen.passages:
            return None
        answer = self.memo.get(key := memo_key(role, self.payload.id, self.payload.content_type, *varies_by))
        if answer is None and (answer := await self.advisers.ask(role, partial(ask, model))) is not None:
            self.memo.put(key, answer, 2 * len(repr(answer)))
        return answer

    async def rank(self, ranker: FieldRanker) -> tuple[str, ...]:
        names, tool = sorted(self.seen.fields), self.payload.tool or ""
        if len(names) < 2:
            return ()

        async def load() -> bytes:
            ranked = await ranker.rank_fields(self.seen.fields, tool=tool)
            # Places and not names: a name can be someone's data, and this outlives their conversation.
            places = [names.index(name) for name in dict.fromkeys(ranked) if name in names]
            if not places:
                raise InvalidInput("it named none of the fields")
            return to_json(places)

        key = f"{tenant_key(self.log.address.tenant_id)}:ranking:{fingerprint(ascii([tool, names]).encode())}"
        claim_for = int(self.advisers.timeout * 1000)
        places = await load_once(self.log.backend, key, load, keep_for=_RANKING_MILLISECONDS, claim_for=claim_for)
        return tuple(names[place] for place in places)

    async def summarise(self, summariser: Summariser) -> str:
        text = self.payload.text
        if len(text) > _SUMMARISED:
            excerpts = "\n".join(self.seen.passages)[:_SUMMARISED]
            text = f"[Excerpts of a longer text. They show no totals or counts.]\n{excerpts}"
        summary = await summariser.summarise(text, budget=_SUMMARY_TOKENS, focus=await self._query())
        check_text("A summary", summary)
        return " ".join(summary.split())[:_SUMMARY]

    async def compare(self, embedder: Embedder) -> tuple[tuple[float, ...], tuple[int, ...]]:
        query, passages = await self._query(), self.seen.passages
        # Endpoints refuse an empty text.
        vectors = await embedder.embed([text.strip() or "." for text in (query, *passages)])
        similarity, same_as = await asyncio.to_thread(compare, passages, vectors)
        return similarity if query else (), same_as

    async def _query(self) -> str:
        # One that the caller gave has not been through the redactor.
        return (await self.log.scrubber.value(self.payload.query))[:_PASSAGE]
