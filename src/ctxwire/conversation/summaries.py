"""Makes a conversation's next summary, once however many workers find it due."""

import asyncio
import re
import secrets
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from opentelemetry.context import Context

from ctxwire.assembly.summarising import SUMMARY_TOKENS, backlog_of, extract, lines_of
from ctxwire.assembly.timeline import History
from ctxwire.conversation.entries import Author
from ctxwire.conversation.following import Present, read_present
from ctxwire.conversation.history import of_one_history
from ctxwire.conversation.log import Log
from ctxwire.conversation.shielding import once_shielded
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
        log.site.background.start(
            ("summary", log.name), "A summary", partial(_summarise, log, is_due, current_parent())
        )


@of_one_history
async def newest_summary(log: Log) -> Summary | None:
    summaries = (await read_present(log)).history.summaries
    return summaries[-1].summary if summaries else None


async def summarise_now(log: Log) -> Summary | None:
    while not await _summarise(log, lambda history: bool(backlog_of(history).units)):
        await asyncio.sleep(_POLL)
    return await newest_summary(log)


@of_one_history
async def _summarise(log: Log, is_due: Callable[[History], bool], parent: Context | None = None) -> bool:
    """False if another worker is at it."""
    backend, key, claim = log.site.backend, f"{log.name}:summarising", secrets.token_bytes(16)

    @once_shielded
    async def release() -> None:
        await backend.swap(key, claim, None, 0)

    try:
        if await backend.swap(key, None, claim, _CLAIM_MILLISECONDS) != claim:
            return False
        with span("ctxwire.summarise", log.address.conversation_id, parent=parent):
            # Read under the claim, since another worker may have just finished.
            present = await read_present(log)
            if present.page and is_due(present.history) and (parts := await _compose(log, present)):
                await _store(log, present, parts)
        return True
    finally:
        await release()


async def _compose(log: Log, present: Present) -> Mapping[str, Any] | None:
    history, counter, advisers = present.history, present.counter, log.site.advisers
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
    writer = Log(log.site, log.address, log.renew, lambda: Author(service=log.site.service))
    change = writer.change()
    change.expect_incarnation = head["incarnation"]
    last = history.units[units[-1]].opening
    covers = {"first": history.versions[0], "last": last.version, "last_id": last.id}
    change.add("summary", {**covers, **await log.site.scrubber.value(parts)})
    # If a claim has lapsed, the key still lets only one summary follow the previous one.
    key = f"\0summary after {history.summaries[-1].id if history.summaries else ''} {len(head['rewinds'])}"
    try:
        await writer.commit(change, key=key)
    except (ConversationClosed, ConversationNotFound):
        return
