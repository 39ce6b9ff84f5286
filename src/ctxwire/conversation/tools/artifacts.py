"""Fetches and searches the originals of tool results."""

import base64

from ctxwire.conversation.log.log import Log, unpack_artifacts
from ctxwire.conversation.log.reader import read_messages
from ctxwire.conversation.runtime.threads import is_large, run
from ctxwire.conversation.shrink.advisers import Advisers
from ctxwire.conversation.shrink.hints import with_hints
from ctxwire.conversation.shrink.shrinker import Payload, Shrinker, origin_of
from ctxwire.counting import TokenCounter
from ctxwire.formats.stored import Message
from ctxwire.model.binary import describe_binary
from ctxwire.model.values import check_count, check_name, check_text


async def fetch(log: Log, artifact_id: str) -> str | bytes | None:
    """Returns a result's original, as bytes if it is binary. Returns None if the id is unknown."""
    check_name("artifact_id", artifact_id)
    page = await log.existing_head(artifacts=[artifact_id])
    found = await unpack_artifacts(page)
    stored = found.get(artifact_id)
    if isinstance(stored, dict):
        return await run(lambda: base64.b64decode(stored["base64"]), in_thread=is_large(stored))
    if isinstance(stored, str):
        return stored

    # A small result is in its entry, as is any that came in another format than chat. A list of parts needs reading.
    _, history = await read_messages(log)
    result = _newest_result_with(artifact_id, history)
    return result.text if result else None


async def search(log: Log, advisers: Advisers, artifact_id: str, query: str, budget: int) -> str | None:
    """Compresses a result's original to the budget, for this query. Returns None if the id is unknown."""
    check_text("query", query)
    check_count("budget", budget)
    original = await fetch(log, artifact_id)
    if original is None:
        return None

    page, history = await read_messages(log)
    result = _newest_result_with(artifact_id, history)
    content_type = result.content_type if result else None
    text = original if isinstance(original, str) else describe_binary(len(original), content_type)
    origin = origin_of(artifact_id)
    payload = Payload(id=artifact_id, text=text, query=query, content_type=content_type, tool=None, origin=origin)
    # Users' compressors are not used, since they would leave out again what they left out of the prompt.
    shrinker = Shrinker({}, log.cache.memo(log.name, page), TokenCounter())
    return await with_hints(log, advisers, shrinker, lambda: shrinker.shrink(payload, budget), in_thread=is_large(text))


def _newest_result_with(artifact_id: str, history: list[Message]) -> Message | None:
    for message in reversed(history):
        for piece in message.split():
            if piece.artifact_id == artifact_id:
                return piece
    return None
