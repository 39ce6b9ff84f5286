"""Turns what assembly has laid out into a `Prompt`, with the snapshot that explains it."""

import secrets
from collections.abc import Mapping
from typing import NamedTuple

from ctxwire.assembly.assemble import Assembled
from ctxwire.assembly.job import Job
from ctxwire.assembly.prompt import Prompt, Snapshot, hash_of
from ctxwire.assembly.timeline.units import Item
from ctxwire.formats.apart import with_data
from ctxwire.formats.rendering import Rendering, Setting

# A snapshot names only the entities that ended last, so that it does not grow with the history.
_MOST_EXPIRED_ENTITIES = 50


class Overhead(NamedTuple):
    """The tokens of the budget that the messages cannot use."""

    tools: int
    reserve: int
    correction: int = 0


class Origin(NamedTuple):
    """What a snapshot says of a prompt beside how it was made."""

    policy: str
    conversation_id: str = ""
    request_id: str | None = None


def to_prompt(
    job: Job, assembled: Assembled, overhead: Overhead, origin: Origin, data: Mapping[str, str], marks_in_tools: int
) -> Prompt:
    """`data` has what the layout's attachments keep apart, by artifact id."""
    layout = assembled.layout
    plan = job.plan
    messages = [slot.message for slot in layout.slots]
    required = [
        (index, slot.required_attachments)
        for index, slot in enumerate(layout.slots)
        if type(slot) is Item and slot.required_attachments
    ]
    setting = Setting(job.counter.family, layout.stable, marks_in_tools, required)
    if data:
        rendering = Rendering([with_data(message, data) for message in messages], setting)
    else:
        rendering = Rendering(messages, setting, layout.arranged)
    snapshot = Snapshot(
        id=secrets.token_hex(8),
        request_id=origin.request_id,
        conversation_id=origin.conversation_id,
        version=job.history.version,
        at=job.moment.now,
        policy=origin.policy,
        budget=job.budget,
        limit=job.limit,
        tokens={**assembled.tokens, "tools": overhead.tools, "reserve": overhead.reserve},
        correction=overhead.correction,
        demand=assembled.demand + job.overhead,
        summarise_at=None if plan.summarise_at is None else int(plan.summarise_at * job.budget),
        trim_at=int(plan.trim_at * job.budget),
        truncated=assembled.truncated,
        decisions=layout.decisions(job.history),
        compressed=layout.compressed,
        summary=layout.summary.version if layout.summary else None,
        documents=layout.documents,
        omitted_documents=layout.omitted_documents,
        expired_entities=[f"{entity.type}: {entity.value}" for entity in layout.ended[-_MOST_EXPIRED_ENTITIES:]],
        memory=[memory.source for memory in layout.memories] if job.memory else [],
        hash=hash_of(rendering.chat),
    )
    return Prompt(rendering, sum(assembled.tokens.values()), snapshot)
