"""Asks the store's models about payloads, and turns their answers into hints for the compressor."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from ctxwire.compression.compress import outline
from ctxwire.compression.hints import NO_HINTS, Hints, Outline
from ctxwire.conversation.log.cache import Memo
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.runtime.shared_values import load_once
from ctxwire.conversation.runtime.threads import run
from ctxwire.conversation.shrink.advisers import Advisers
from ctxwire.conversation.shrink.shrinker import Payload, Shrinker, memo_key
from ctxwire.conversation.shrink.vectors import Comparison, compare, never_empty
from ctxwire.errors import InvalidInput
from ctxwire.model.protocols import Embedder, FieldRanker, Summariser
from ctxwire.model.values import check_text, to_json
from ctxwire.storage.names import fingerprint, tenant_key

T = TypeVar("T")
M = TypeVar("M")

# This bounds what one prompt costs in calls to models.
_MOST_PAYLOADS = 8
# In a smaller budget, hints would change little.
_LEAST_BUDGET = 128
# A summary shares the payload's budget, so the model is asked for one line, and a longer answer is cut.
_SUMMARY_TOKENS = 80
_SUMMARY_CHARACTERS = 600
# These keep each question within what a small model reads.
_SUMMARISED_CHARACTERS = 12_000
_PASSAGE_CHARACTERS = 1000
# A tool's fields seldom change, so their order is kept for 30 days.
_RANKING_MILLISECONDS = 30 * 24 * 3600 * 1000


async def ask_for_hints(log: Log, advisers: Advisers, shrinker: Shrinker) -> dict[Payload, Hints]:
    """Returns the models' hints on the payloads that the shrinker has had to cut so far.

    Only those with the largest budgets are asked about. One on which no model had anything to say is left out.
    """
    if not advisers:
        return {}
    budgets = shrinker.cut_to
    worthwhile = [payload for payload, budget in budgets.items() if budget >= _LEAST_BUDGET]
    worthwhile.sort(key=lambda payload: budgets[payload], reverse=True)
    asked = worthwhile[:_MOST_PAYLOADS]
    answers = await asyncio.gather(*(_hints_on(log, advisers, shrinker.memo, payload) for payload in asked))
    return {payload: hints for payload, hints in zip(asked, answers, strict=True) if hints != NO_HINTS}


async def with_hints(log: Log, advisers: Advisers, shrinker: Shrinker, work: Callable[[], T], *, in_thread: bool) -> T:
    """Runs `work`, which uses the shrinker, and runs it again if the models have hints on what it had to cut."""
    result = await run(work, in_thread=in_thread)
    shrinker.hints = await ask_for_hints(log, advisers, shrinker)
    if shrinker.hints:
        result = await run(work, in_thread=in_thread)
    return result


async def _hints_on(log: Log, advisers: Advisers, memo: Memo, payload: Payload) -> Hints:
    shown = await _outline_of(payload, memo)
    if not shown.passages:
        return NO_HINTS
    questions = _Questions(log, advisers, memo, payload, shown)
    fields, summary, comparison = await asyncio.gather(
        questions.ask_once("field ranker", advisers.field_ranker, questions.rank_fields, varies_by=payload.tool),
        # A summary does not vary by the query, since that would cost a generation for each result on each turn.
        questions.ask_once("summariser", advisers.summariser, questions.summarise, varies_by=None),
        questions.ask_once("embedder", advisers.embedder, questions.compare_passages, varies_by=payload.query),
    )
    if comparison is None:
        return Hints(fields or (), summary or None)
    return Hints(fields or (), summary or None, comparison.similarity, comparison.same_as)


async def _outline_of(payload: Payload, memo: Memo) -> Outline:
    key = memo_key("outline", payload)
    shown: Outline | None = memo.get(key)
    if shown is None:
        whole = await asyncio.to_thread(outline, payload.text, payload.content_type, payload.query)
        shown = Outline(whole.fields, [passage[:_PASSAGE_CHARACTERS] for passage in whole.passages])
        texts = [*shown.fields, *shown.fields.values(), *shown.passages]
        memo.put(key, shown, sum(sys.getsizeof(text) for text in texts))
    return shown


@dataclass(frozen=True, slots=True)
class _Questions:
    """What each model is asked about one payload."""

    log: Log
    advisers: Advisers
    memo: Memo
    payload: Payload
    outline: Outline

    async def ask_once(
        self, role: str, model: M | None, question: Callable[[M], Awaitable[T]], *, varies_by: str | None
    ) -> T | None:
        """Returns the answer from the memo or else from the model. It is None if the model is absent or fails."""
        if model is None:
            return None
        key = memo_key(role, self.payload.id, self.payload.content_type, varies_by)
        answer: T | None = self.memo.get(key)
        if answer is None:
            answer = await self.advisers.ask(role, partial(question, model))
            if answer is not None:
                # An answer takes about twice as many bytes as it has characters when printed.
                self.memo.put(key, answer, 2 * len(repr(answer)))
        return answer

    async def rank_fields(self, ranker: FieldRanker) -> tuple[str, ...]:
        """Returns the fields' names, the most important first. All of a tenant's processes share one answer."""
        names = sorted(self.outline.fields)
        tool = self.payload.tool or ""
        if len(names) < 2:
            return ()

        async def ask_ranker() -> bytes:
            ranked = await ranker.rank_fields(self.outline.fields, tool=tool)
            # Places are stored and not names: a name can be someone's data, and this outlives their conversation.
            places = [names.index(name) for name in dict.fromkeys(ranked) if name in names]
            if not places:
                raise InvalidInput("it named none of the fields")
            return to_json(places)

        digest = fingerprint(ascii([tool, names]).encode())
        key = f"{tenant_key(self.log.address.tenant_id)}:ranking:{digest}"
        claim_for = int(self.advisers.timeout * 1000)
        places = await load_once(self.log.backend, key, ask_ranker, keep_for=_RANKING_MILLISECONDS, claim_for=claim_for)
        return tuple(names[place] for place in places)

    async def summarise(self, summariser: Summariser) -> str:
        text = self.payload.text
        if len(text) > _SUMMARISED_CHARACTERS:
            excerpts = "\n".join(self.outline.passages)[:_SUMMARISED_CHARACTERS]
            text = f"[Excerpts of a longer text. They show no totals or counts.]\n{excerpts}"
        summary = await summariser.summarise(text, budget=_SUMMARY_TOKENS, focus=await self._redacted_query())
        check_text("A summary", summary)
        return " ".join(summary.split())[:_SUMMARY_CHARACTERS]

    async def compare_passages(self, embedder: Embedder) -> Comparison:
        query = await self._redacted_query()
        passages = self.outline.passages
        vectors = await embedder.embed(never_empty([query, *passages]))
        comparison = await asyncio.to_thread(compare, passages, vectors)
        if not query:
            return comparison._replace(similarity=())
        return comparison

    async def _redacted_query(self) -> str:
        # A query that the caller gave has not been through the redactor.
        query = await self.log.scrubber.value(self.payload.query)
        return query[:_PASSAGE_CHARACTERS]
