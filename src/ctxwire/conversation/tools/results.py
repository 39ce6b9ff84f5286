"""Finds the call that a result answers, and writes the result."""

from ctxwire.conversation.log.log import Log
from ctxwire.conversation.log.reader import read_messages
from ctxwire.conversation.messages.writer import Appended
from ctxwire.conversation.runtime.threads import is_large, run
from ctxwire.conversation.shrink.hints import with_hints
from ctxwire.conversation.shrink.settings import ShrinkSettings
from ctxwire.conversation.shrink.shrinker import Payload, Shrinker
from ctxwire.conversation.tools.result_parts import TRANSIENT, Details, add_binary, check_transient_budget, to_content
from ctxwire.counting import TokenCounter, as_text
from ctxwire.errors import InvalidInput, VersionConflict
from ctxwire.model.messages import newest_question
from ctxwire.model.tools import ToolCall, calls_in, lasting_part, version_of

# How many messages before a call its question is looked for.
_QUESTION_WITHIN = 100


class UnknownCall(InvalidInput):
    """Takes the call's ref."""

    status = 404

    def __str__(self) -> str:
        return f"This conversation has no tool call {self.args[0]}. It may have been rewound."


async def add_tool_result(
    log: Log, shrinking: ShrinkSettings, result: object, details: Details, budget: int, key: str | None
) -> Appended:
    check_transient_budget(budget)
    change, scrubber, in_thread = log.change(), log.scrubber, is_large(result)
    given = await run(lambda: to_content(result, details), in_thread=in_thread)
    details["metadata"] = await scrubber.value(details["metadata"])
    if isinstance(given, str):
        # Before any compression, which could cut a match in two.
        text = await scrubber.value(given)
    else:
        text = await run(lambda: add_binary(change, given, details, scrubber), in_thread=in_thread)

    change.expect_incarnation, call = await _find_call(log, details["call"])
    if call:
        is_cut = details["transient"] and isinstance(given, str)
        content = await _abridged(log, shrinking, text, call, details["content_type"], budget) if is_cut else text
        message = {"role": "tool", "tool_call_id": call.id, "content": content}
        await run(lambda: change.add_message(message, original=text, **details), in_thread=in_thread)
    else:
        change.stands_for({"content": text}, details)
    try:
        # With the call gone, only a retry can succeed: its key is checked before the version, which never matches.
        version, replayed, _ = await log.commit(change, key=key, expect_version=None if call else -1)
    except VersionConflict:
        raise UnknownCall(details["call"]) from None
    return Appended(version, replayed, [])


async def _abridged(
    log: Log, shrinking: ShrinkSettings, text: str, call: ToolCall, content_type: str | None, budget: int
) -> str:
    """What is kept of a transient result: the most useful for the question that led to its call."""
    _, earlier = await read_messages(log, before=version_of(call.ref), count=_QUESTION_WITHIN, newest=True)
    # Not the conversation's memo, where passages of the original would stay.
    memo = log.cache.memo(log.name, None)
    query = newest_question(earlier) or as_text(call.arguments or "")
    payload = Payload(id="", text=text, query=query, content_type=content_type, tool=call.name, origin=TRANSIENT)
    shrinker, note = Shrinker(shrinking.compressors, memo, TokenCounter()), f"\n[{TRANSIENT}]"

    def within_budget() -> str:
        kept = shrinker.shrink(payload, budget)
        if kept == text or TRANSIENT in kept:
            return kept
        # A denser layout or a user's compressor may have left no note.
        kept = shrinker.shrink(payload, budget - shrinker.counter.text(note) - 1)
        return kept if TRANSIENT in kept else kept + note

    return await with_hints(log, shrinking.advisers, shrinker, within_budget, in_thread=is_large(text))


async def _find_call(log: Log, ref: str) -> tuple[str | None, ToolCall | None]:
    """The conversation's incarnation, and the call."""
    version = version_of(ref)
    # A rollback may have moved the entry.
    for after, before in (version - 1, version + 1), (0, None):
        page, messages = await read_messages(log, after=after, before=before)
        for message in messages:
            for call in calls_in(message.to_openai(), message.version, message.id):
                if page and lasting_part(call.ref) == lasting_part(ref):
                    return page.head["incarnation"], call
    return None, None
