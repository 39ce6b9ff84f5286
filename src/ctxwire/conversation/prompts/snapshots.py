"""Rebuilds a recorded prompt, or assembles its version again in another way."""

from typing import Any

from ctxwire.assembly.policies.base import Policy
from ctxwire.assembly.policies.plans import Plan
from ctxwire.assembly.prompt import Budget, Prompt, Snapshot
from ctxwire.assembly.timeline.state import Moment
from ctxwire.conversation.log.log import HistoryChanged, Log
from ctxwire.conversation.log.reader import load_entries, of_one_history, open_view, spans_over
from ctxwire.conversation.prompts import prompt_records
from ctxwire.conversation.prompts.builder import compose
from ctxwire.conversation.prompts.prompt_records import Record, resolved
from ctxwire.conversation.prompts.request import Request
from ctxwire.conversation.prompts.settings import PromptSettings
from ctxwire.conversation.prompts.timelines import read_present
from ctxwire.counting import Encoding
from ctxwire.errors import InvalidInput, StoreUnavailable, VersionConflict
from ctxwire.model.header import Document
from ctxwire.model.messages import Message
from ctxwire.storage.codec import unpack


async def snapshots(log: Log) -> list[Snapshot]:
    return list(map(prompt_records.snapshot_in, await records(log))) if await log.head() else []


@of_one_history
async def replay(
    log: Log,
    settings: PromptSettings,
    which: str | int | None,
    policy: str | Policy | Plan | None,
    budget: int | Budget | None,
    encoding: Encoding | None,
) -> Prompt | None:
    if not isinstance(which, str | int | None) or isinstance(which, bool):
        raise InvalidInput(f"replay() takes a snapshot's id, a request's id or a version, not {type(which).__name__}.")
    await log.existing_head()
    known_as = ("id", "request_id", "version")
    found = [one for one in await records(log) if which is None or which in map(one["snapshot"].get, known_as)]
    if not found or (texts := await texts_of(log, found[-1])) is None:
        return None
    return await replay_record(log, settings, found[-1], texts, policy, budget, encoding)


async def replay_record(
    log: Log,
    settings: PromptSettings,
    recorded: Record,
    texts: dict[str, Any],
    policy: str | Policy | Plan | None,
    budget: int | Budget | None,
    encoding: Encoding | None = None,
) -> Prompt:
    """With neither a policy nor a budget, the prompt as it was. May raise HistoryChanged."""
    if (opened := await open_view(log, limit=0)) is None:
        raise HistoryChanged
    page, view = opened
    snapshot, is_as_sent = prompt_records.snapshot_in(recorded), policy is None and budget is None
    if snapshot.version <= page.head["version"]:
        for span in spans_over([snapshot.version, *(prompt_records.versions_in(recorded) if is_as_sent else ())]):
            await load_entries(log, page, view, span)
    if snapshot.version > page.head["version"] or view.entries[snapshot.version].id != recorded["tip"]:
        raise VersionConflict("The conversation was rolled back after this prompt, so its versions mean other entries.")

    if is_as_sent:

        def stored(version: int) -> Message:
            message = view.entries[version].message
            assert message is not None
            return message

        tokens = sum(snapshot.tokens.values()) - snapshot.tokens["tools"] - snapshot.tokens["reserve"]
        return Prompt(prompt_records.messages_in(recorded, texts, stored), tokens, snapshot)

    if policy is None and snapshot.policy not in settings.plans:
        raise InvalidInput(
            f"The prompt was made by the policy {snapshot.policy}, which this store lacks. Pass policy=."
        )
    request = _request(recorded["request"], texts, policy or snapshot.policy, budget, encoding)
    present = await read_present(log, settings, model=request.model, encoding=encoding, version=snapshot.version)
    prompt, _, _ = await compose(log, present._replace(moment=Moment(snapshot.at, recorded["lapsed_before"])), request)
    return prompt


async def records(log: Log) -> list[Record]:
    """Oldest first."""
    found = list(map(unpack, (await log.backend.kept(log.name, None)).values()))
    if any(one["format"] != prompt_records.FORMAT for one in found):
        raise StoreUnavailable("A newer ctxwire has recorded this conversation's prompts. Upgrade ctxwire.")
    return found


async def texts_of(log: Log, recorded: Record) -> dict[str, Any] | None:
    """None if newer prompts have pushed the record out meanwhile."""
    names = prompt_records.texts_in(recorded)
    kept = await log.backend.kept(log.name, names) if names else {}
    return {name: unpack(text) for name, text in kept.items()} if len(kept) == len(names) else None


def _request(
    given: Record,
    texts: dict[str, Any],
    policy: str | Policy | Plan,
    budget: int | Budget | None,
    encoding: Encoding | None,
) -> Request:
    if budget is None:
        budget = Budget(*given["budget"]) if isinstance(given["budget"], list) else given["budget"]
    return Request(
        budget=budget,
        query=resolved(given["query"], texts),
        system=resolved(given["system"], texts),
        tools=resolved(given["tools"], texts) or [],
        documents=[Document(name, resolved(text, texts), kind=kind) for name, text, kind in given["documents"]],
        profile=given["profile"],
        policy=policy,
        model=given["model"],
        encoding=encoding,
    )
