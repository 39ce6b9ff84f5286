"""The paths below /v1/responses: a caller's stored responses, and compaction."""

import re
import time
from dataclasses import replace

from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from ctxwire.asgi.kept_alive import KeptAlive
from ctxwire.conversation.store import Store
from ctxwire.errors import InvalidInput
from ctxwire.formats.neutral import Body
from ctxwire.propagation.context import current_token
from ctxwire.proxy.chat.background.progress import Progress, Tracked
from ctxwire.proxy.chat.background.streams import stream
from ctxwire.proxy.chat.dialects.response_ids import ResponseId, is_chain
from ctxwire.proxy.chat.dialects.responses.dialect import Responses
from ctxwire.proxy.chat.dialects.responses.items import compaction_of
from ctxwire.proxy.chat.dialects.responses.objects import usage_object
from ctxwire.proxy.chat.history.changes import messages_until
from ctxwire.proxy.chat.history.responses import conversation_of, find_response
from ctxwire.proxy.chat.models.models import Models, parse_body
from ctxwire.proxy.chat.pipeline import ChatPipeline
from ctxwire.proxy.errors import NotFound, check_method
from ctxwire.proxy.resources.item_lists import page_of, uncached_json

_SEQUENCE_NUMBER = re.compile("-1|[0-9]{1,15}")


class StoredResponses:
    """The ASGI endpoint for /v1/responses. It leaves the making of a response to the `pipeline`."""

    def __init__(self, pipeline: ChatPipeline, models: Models, store: Store) -> None:
        self._pipeline = pipeline
        self._models = models
        self._store = store

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        match scope["path"].removeprefix(self._pipeline.path).split("/")[1:]:
            case []:
                return await self._pipeline(scope, receive, send)
            case ["compact"]:
                body = await self._compact(scope, receive)
            case [response_id] if scope["method"] == "GET" and Request(scope).query_params.get("stream") == "true":
                return await (await self._stream(Request(scope), response_id))(scope, receive, send)
            case [response_id, "cancel"]:
                body = await self._cancel(scope, response_id)
            case [response_id]:
                body = await self._of_response(scope, response_id)
            case [response_id, "input_items"]:
                body = await self._input_items(scope, response_id)
            case _:
                raise NotFound("No route has this path.")
        return await uncached_json(body)(scope, receive, send)

    async def _of_response(self, scope: Scope, response_id: str) -> Body:
        check_method(scope, "GET", "DELETE")
        tracked = self._tracked(response_id)
        if scope["method"] == "GET":
            return (await tracked.progress()).response
        if (await tracked.cancel()).answer:
            stored = await find_response(self._store, response_id)
            await stored.delete(self._store, wait=self._models.usual.config.turn_wait)
        elif is_chain(tracked.conversation.id) and tracked.conversation.id.endswith(tracked.id.name):
            # The chain began with it, so no other response is in there.
            await tracked.conversation.erase()
        else:
            await tracked.forget()
        return {"id": response_id, "object": "response", "deleted": True}

    async def _cancel(self, scope: Scope, response_id: str) -> Body:
        check_method(scope, "POST")
        tracked = self._tracked(response_id)
        _check_is_in_background(await tracked.progress(), "cancelled")
        return (await tracked.cancel()).response

    async def _stream(self, request: Request, response_id: str) -> KeptAlive:
        starting_after = request.query_params.get("starting_after") or "-1"
        if not _SEQUENCE_NUMBER.fullmatch(starting_after):
            raise InvalidInput("starting_after must be the sequence_number of an event.")
        tracked = self._tracked(response_id)
        progress = await tracked.progress()
        _check_is_in_background(progress, "streamed again")
        return KeptAlive(stream(tracked, progress, int(starting_after)))

    def _tracked(self, given: str) -> Tracked:
        response_id = ResponseId.parse(given)
        return Tracked(conversation_of(self._store, response_id), response_id.name)

    async def _input_items(self, scope: Scope, response_id: str) -> Body:
        check_method(scope, "GET")
        stored = await find_response(self._store, response_id)
        messages = await messages_until(stored.conversation, stored.last, attachments=False)
        earlier = [message for message in messages if message.version < stored.first_version]
        return await page_of(stored.conversation, earlier, Request(scope))

    async def _compact(self, scope: Scope, receive: Receive) -> Body:
        """The gateway fits every prompt, so it keeps the whole history and gives the client an item that names it."""
        check_method(scope, "POST")
        caller = self._models.usual.caller(scope, receive)
        async with caller:
            body = parse_body(await caller.whole_body())
        question = Responses().parse_question(body)
        if not body.get("model"):
            raise InvalidInput('The body needs "model".')
        if current_token() or question.conversation_id:
            raise InvalidInput("A conversation needs no compaction, since the gateway fits each of its prompts.")
        response_id = await self._pipeline.compact(replace(question, stores=True, in_background=False))
        return {
            "id": str(response_id),
            "object": "response.compaction",
            "created_at": int(time.time()),
            "output": [compaction_of(str(response_id), response_id.name)],
            "usage": usage_object(),
        }


def _check_is_in_background(progress: Progress, what: str) -> None:
    if not progress.response.get("background"):
        raise InvalidInput(f"Only a response that was made with `background` can be {what}.")
