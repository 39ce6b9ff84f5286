"""One turn of a conversation, from the request to the stored answer."""

import aiohttp
from opentelemetry.trace import SpanKind
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from ctxwire.conversation.conversation import address_of
from ctxwire.conversation.store import Store
from ctxwire.errors import BudgetTooSmall, InvalidInput
from ctxwire.propagation.context import current_token
from ctxwire.proxy.chat import answers
from ctxwire.proxy.chat.model import ModelUpstream, returned_headers
from ctxwire.proxy.chat.model_span import describe_request, describe_status
from ctxwire.proxy.chat.question import Question
from ctxwire.proxy.chat.repeats import Key, replay
from ctxwire.proxy.chat.turn import Turn
from ctxwire.proxy.config import Model
from ctxwire.proxy.errors import NotFound, allow
from ctxwire.proxy.http.caller import Caller
from ctxwire.telemetry.spans import span

PATH = "/v1/chat/completions"

# With these the model says that it will never take the request.
_REFUSALS = (400, 413, 415, 422)


class Completions:
    def __init__(self, upstream: ModelUpstream, model: Model, store: Store) -> None:
        self._upstream, self._model, self._store = upstream, model, store

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] != PATH:
            raise NotFound("No route has this path.")
        allow(scope, "POST")
        if (token := current_token()) is None:
            return await self._upstream.pass_through(scope, receive, send, self._upstream.completions)

        async with (caller := self._upstream.caller(scope, receive)):
            question = Question.parse(await caller.whole_body())
        header = Headers(scope=scope).get("idempotency-key")
        key = None if header is None else Key.of(header, question)
        conversation = self._store.conversation(**address_of(token)._asdict(), actor_id=token.actor_id)
        async with caller:
            await conversation.hold_turn(wait=self._model.turn_wait)
        turn = Turn(conversation, question, key)
        stored = await turn.read()
        if key and (answer := key.answer_among(stored)):
            return await replay(answer, question)(scope, receive, send)

        try:
            body = await turn.ask(stored, self._model)
        except (BudgetTooSmall, InvalidInput):
            await turn.take_back()
            raise
        with span("chat", token.conversation_id, SpanKind.CLIENT) as turn.model_call:
            if turn.model_call:
                describe_request(turn.model_call, turn.options(), self._upstream.completions)
            async with caller:
                response = await self._upstream.complete(scope, body)
            if turn.model_call:
                describe_status(turn.model_call, response.status)
            try:
                return await self._answer(turn, response, caller, send)
            finally:
                response.release()

    async def _answer(self, turn: Turn, response: aiohttp.ClientResponse, caller: Caller, send: Send) -> None:
        limit = self._upstream.limit
        if response.status == 200 and response.content_type == "text/event-stream":
            stream = answers.Stream(response, send, wants_usage=turn.question.wants_usage, limit=limit)
            return await stream.relay(caller, turn.record)

        async with caller:
            body = await answers.read_whole(response, limit)
        if response.ok:
            await turn.record(*answers.parse_whole(body))
        elif response.status in _REFUSALS:
            await turn.take_back()
        headers = [*returned_headers(response, b"content-type"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        return await send({"type": "http.response.body", "body": body})
