"""Turns the library's values into the shapes that the server answers with."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from ctxwire.conversation.live.events import Event
from ctxwire.conversation.messages.writer import Appended
from ctxwire.counting import as_text
from ctxwire.formats.stored import Message
from ctxwire.formats.tool_calls import ToolCall
from ctxwire.server import shapes


def messages(found: list[Message]) -> shapes.Messages:
    return {"messages": [message.body for message in found], "entries": list(map(_entry, found))}


def _entry(message: Message) -> shapes.Entry:
    return {
        "id": message.id,
        "version": message.version,
        "at": message.at.isoformat(),
        "tokens": message.tokens,
        "format": message.format,
        "metadata": message.metadata,
        "service": message.service,
        "actor_id": message.actor_id,
        "request_id": message.request_id,
    }


async def events(followed: AsyncGenerator[Event, None]) -> AsyncGenerator[shapes.Event, None]:
    async with aclosing(followed):
        async for event in followed:
            message = event.message
            described: shapes.Event = {"id": event.id, "kind": event.kind, "version": event.version, "text": event.text}
            yield described | {"message": message.body, "entry": _entry(message)} if message else described


def write(done: Appended) -> shapes.Appended:
    calls = list(map(call, done.tool_calls))
    return {"version": done.version, "replayed": done.replayed, "tool_calls": calls}


def call(made: ToolCall) -> shapes.Call:
    return {
        "ref": made.ref,
        "id": made.id,
        "name": made.name,
        "arguments": None if made.arguments is None else as_text(made.arguments),
        "sequence": made.sequence,
        "status": made.result.status if made.result and made.result.status else "open",
        "artifact_id": made.result.artifact_id if made.result else None,
    }
