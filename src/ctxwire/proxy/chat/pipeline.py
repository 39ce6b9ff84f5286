"""Takes one request through its steps: parse, reconcile, assemble, call, store."""

from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from ctxwire.asgi.kept_alive import KeptAlive
from ctxwire.conversation.runtime.back_to_back import BackToBack
from ctxwire.conversation.runtime.threads import LARGE, run
from ctxwire.conversation.store import Store
from ctxwire.errors import BudgetTooSmall, InvalidInput
from ctxwire.formats.answers.answer import Answer
from ctxwire.model.messages import SYSTEM_ROLES
from ctxwire.model.values import to_json
from ctxwire.propagation.context import current_credential, current_identity, current_token
from ctxwire.proxy.chat import answers
from ctxwire.proxy.chat.alias_keys import AliasKeys
from ctxwire.proxy.chat.asking import Asking, Attempt
from ctxwire.proxy.chat.background.progress import Tracked
from ctxwire.proxy.chat.background.runner import Job, Runner
from ctxwire.proxy.chat.background.streams import stream
from ctxwire.proxy.chat.calling import Call, omitted
from ctxwire.proxy.chat.dialects.dialect import Dialect, Question, without
from ctxwire.proxy.chat.dialects.labels import COMPLETION
from ctxwire.proxy.chat.dialects.response_ids import ResponseId, new_name, no_response
from ctxwire.proxy.chat.dialects.responses.objects import new_response, own_fields
from ctxwire.proxy.chat.history.responses import StoredAnswer, keep_out_of_memory
from ctxwire.proxy.chat.history.threads import NOBODY, Thread, Threads
from ctxwire.proxy.chat.idempotency import IdempotencyKey
from ctxwire.proxy.chat.mask import Mask
from ctxwire.proxy.chat.models.link import Link, spoken_by
from ctxwire.proxy.chat.models.models import Models, parse_body
from ctxwire.proxy.chat.models.replies import read_reply
from ctxwire.proxy.chat.models.upstream import ModelUpstream
from ctxwire.proxy.chat.turn import Turn
from ctxwire.proxy.errors import NotFound, check_method
from ctxwire.proxy.http.caller import Caller
from ctxwire.proxy.http.delivery import set_patience

MODE_HEADER = "X-Conversation-Mode"
MEMORY_HEADER = "X-Conversation-Memory"
_COUNTING = "count_tokens"


class _Request(NamedTuple):
    question: Question
    upstream: ModelUpstream
    key: IdempotencyKey | None
    scope: Scope
    caller: Caller
    only_counts: bool


class ChatPipeline:
    """The ASGI endpoint for one API. A request that needs no history and no translation passes straight through."""

    def __init__(self, dialect: Dialect, models: Models, store: Store, alias_keys: AliasKeys, runner: Runner) -> None:
        self.path = f"/v1/{dialect.path}"
        self._dialect = dialect
        self._models = models
        self._store = store
        self._alias_keys = alias_keys
        self._runner = runner

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        only_counts = self._dialect.format == "anthropic" and scope["path"] == f"{self.path}/{_COUNTING}"
        if scope["path"] != self.path and not only_counts:
            raise NotFound("No route has this path.")
        check_method(scope, "POST")
        path = scope["path"].removeprefix("/v1/")
        # Each `async with caller` block is given up as soon as the client leaves.
        caller = self._models.usual.caller(scope, receive)
        is_unnamed = current_token() is None
        upstream = self._models.only
        if is_unnamed and upstream and self._speaks_it(upstream) and self._dialect.format != "responses":
            set_patience(scope, upstream.patience)
            return await upstream.pass_through(scope, caller, send, upstream.url_for(path))

        # Parse.
        async with caller:
            sent = await caller.whole_body()
        body = parse_body(sent)
        upstream = self._models.named(body.get("model"))
        set_patience(scope, upstream.patience)
        if is_unnamed and self._speaks_it(upstream) and not self._dialect.needs_history(body):
            return await upstream.pass_through(scope, caller, send, upstream.url_for(path), sent)
        question = await run(lambda: self._dialect.parse_question(body), in_thread=len(sent) > 8 * LARGE)
        headers = Headers(scope=scope)
        question = self._in_context(question, "side" if only_counts else headers.get(MODE_HEADER))
        memory = headers.get(MEMORY_HEADER)
        if memory is not None:
            if memory != "off":
                raise InvalidInput(f'{MEMORY_HEADER} must be "off", not {memory!r:.40}.')
            question = replace(question, is_private=True)
        header = headers.get("idempotency-key") if question.stores else None
        key = None if header is None else IdempotencyKey.from_header(header, question, self.path)
        request = _Request(question, upstream, key, scope, caller, only_counts)
        response = await (self._in_background(request) if question.in_background else self._take_turn(request, send))
        return await response(scope, receive, send) if response else None

    async def compact(self, question: Question) -> ResponseId:
        """Stores a history as a response with no output, which a later request can continue."""
        name = new_name()
        thread = await Threads(self._store, question, name, is_keyed=False, wait=0).open()
        turn = Turn(thread, question, name, None, self._keys_of(thread))
        response_id = ResponseId(name, thread.conversation.id)
        await turn.reconcile(None)
        nothing = Answer("responses", [], {COMPLETION: {}})
        await turn.store_answer(nothing, self._dialect.writer(question, None, str(response_id)).record(nothing))
        return response_id

    def _speaks_it(self, upstream: ModelUpstream) -> bool:
        return spoken_by(upstream, self._dialect).format == self._dialect.format

    def _in_context(self, question: Question, mode: str | None) -> Question:
        """Returns the question with what the request's headers and its login say of it."""
        if mode not in (None, "whole", "side"):
            raise InvalidInput(f'{MODE_HEADER} must be "whole" or "side", not {mode!r:.40}.')
        is_named = current_token() is not None
        begins_chain = self._dialect.format == "responses" and current_credential() is not None
        if question.stores and (mode == "side" or not (is_named or begins_chain)):
            question = replace(question, stores=False)
        if not is_named or question.previous_id or question.conversation_id:
            return question
        leading = list(takewhile(lambda message: message.get("role") in SYSTEM_ROLES, question.messages))
        return replace(
            question,
            instructions=[*question.instructions, *leading],
            messages=question.messages[len(leading) :],
            may_repeat=True,
            is_whole=mode == "whole",
        )

    async def _in_background(self, request: _Request) -> Response:
        question = request.question
        if not question.stores:
            raise InvalidInput("A response in the background must be stored, so it needs a user and `store`.")
        request.caller.let_go()
        # Only a stream can be followed, and stopped with its words.
        streamed = request._replace(question=replace(question, options=question.options | {"stream": True}))

        async def work(job: Job) -> None:
            await self._take_turn(streamed, job.send, job)

        tracked = await self._first_attempt(request) or await self._runner.start(work)
        progress = await tracked.progress()
        return KeptAlive(stream(tracked, progress, -1)) if question.is_streamed else JSONResponse(progress.response)

    async def _first_attempt(self, request: _Request) -> Tracked | None:
        """Returns the response that is under way for the request's Idempotency-Key, if one is."""
        key = request.key
        if key is None:
            return None
        for conversation in await Threads(self._store, request.question, key.name, is_keyed=True, wait=0).places():
            tracked = Tracked(conversation, key.name)
            if await tracked.exists() and (await tracked.progress()).after is not None:
                return tracked
        return None

    async def _take_turn(self, request: _Request, send: Send, job: Job | None = None) -> Response | None:
        """Answers through `send`, or returns the response to a repeat."""
        question, upstream, key, scope, caller, only_counts = request
        # What the model cannot be asked is refused before anything is stored.
        link = Link(self._dialect, upstream, question.options, None)
        name = key.name if key else new_name()
        # Until the prompt is made, this waits for nothing but the store.
        back_to_back = BackToBack()
        with back_to_back:
            async with caller:
                wait = upstream.config.turn_wait
                thread = await Threads(self._store, question, name, is_keyed=key is not None, wait=wait).open()
        if key and thread.repeat:
            replay = await self._replay(thread.repeat, question, key, self._keys_of(thread))
            if job:
                job.found.set_result(Tracked(thread.conversation, name))
            return replay

        turn = Turn(thread, question, name, key, self._keys_of(thread))
        try:
            if question.is_private and question.stores:
                await keep_out_of_memory(self._store, thread.conversation)
                back_to_back.forget()
            # Reconcile, and assemble.
            with back_to_back:
                await turn.reconcile(upstream.config.settings)
            try:
                link = self._with_pinned(link, turn)
                asking = Asking(turn, link)
                with back_to_back:
                    first = await asking.first_attempt()
            except (BudgetTooSmall, InvalidInput, NotFound):
                await turn.take_back()
                raise
            if only_counts:
                await _count_tokens(link, first, scope, caller, send)
                return None
            # Only now is it known that they fit.
            await turn.keep_instructions()
            writer = self._dialect.writer(question, turn.mask.aliases, str(ResponseId(name, thread.conversation.id)))
            call = Call(turn, link, asking, writer, caller, send)
            await (_call_for(job, turn, call, first, scope) if job else call.run(first, scope))
            return None
        finally:
            await turn.end()

    def _with_pinned(self, link: Link, turn: Turn) -> Link:
        if turn.pinned is None:
            return link
        options = turn.question.options
        return Link(self._dialect, self._models.named(options.get("model") or turn.pinned.model), options, turn.pinned)

    async def _replay(
        self, stored: StoredAnswer, question: Question, key: IdempotencyKey, keys: list[bytes]
    ) -> Response:
        response_id = str(ResponseId(key.name, stored.conversation.id))
        mask = Mask(stored.conversation.redactor, keys, [stored.last])
        key.check_repeat(stored.last, mask)
        if await stored.is_deleted():
            raise no_response(response_id)
        # The repeat has the same values as the first request, so it can restore the same aliases.
        await mask.hide([*question.instructions, *question.messages])
        writer = self._dialect.writer(question, mask.aliases, response_id)
        answer = await stored.read()
        headers = {"idempotent-replayed": "true"}
        if question.is_streamed:
            return Response(writer.rest(answer) + writer.end(), headers=headers, media_type="text/event-stream")
        return JSONResponse(writer.whole(answer), headers=headers)

    def _keys_of(self, thread: Thread) -> list[bytes]:
        if thread.conversation.redactor is None:
            return []
        return self._alias_keys.of(current_identity() or NOBODY, thread.conversation.id)


async def _call_for(job: Job, turn: Turn, call: Call, first: Attempt, scope: Scope) -> None:
    """Gives the client the response's id, and then calls the model."""
    # The turn tells other processes that the response is still under way. A new chain has none yet.
    await turn.conversation.hold_turn()
    tracked = Tracked(turn.conversation, turn.name)
    response = new_response(turn.question) | own_fields(turn.question, str(tracked.id))
    await job.begin(tracked, without(response, "id"))
    turn.is_announced = True
    await call.run(first, scope)
    if call.error:
        job.fail(call.error)
    elif call.is_stopped:
        job.ending = {"status": "cancelled"}


async def _count_tokens(link: Link, attempt: Attempt, scope: Scope, caller: Caller, send: Send) -> None:
    """Has the model count the prompt that the same request would give it."""
    fields = {"model": link.request.model, **link.request.options, **link.dialect.render_prompt(attempt.prompt)}
    async with caller:
        url = link.upstream.url_for(f"{link.dialect.path}/{_COUNTING}")
        response = await link.upstream.call(scope, url, to_json(fields, checked=False))
        reply = await read_reply(response, link.dialect, link.upstream.body_limit)
    await reply.close()
    await answers.send_body(reply, reply.body, send, omitted(attempt))
