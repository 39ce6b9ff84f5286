"""Reads what a prompt may draw on, and hands it to assembly."""

import secrets
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec

from ctxwire.assembly.assemble import Assembled, assemble
from ctxwire.assembly.fitting import Fitter
from ctxwire.assembly.framing import Written
from ctxwire.assembly.job import Job, Loaded, question_at, turn_start
from ctxwire.assembly.layout import Layout
from ctxwire.assembly.plans import Plan
from ctxwire.assembly.prompt import Budget, Prompt, Snapshot, hash_of
from ctxwire.assembly.recall import Recall
from ctxwire.assembly.summarising import is_due
from ctxwire.conversation import recording, reporting, reuse, summaries
from ctxwire.conversation.compressing import Shrinker
from ctxwire.conversation.following import Present, read_present
from ctxwire.conversation.hinting import with_hints
from ctxwire.conversation.history import of_one_history
from ctxwire.conversation.lifecycle import status_of
from ctxwire.conversation.log import Log
from ctxwire.conversation.offloading import LARGE, LARGE_TOKENS, run
from ctxwire.conversation.request import Request
from ctxwire.conversation.traced import store_span
from ctxwire.counting import as_text
from ctxwire.errors import BudgetTooSmall, ConversationSuspended, InvalidConfig
from ctxwire.model.fields import DOCUMENT, PREFERENCE, PROFILE
from ctxwire.model.header import Document
from ctxwire.model.values import copy_json
from ctxwire.telemetry import metrics
from ctxwire.telemetry.instruments import are_on
from ctxwire.telemetry.spans import span


async def build_prompt(log: Log, request: Request, version: int | None) -> Prompt:
    with span("ctxwire.assemble", log.address.conversation_id) as assembling:
        prompt = await _build(log, request, version)
        if assembling:
            await reporting.describe(assembling, log, request, prompt)
        return prompt


@of_one_history
async def _build(log: Log, request: Request, version: int | None) -> Prompt:
    """One of an earlier version is neither recorded, nor reported, nor a reason to summarise."""
    present = await read_present(log, model=request.model, encoding=request.encoding, version=version)
    page, site = present.page, log.site
    if version is None and page and site.strict_suspension and status_of(page.head, page.now) == "suspended":
        raise ConversationSuspended("The conversation has been idle. Take a turn or append a message to resume it.")
    is_served = version is None and log.renew
    try:
        prompt, layout, plan = await compose(log, present, request)
    except BudgetTooSmall:
        if is_served:
            metrics.PROMPTS.count(site.plans.choose(request.policy, log.name)[0], "too_small")
        raise
    if is_served:
        reporting.report(prompt, plan)
    if is_served and page:
        if are_on():
            await reuse.after_prompt(log, present.view, layout, prompt)
        if site.snapshots:
            with store_span("record_prompt"):
                await recording.record(log, present, request, layout, prompt)
        snapshot = prompt.snapshot
        summaries.start_if_due(log, present, partial(is_due, plan=plan, demand=snapshot.demand, budget=snapshot.budget))
    return prompt


async def compose(log: Log, present: Present, request: Request) -> tuple[Prompt, Layout, Plan]:
    site, history, budget = log.site, present.history, request.budget
    name, plan = site.plans.choose(request.policy, log.name)
    shrinker = Shrinker({**site.compressors, **plan.compressors}, present.memo, present.counter)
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
        extractor=site.extractor,
        tool_weights={**site.tool_weights, **plan.tool_weights},
        similarity=await _similarity(log, present, plan, query if is_trimmed else ""),
    )
    # What is costly is a large prompt, a large text to compress or rank, or a policy that reads every passage.
    is_large = (
        min(job.limit, history.starts[-1]) >= 2 * LARGE_TOKENS
        or history.largest >= LARGE_TOKENS / 4
        or sum(len(document.text) for document in job.documents) >= LARGE
        or (len(history.units) > 500 and not isinstance(plan.policy, Recall))
    )
    assembled = await with_hints(log, shrinker, partial(assemble, job), in_thread=is_large)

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
    if (embedder := log.site.advisers.embedder) is None or find_spec("numpy") is None:
        raise InvalidConfig("Recall(embeddings=True) needs Store.from_url(embedder=…), and ctxwire[embeddings].")
    if not query:
        return {}
    from ctxwire.conversation.meanings import similarity

    return await similarity(log, present, embedder, query)
