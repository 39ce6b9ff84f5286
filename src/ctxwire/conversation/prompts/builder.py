"""Reads what a prompt may draw on, and hands it to assembly."""

import secrets
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec

from ctxwire.assembly.assemble import Assembled, assemble
from ctxwire.assembly.budget.fitter import Fitter
from ctxwire.assembly.budget.summary import is_due
from ctxwire.assembly.job import Job, Loaded, question_at, turn_start
from ctxwire.assembly.layout.frames import Written
from ctxwire.assembly.layout.layout import Layout
from ctxwire.assembly.policies.plans import Plan
from ctxwire.assembly.policies.recall import Recall
from ctxwire.assembly.prompt import Budget, Prompt, Snapshot, hash_of
from ctxwire.conversation.log.lifecycle import status_of
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.log.reader import of_one_history
from ctxwire.conversation.prompts import prompt_records, reply_use, reports, summaries
from ctxwire.conversation.prompts.request import Request
from ctxwire.conversation.prompts.settings import PromptSettings
from ctxwire.conversation.prompts.timelines import Present, read_present
from ctxwire.conversation.runtime.threads import LARGE, LARGE_TOKENS, run
from ctxwire.conversation.runtime.tracing import store_span
from ctxwire.conversation.shrink.hints import with_hints
from ctxwire.conversation.shrink.shrinker import Shrinker
from ctxwire.counting import as_text
from ctxwire.errors import BudgetTooSmall, ConversationSuspended, InvalidConfig
from ctxwire.model.fields import DOCUMENT, PREFERENCE, PROFILE
from ctxwire.model.header import Document
from ctxwire.model.values import copy_json
from ctxwire.telemetry import metrics
from ctxwire.telemetry.instruments import are_on
from ctxwire.telemetry.spans import span


async def build_prompt(log: Log, settings: PromptSettings, request: Request, version: int | None) -> Prompt:
    with span("ctxwire.assemble", log.address.conversation_id) as assembling:
        prompt = await _build(log, settings, request, version)
        if assembling:
            await reports.describe(assembling, log, request, prompt)
        return prompt


@of_one_history
async def _build(log: Log, settings: PromptSettings, request: Request, version: int | None) -> Prompt:
    """One of an earlier version is neither recorded, nor reported, nor a reason to summarise."""
    present = await read_present(log, settings, model=request.model, encoding=request.encoding, version=version)
    page = present.page
    if version is None and page and settings.strict_suspension and status_of(page.head, page.now) == "suspended":
        raise ConversationSuspended("The conversation has been idle. Take a turn or append a message to resume it.")
    is_served = version is None and log.renew
    try:
        prompt, layout, plan = await compose(log, present, request)
    except BudgetTooSmall:
        if is_served:
            metrics.PROMPTS.count(settings.plans.choose(request.policy, log.name)[0], "too_small")
        raise
    if is_served:
        reports.report(prompt, plan)
    if is_served and page:
        if are_on():
            await reply_use.after_prompt(log, present.view, layout, prompt)
        if settings.snapshots:
            with store_span("record_prompt"):
                await prompt_records.record(log, present, request, layout, prompt)
        snapshot = prompt.snapshot
        summaries.start_if_due(log, present, partial(is_due, plan=plan, demand=snapshot.demand, budget=snapshot.budget))
    return prompt


async def compose(log: Log, present: Present, request: Request) -> tuple[Prompt, Layout, Plan]:
    settings, history, budget = present.settings, present.history, request.budget
    name, plan = settings.plans.choose(request.policy, log.name)
    shrinker = Shrinker({**settings.shrinking.compressors, **plan.compressors}, present.memo, present.counter)
    tools, reserve = (present.counter.tools(request.tools), budget.reserve) if isinstance(budget, Budget) else (0, 0)
    start = turn_start(history)
    is_asked = start < len(history.units) and history.units[start].role == "user"
    query = (question_at(history, start) if is_asked else "") if request.query is None else request.query
    window = budget.window if isinstance(budget, Budget) else budget
    is_trimmed = history.starts[-1] + tools + reserve > 0.7 * plan.trim_at * window
    job = Job(
        history=history,
        plan=plan,
        budget=window,
        overhead=tools + reserve,
        system=request.system,
        given=request.documents,
        loaded=[*await _loaded_documents(log, present), *(_attributes(present) if request.profile else ())],
        query=query,
        moment=present.moment,
        fitter=Fitter(shrinker, query),
        extractor=settings.extractor,
        tool_weights={**settings.tool_weights, **plan.tool_weights},
        similarity=await _similarity(log, present, plan, query if is_trimmed else ""),
    )
    # What is costly is a large prompt, a large text to compress or rank, or a policy that reads every passage.
    is_large = (
        min(job.limit, history.starts[-1]) >= 2 * LARGE_TOKENS
        or history.largest >= LARGE_TOKENS / 4
        or sum(len(document.text) for document in job.documents) >= LARGE
        or (len(history.units) > 500 and not isinstance(plan.policy, Recall))
    )
    assembled = await with_hints(log, settings.shrinking.advisers, shrinker, partial(assemble, job), in_thread=is_large)

    def finish() -> Prompt:
        messages = [slot.body if isinstance(slot, Written) else copy_json(slot.body) for slot in assembled.layout.slots]
        tokens = {**assembled.tokens, "tools": tools, "reserve": reserve}
        return Prompt(
            messages, sum(assembled.tokens.values()), _snapshot(log, job, name, assembled, tokens, hash_of(messages))
        )

    return await run(finish, in_thread=len(assembled.layout.slots) > 500), assembled.layout, plan


def _snapshot(log: Log, job: Job, policy: str, assembled: Assembled, tokens: dict[str, int], digest: str) -> Snapshot:
    layout, plan = assembled.layout, job.plan
    return Snapshot(
        id=secrets.token_hex(8),
        request_id=log.author().request,
        conversation_id=log.address.conversation_id,
        version=job.history.version,
        at=job.moment.now,
        policy=policy,
        budget=job.budget,
        limit=job.limit,
        tokens=tokens,
        demand=assembled.demand + job.overhead,
        summarise_at=None if plan.summarise_at is None else int(plan.summarise_at * job.budget),
        trim_at=int(plan.trim_at * job.budget),
        truncated=assembled.truncated,
        decisions=layout.decisions(job.history),
        compressed=layout.compressed,
        summary=layout.summary.version if layout.summary else None,
        documents=layout.documents,
        omitted_documents=layout.omitted_documents,
        expired_entities=[f"{entity.type}: {entity.value}" for entity in layout.ended[-50:]],
        hash=digest,
    )


async def _loaded_documents(log: Log, present: Present) -> list[Loaded]:
    described = [field for name, field in present.history.fields.items() if name.startswith(DOCUMENT)]
    texts = {(artifact := field.value["artifact"]): present.memo.get(("document", artifact)) for field in described}
    if present.page and (missing := [artifact for artifact, text in texts.items() if text is None]):
        for artifact, text in (await log.artifacts(present.page, missing)).items():
            texts[artifact] = text
            present.memo.put(("document", artifact), text, text.__sizeof__())
    return [
        Loaded(
            Document(name.removeprefix(DOCUMENT), texts[value["artifact"]], kind=value.get("kind", "knowledge")), before
        )
        for name, value, _, _, before in described
    ]


def _attributes(present: Present) -> list[Loaded]:
    found, fields = [], present.history.fields
    if profile := fields.get(PROFILE):
        found.append(Loaded(Document("profile", as_text(profile.value), kind="user"), profile.before))
    if preferences := [field for name, field in fields.items() if name.startswith(PREFERENCE)]:
        text = as_text({field.name.removeprefix(PREFERENCE): field.value for field in preferences})
        found.append(Loaded(Document("preferences", text, kind="user"), preferences[-1].before))
    return found


async def _similarity(log: Log, present: Present, plan: Plan, query: str) -> Mapping[int, float]:
    if not (isinstance(plan.policy, Recall) and plan.policy.embeddings):
        return {}
    if (embedder := present.settings.shrinking.advisers.embedder) is None or find_spec("numpy") is None:
        raise InvalidConfig("Recall(embeddings=True) needs Store.from_url(embedder=…), and ctxwire[embeddings].")
    if not query:
        return {}
    from ctxwire.conversation.prompts.similarity import similarity

    return await similarity(log, present, embedder, query)
