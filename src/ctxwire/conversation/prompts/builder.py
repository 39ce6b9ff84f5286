"""Makes a prompt from a conversation's log, in steps that run one way.

1. Read the conversation, its documents and, on request, what is near the query in meaning or in memory.
2. Assemble: allocate the budget and choose what goes in. This does no I/O: it stops to have messages read.
3. If that had to cut tool results, ask the store's models for hints on those, and assemble once more with them.
4. Read the attachments that it holds, and render the messages with a snapshot that explains them.
5. Report and record the prompt, and start a summary if one is due.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ctxwire.assembly.assemble import assemble
from ctxwire.assembly.budget.memory import memory_room
from ctxwire.assembly.fitting.fitter import Fitter
from ctxwire.assembly.job import Job, newest_question
from ctxwire.assembly.layout.layout import Layout
from ctxwire.assembly.layout.seals import Digest
from ctxwire.assembly.policies.plans import Plan
from ctxwire.assembly.policies.recall import Recall
from ctxwire.assembly.prompt import Budget, Prompt
from ctxwire.assembly.result import Origin, Overhead, to_prompt
from ctxwire.assembly.timeline.counts import correction_for
from ctxwire.conversation.log.lifecycle import status_of
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.log.reader import retry_if_history_changed
from ctxwire.conversation.prompts import answered, prompt_records, reply_use, reports, summaries
from ctxwire.conversation.prompts.attachments import read_data
from ctxwire.conversation.prompts.documents import profile_documents, read_documents
from ctxwire.conversation.prompts.memory.remembering import remember
from ctxwire.conversation.prompts.request import Request
from ctxwire.conversation.prompts.settings import PromptSettings
from ctxwire.conversation.prompts.similarity import passages_of, score_by_meaning
from ctxwire.conversation.prompts.timelines.loading import LoadedConversation, is_slow_to_index, load_conversation
from ctxwire.conversation.prompts.timelines.units import with_units
from ctxwire.conversation.runtime.threads import LARGE, LARGE_TOKENS, run
from ctxwire.conversation.shrink.hints import ask_for_hints
from ctxwire.conversation.shrink.shrinker import Shrinker
from ctxwire.errors import BudgetTooSmall, ConversationSuspended, InvalidConfig
from ctxwire.formats.anthropic.cache import marks_in_tools
from ctxwire.formats.given import Given, read_system
from ctxwire.formats.stored import Answered
from ctxwire.telemetry import metrics
from ctxwire.telemetry.spans import span

# Embedding starts at this share of the trim line, so that the vectors are ready when recall first needs them.
_EMBED_FROM_SHARE = 0.7

# Work on any of these would hold up the event loop, so it goes to a thread.
_LARGE_PROMPT_TOKENS = 2 * LARGE_TOKENS
_LARGE_UNIT_TOKENS = LARGE_TOKENS // 4
_MANY_MESSAGES = 500
_MANY_RANKED = 20_000


class Composed(NamedTuple):
    """A prompt, with where each of its messages came from and the plan that chose them."""

    prompt: Prompt
    layout: Layout
    plan: Plan


async def build_prompt(
    log: Log, settings: PromptSettings, request: Request, version: int | None, pending: Sequence[Given] | None
) -> Prompt:
    """Returns the prompt for the conversation as it is now or as it was at `version`, with `pending` after that.

    Raises BudgetTooSmall if no valid prompt fits, VersionConflict if there is no such version, and
    ConversationSuspended if the store is strict about that.
    """
    with span("ctxwire.assemble", log.address.conversation_id) as assemble_span:
        prompt = await _build(log, settings, request, version, pending)
        if assemble_span:
            await reports.describe(assemble_span, log, request, prompt)
        return prompt


@retry_if_history_changed
async def _build(
    log: Log, settings: PromptSettings, request: Request, version: int | None, pending: Sequence[Given] | None
) -> Prompt:
    conversation = await load_conversation(
        log,
        settings.extractor,
        model=request.model,
        encoding=request.encoding,
        version=version,
        pending=pending,
        indexed=request.memory,
    )
    page = conversation.page
    is_current = version is None and pending is None
    if settings.strict_suspension and is_current and page and status_of(page.head, page.now) == "suspended":
        raise ConversationSuspended("The conversation has been idle. Take a turn or append a message to resume it.")

    # A prompt of another history than the stored one, or from a handle that only looks, leaves no trace.
    is_served = is_current and log.renew
    try:
        prompt, layout, plan = await compose(log, settings, conversation, request)
    except BudgetTooSmall:
        if is_served:
            policy_name, _ = settings.plans.choose(request.policy, log.name)
            metrics.PROMPTS.count(policy_name, "too_small")
        raise

    if is_served:
        reports.report(prompt, plan)
        await reply_use.after_prompt(log, conversation.view, layout, prompt)
        awaited = _for_its_answer(conversation, request, layout, prompt)
        answered.remember(log, conversation.view, awaited)
        await prompt_records.record(log, settings, conversation, request, layout, prompt, awaited)
        summaries.start_if_due(log, settings, conversation, plan, prompt.snapshot)
    return prompt


async def compose(log: Log, settings: PromptSettings, conversation: LoadedConversation, request: Request) -> Composed:
    """Makes a prompt of a loaded conversation without recording it. Raises BudgetTooSmall if none fits."""
    history = conversation.history
    advisers = settings.shrinking.advisers
    policy_name, plan = settings.plans.choose(request.policy, log.name)
    reading = partial(with_units, log, conversation)
    query = (
        await reading(partial(newest_question, history), in_thread=False) if request.query is None else request.query
    )
    budget, overhead = request.divide_budget(conversation.counter)
    overhead = overhead._replace(correction=_correction(conversation, request, budget, overhead))

    # Read what the history only refers to.
    documents = await read_documents(log, conversation)
    if request.profile:
        documents += profile_documents(history)
    similarity: dict[int, float] = {}
    if isinstance(plan.policy, Recall) and plan.policy.embeddings:
        is_near_trimming = history.starts[-1] + sum(overhead) > _EMBED_FROM_SHARE * plan.trim_at * budget
        similarity = await _similarity(log, settings, conversation, query if is_near_trimming else "")

    # Allocate and choose.
    compressors = {**settings.shrinking.compressors, **plan.compressors}
    shrinker = Shrinker(
        compressors, conversation.memo, conversation.counter, names_artifacts=not request.without.artifacts
    )
    job = Job(
        history=history,
        plan=plan,
        budget=budget,
        overhead=sum(overhead),
        system=read_system(request.system),
        tools=request.tools_text,
        given=request.documents,
        loaded=documents,
        query=query,
        moment=conversation.moment,
        fitter=Fitter(shrinker, conversation.counter, query),
        extractor=settings.extractor,
        tool_weights={**settings.tool_weights, **plan.tool_weights},
        similarity=similarity,
        without=request.without,
    )
    if request.memory and not request.without.frames:
        room = await reading(partial(memory_room, job), in_thread=False)
        memory = await remember(log, settings, job, room)
        job = replace(job, memory=memory, memory_room=room if memory else 0)
    is_slow = _is_slow(job)
    while True:
        try:
            assembled = await reading(partial(assemble, job), in_thread=is_slow)
            break
        except BudgetTooSmall as error:
            # Memory gives way to what must be kept, and then the correction, which is an estimate.
            given_up = 0 if job.memory else min(error.needed - budget, overhead.correction)
            if not (given_up or job.memory):
                raise
            overhead = overhead._replace(correction=overhead.correction - given_up)
            job = replace(job, overhead=sum(overhead), memory=None, memory_room=0)

    # Only that pass shows which results must be cut, and so which are worth a call to a model.
    shrinker.hints = await ask_for_hints(log, advisers, shrinker)
    if shrinker.hints:
        assembled = await reading(partial(assemble, job), in_thread=is_slow)

    # Render.
    layout = assembled.layout
    data = await read_data(log, conversation.page, conversation.view, [slot.message for slot in layout.slots])
    origin = Origin(policy_name, log.address.conversation_id, log.author().request)
    render = partial(to_prompt, job, assembled, overhead, origin, data, marks_in_tools(request.tools))
    prompt = await run(render, in_thread=bool(data) or len(layout.slots) > _MANY_MESSAGES)
    return Composed(prompt, layout, plan)


def _correction(conversation: LoadedConversation, request: Request, budget: int, overhead: Overhead) -> int:
    """Returns the tokens to leave unused, so that the prompt also fits as its provider counts it."""
    if request.encoding is not None:
        return 0
    factor, fixed = correction_for(conversation.history.notes.counts.get(conversation.counter.model))
    room = budget - overhead.reserve
    # A plain number is a limit for the messages alone.
    usable = room - fixed if isinstance(request.budget, Budget) else room
    return room - max(int(usable / factor), 0)


def _for_its_answer(conversation: LoadedConversation, request: Request, layout: Layout, prompt: Prompt) -> Answered:
    digest = Digest(request.tools_text)
    digest.add(layout.slots)
    counter = conversation.counter
    tools = prompt.snapshot.tokens["tools"] or counter.tools(request.tools)
    versions = conversation.history.versions
    # A count by the caller's own tokenizer says nothing of ctxwire's.
    counted = prompt.tokens + tools if request.encoding is None else None
    return Answered(versions[-1] if versions else 0, str(digest), counter.model, counted)


async def _similarity(
    log: Log, settings: PromptSettings, conversation: LoadedConversation, query: str
) -> dict[int, float]:
    # This is checked even with no query, so that the mistake shows before a conversation has grown long.
    embedder = settings.shrinking.advisers.embedder
    if embedder is None:
        raise InvalidConfig("Recall(embeddings=True) needs Store.from_url(embedder=…).")
    if not query:
        return {}
    await run(conversation.history.indexed, in_thread=is_slow_to_index(conversation.history))
    return await score_by_meaning(log, settings, passages_of(log, conversation), embedder, query)


def _is_slow(job: Job) -> bool:
    history = job.history
    if min(job.limit, history.starts[-1]) >= _LARGE_PROMPT_TOKENS:
        return True
    # A large text must be compressed or ranked.
    if history.largest >= _LARGE_UNIT_TOKENS or sum([len(document.text) for document in job.documents]) >= LARGE:
        return True
    if history.starts[-1] > job.trim_line and is_slow_to_index(history):
        return True
    # Recall has an index, but another policy may read every message.
    return len(history.units) > (_MANY_RANKED if isinstance(job.plan.policy, Recall) else _MANY_MESSAGES)
