"""Makes a conversation's next summary, once however many workers find it due."""

import asyncio
import re
import secrets
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from opentelemetry.context import Context

from ctxwire.assembly.budget.summary import SUMMARY_TOKENS, backlog_of, extract, lines_of
from ctxwire.assembly.timeline.timeline import History
from ctxwire.conversation.log.entries import Author
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.log.reader import of_one_history
from ctxwire.conversation.prompts.settings import PromptSettings
from ctxwire.conversation.prompts.timelines import Present, read_present
from ctxwire.conversation.runtime.shield import once_shielded
from ctxwire.counting import TokenCounter, as_text
from ctxwire.errors import ConversationClosed, ConversationNotFound, InvalidInput
from ctxwire.model.messages import text_of
from ctxwire.model.protocols import Summariser
from ctxwire.model.summary import Summary
from ctxwire.model.values import check_text
from ctxwire.telemetry.spans import current_parent, span

# No request waits for it, so a model may take longer than it may for a prompt.
_MODEL_SECONDS = 60
_CLAIM_MILLISECONDS = (_MODEL_SECONDS + 15) * 1000
_SHOWN_TOKENS, _SHOWN_OF_A_RESULT = 6000, 300
_LISTS = ("confirmed", "open", "objects")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_POLL = 0.05


def start_if_due(log: Log, present: Present, is_due: Callable[[History], bool]) -> None:
    if present.page and log.renew and not present.page.head["closed"] and is_due(present.history):
        present.settings.background.start(
            ("summary", log.name), "A summary", partial(_summarise, log, present.settings, is_due, current_parent())
        )


@of_one_history
async def newest_summary(log: Log, settings: PromptSettings) -> Summary | None:
    summaries = (await read_present(log, settings)).history.summaries
    return summaries[-1].summary if summaries else None


async def summarise_now(log: Log, settings: PromptSettings) -> Summary | None:
    while not await _summarise(log, settings, lambda history: bool(backlog_of(history).units)):
        await asyncio.sleep(_POLL)
    return await newest_summary(log, settings)


@of_one_history
async def _summarise(
    log: Log, settings: PromptSettings, is_due: Callable[[History], bool], parent: Context | None = None
) -> bool:
    """False if another worker is at it."""
    backend, key, claim = log.backend, f"{log.name}:summarising", secrets.token_bytes(16)

    @once_shielded
    async def release() -> None:
        await backend.swap(key, claim, None, 0)

    try:
        if await backend.swap(key, None, claim, _CLAIM_MILLISECONDS) != claim:
            return False
        with span("ctxwire.summarise", log.address.conversation_id, parent=parent):
            # Read under the claim, since another worker may have just finished.
            present = await read_present(log, settings)
            if present.page and is_due(present.history) and (parts := await _compose(log, present)):
                await _store(log, present, parts)
        return True
    finally:
        await release()


async def _compose(log: Log, present: Present) -> Mapping[str, Any] | None:
    history, counter, advisers = present.history, present.counter, present.settings.shrinking.advisers
    previous, units = backlog_of(history)
    if (summariser := advisers.summariser) is None:

        def extracted() -> str:
            return extract([*previous.splitlines(), *lines_of(history, units)], SUMMARY_TOKENS, counter)

        # Also if it is empty, or messages with no text would be due for ever.
        return {"text": await asyncio.to_thread(extracted)}
    transcript = await asyncio.to_thread(_transcript, history, units, counter)
    question = partial(_ask, summariser, previous, transcript, counter)
    return await advisers.ask("conversation's summariser", question, timeout=_MODEL_SECONDS)


def _transcript(history: History, units: range, counter: TokenCounter) -> str:
    lines = []
    for place in units[-400:]:
        for item in history.units[place].items:
            text = text_of(item.body)[: _SHOWN_OF_A_RESULT if item.call else None]
            if text and item.body["role"] in ("user", "assistant", "tool"):
                lines.append(f"{item.body['role']}: {' '.join(text[: 4 * _SHOWN_TOKENS].split())}")
    whole = "\n".join(lines)
    return whole if counter.text(whole) <= _SHOWN_TOKENS else extract(lines_of(history, units), _SHOWN_TOKENS, counter)


async def _ask(summariser: Summariser, previous: str, transcript: str, counter: TokenCounter) -> dict[str, Any]:
    """Whatever the model answers, the summary is within its bound."""
    if structured := getattr(summariser, "summarise_conversation", None):
        answer = await structured(transcript, previous=previous, budget=SUMMARY_TOKENS)
        given = {name: answer.get(name) or [] for name in ("goal", *_LISTS)}
        items = [(name, item) for name, part in given.items() for item in (part if isinstance(part, list) else [part])]
        lines = [f"{name}: {' '.join(as_text(item).split())[:300]}" for name, item in items if item]
    else:
        text = await summariser.summarise(f"{previous}\n{transcript}".strip(), budget=SUMMARY_TOKENS, focus="")
        lines = [line.strip()[:600] for line in _SENTENCE_END.split(text) if line.strip()]
    check_text("A summary", text := extract(lines[:200], SUMMARY_TOKENS, counter))
    if not text:
        raise InvalidInput("its summary was empty")
    if not structured:
        return {"text": text}
    kept = [line.partition(": ") for line in text.splitlines()]
    parts = {name: [item for label, _, item in kept if label == name] for name in ("goal", *_LISTS)}
    return {"text": text, **parts, "goal": " ".join(parts["goal"])}


async def _store(log: Log, present: Present, parts: Mapping[str, Any]) -> None:
    assert present.page is not None
    history, head = present.history, present.page.head
    units = backlog_of(history).units
    writer = log.written_by(Author(service=log.store.service))
    change = writer.change()
    change.expect_incarnation = head["incarnation"]
    last = history.units[units[-1]].opening
    covers = {"first": history.versions[0], "last": last.version, "last_id": last.id}
    change.add("summary", {**covers, **await log.scrubber.value(parts)})
    # If a claim has lapsed, the key still lets only one summary follow the previous one.
    key = f"\0summary after {history.summaries[-1].id if history.summaries else ''} {len(head['rewinds'])}"
    try:
        await writer.commit(change, key=key)
    except (ConversationClosed, ConversationNotFound):
        return
