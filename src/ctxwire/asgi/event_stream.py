"""Sends a conversation's events to a browser, as server-sent events."""

import logging
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Mapping
from typing import TypeVar

from ctxwire.asgi.kept_alive import KeptAlive
from ctxwire.asgi.problems import own_error, problem_of
from ctxwire.conversation.live.events import Event
from ctxwire.model.values import to_json
from ctxwire.telemetry.logs import with_traceback

logger = logging.getLogger("ctxwire")

T = TypeVar("T")
# This returns the data to send for an event, or None to leave it out.
Describe = Callable[[Event], Mapping[str, object] | None]


def for_user(event: Event) -> dict[str, object] | None:
    """Returns what the user may see: the words of both sides, and no instruction, tool traffic or metadata."""
    message = event.message
    if message is None:
        return {"text": event.text} if event.kind == "chunk" else {"version": event.version}
    # A user's message of Anthropic's may begin with tool results.
    text = message.split()[-1].text
    if message.role not in ("user", "assistant") or not text:
        return None
    said = {"version": message.version, "role": message.role, "text": text, "incomplete": message.is_incomplete}
    return said | ({"stopped": True} if message.shared_metadata.get("stopped") else {})


class EventStream(KeptAlive):
    """A Starlette or FastAPI response that sends events as server-sent events, each with its id and its kind.

    It ends with an event "end", or with "error" if the events raise one.

    Args:
        events: What `Conversation.follow` or `Conversation.respond` has returned.
        describe: A function that returns an event's data, or None to leave it out. By default that is only what the
            user may see: the text of the chunks, and of the user's and the assistant's messages.
        headers: Further headers of the response.
    """

    def __init__(
        self, events: AsyncIterable[Event], *, describe: Describe = for_user, headers: Mapping[str, str] | None = None
    ) -> None:
        def parts_of(event: Event) -> tuple[str, str, Mapping[str, object] | None]:
            return event.id, event.kind, describe(event)

        self._source = events
        super().__init__(written_events(events, parts_of), headers)

    async def _leave(self) -> None:
        await super()._leave()
        # An exchange has begun its work, also if nothing has read it yet.
        await _close(self._source)


async def written_events(
    events: AsyncIterable[T], parts_of: Callable[[T], tuple[str, str, Mapping[str, object] | None]]
) -> AsyncGenerator[bytes, None]:
    """`parts_of` returns an event's id, its kind and its data. One with no data is left out."""
    reader = aiter(events)
    try:
        async for event in reader:
            event_id, kind, data = parts_of(event)
            if data is not None:
                yield f"id: {event_id}\n".encode() + _written(kind, data)
    except Exception as error:
        yield _written("error", _problem(error))
    else:
        yield _written("end", {})
    finally:
        await _close(reader)


async def _close(events: object) -> None:
    if hasattr(events, "aclose"):
        await events.aclose()


def _written(kind: str, data: Mapping[str, object]) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), to_json(data, checked=False))


def _problem(error: Exception) -> dict[str, object]:
    known = own_error(error)
    if known:
        return problem_of(known) | {"status": known.status}
    logger.error("An answer failed. %s", with_traceback(error))
    return {"title": "Internal server error", "detail": "The service's log has the cause.", "status": 500}
