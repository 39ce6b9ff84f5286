"""Takes the model's answer to the caller and to the store. The caller sees its end only once it is stored."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any

import aiohttp
from starlette.types import Send

from ctxwire.asgi.problems import for_openai, problem_of
from ctxwire.conversation.messages.draft import FAILURES, Draft, ended_badly
from ctxwire.errors import CtxwireError, InvalidInput
from ctxwire.model.messages import ChatMessage, check_message
from ctxwire.model.values import from_json
from ctxwire.proxy.chat.history import COMPLETION
from ctxwire.proxy.chat.model import returned_headers
from ctxwire.proxy.errors import BadGateway
from ctxwire.proxy.http import sse
from ctxwire.proxy.http.caller import Caller
from ctxwire.proxy.http.upstreams import reaching

Record = Callable[[ChatMessage, dict[str, Any]], Awaitable[None]]

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


async def read_whole(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    with reaching(response.url):
        while piece := await response.content.readany():
            body += piece
            if len(body) > limit:
                raise BadGateway(f"The model's answer has more than {limit:,} bytes.")
    return bytes(body)


def parse_whole(body: bytes) -> tuple[ChatMessage, dict[str, Any]]:
    """The first choice, and its metadata."""
    try:
        completion = from_json(body)
        choice = completion["choices"][0]
        message = check_message({"role": "assistant", **choice["message"]})
    except _MALFORMED:
        raise BadGateway("The model's answer is not a chat completion.") from None
    learned = {"finish_reason": choice.get("finish_reason"), "usage": completion.get("usage")}
    learned["incomplete"] = ended_badly(learned["finish_reason"], has_calls=bool(message.get("tool_calls")))
    return message, {COMPLETION: _name_of(completion)} | {name: value for name, value in learned.items() if value}


class Stream:
    def __init__(self, response: aiohttp.ClientResponse, send: Send, *, wants_usage: bool, limit: int) -> None:
        self._response, self._send = response, send
        self._wants_usage, self._limit = wants_usage, limit
        self._draft, self._name = Draft(), dict[str, Any]()
        self._is_done = False
        self._error_event = b""

    async def relay(self, caller: Caller, record: Record) -> None:
        headers = [*sse.HEADERS, *returned_headers(self._response)]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        try:
            try:
                async with caller:
                    await self._copy()
            except CtxwireError as error:
                self._error_event = _as_event(error)
            finally:
                self._response.release()
                is_whole = await self._record(record)
            if not (is_whole or self._error_event):
                raise BadGateway("The model's stream ended before its answer did.")
        except CtxwireError as error:
            self._error_event = _as_event(error)
        # With no error event, an SDK takes any end for a whole answer.
        await self._send({"type": "http.response.body", "body": self._error_event or sse.DONE})

    async def _copy(self) -> None:
        with reaching(self._response.url):
            async with aclosing(sse.read_events(self._response.content, self._limit)) as arrivals:
                async for arrived in arrivals:
                    kept = bytearray()
                    try:
                        for event in arrived:
                            kept += self._take(event)
                    finally:
                        if kept:
                            await self._send({"type": "http.response.body", "body": bytes(kept), "more_body": True})
                    if self._is_done or self._error_event:
                        return

    def _take(self, event: bytes) -> bytes:
        """Returns what the caller gets of it now."""
        if self._is_done or self._error_event:
            return b""
        if (data := sse.data_of(event)) == b"[DONE]":
            self._is_done = True
            return b""
        if not data:
            return event
        try:
            chunk = from_json(data)
            if chunk.get("error"):
                self._error_event = event
                return b""
            if chunk.get("object") == "error" or event.startswith(b"event: error"):
                # SDKs would take these forms for a chunk.
                self._error_event = sse.event({"error": chunk})
                return b""
            if chunk.get("choices") or chunk.get("usage"):
                self._draft.add(chunk)
                self._name = self._name or _name_of(chunk)
        except (InvalidInput, *_MALFORMED):
            raise BadGateway("The model sent an event that is not a chat completion chunk.") from None
        # The gateway asked for that one, and a client that did not may take choices[0] of each chunk.
        return b"" if chunk.get("usage") and not chunk.get("choices") and not self._wants_usage else event

    async def _record(self, record: Record) -> bool:
        """Returns whether the answer is whole. A caller who leaves after the finish reason has had all of it."""
        if (answer := self._draft.finish(broke_off=bool(self._error_event))) is None:
            return False
        message, learned = answer
        reason = learned.get("finish_reason")
        is_whole = not self._error_event and (reason not in FAILURES if reason else self._is_done)
        if is_whole and not reason:
            del learned["incomplete"]
        await record(message, {COMPLETION: self._name, **learned})
        return is_whole


def _name_of(completion: dict[str, Any]) -> dict[str, Any]:
    return {name: completion[name] for name in ("id", "model", "created") if completion.get(name)}


def _as_event(error: CtxwireError) -> bytes:
    return sse.event(for_openai(problem_of(error)))
