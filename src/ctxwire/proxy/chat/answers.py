"""Takes the model's response to the client, who sees the end of an answer only once it is stored."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing

import aiohttp
from starlette.types import Send

from ctxwire.errors import CtxwireError
from ctxwire.proxy.chat.dialect import Answer, AnswerStream
from ctxwire.proxy.chat.model import returned_headers
from ctxwire.proxy.errors import BadGateway
from ctxwire.proxy.http import sse
from ctxwire.proxy.http.caller import Caller
from ctxwire.proxy.http.upstreams import translating_errors


def is_event_stream(response: aiohttp.ClientResponse) -> bool:
    return response.status == 200 and response.content_type == "text/event-stream"


async def read_whole(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """Returns the body. Raises BadGateway if it has more than `limit` bytes."""
    body = bytearray()
    with translating_errors(response.url):
        async for piece in response.content.iter_any():
            body += piece
            if len(body) > limit:
                raise BadGateway(f"The model's answer has more than {limit:,} bytes.")
    return bytes(body)


async def send_whole(response: aiohttp.ClientResponse, body: bytes, send: Send) -> None:
    headers = [*returned_headers(response, b"content-type"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": response.status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def relay_stream(
    response: aiohttp.ClientResponse,
    stream: AnswerStream,
    caller: Caller,
    send: Send,
    *,
    store: Callable[[Answer], Awaitable[None]],
    limit: int,
) -> None:
    """Passes the events on as they come, and stores the answer however the stream ends.

    The status has been sent by then, so a failure of the model or of the store becomes the last event.
    """
    headers = [*sse.HEADERS, *returned_headers(response)]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    try:
        try:
            async with caller:
                await _copy_events(response, stream, send, limit)
        except CtxwireError as model_failure:
            stream.fail(model_failure)
        finally:
            response.release()
            answer = stream.finish()
            if answer is not None:
                await store(answer)
    except CtxwireError as store_failure:
        stream.fail(store_failure)
    await send({"type": "http.response.body", "body": stream.last_event()})


async def _copy_events(response: aiohttp.ClientResponse, stream: AnswerStream, send: Send, limit: int) -> None:
    with translating_errors(response.url):
        async with aclosing(sse.read_events(response.content, limit)) as batches:
            async for events in batches:
                await _send_batch(events, stream, send)
                if stream.has_ended:
                    return


async def _send_batch(events: list[bytes], stream: AnswerStream, send: Send) -> None:
    """Sends events that arrived together in one piece. If one is malformed, those before it still go out."""
    passed = bytearray()
    try:
        for event in events:
            passed += stream.take(event)
    finally:
        if passed:
            await send({"type": "http.response.body", "body": bytes(passed), "more_body": True})
