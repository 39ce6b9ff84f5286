"""Calls the model for a turn, and takes its answer to the client, to its followers and to the store."""

from contextlib import suppress

from opentelemetry.trace import SpanKind
from starlette.types import Scope, Send

from ctxwire.errors import TurnLost
from ctxwire.formats.answers.answer import Answer
from ctxwire.formats.neutral import Body
from ctxwire.model.values import from_json
from ctxwire.proxy.chat import answers
from ctxwire.proxy.chat.asking import Asking, Attempt
from ctxwire.proxy.chat.dialects.dialect import SHAPE_ERRORS, Writer, error_in
from ctxwire.proxy.chat.dialects.labels import labelled
from ctxwire.proxy.chat.models.link import Link
from ctxwire.proxy.chat.models.replies import Reply
from ctxwire.proxy.chat.models.span import ModelSpan
from ctxwire.proxy.chat.turn import Turn
from ctxwire.proxy.errors import AnswerStopped
from ctxwire.proxy.http import sse
from ctxwire.proxy.http.caller import Caller
from ctxwire.proxy.http.headers import RawHeaders
from ctxwire.telemetry.spans import span

OMITTED_HEADER = "X-Conversation-Omitted"


class Call:
    """One turn's call. After `run`, `error` is the model's if that has failed."""

    def __init__(self, turn: Turn, link: Link, asking: Asking, writer: Writer, caller: Caller, send: Send) -> None:
        self.error: Body | None = None
        self.is_stopped = False
        self._turn = turn
        self._link = link
        self._asking = asking
        self._writer = writer
        self._caller = caller
        self._send = send

    async def run(self, first: Attempt, scope: Scope) -> None:
        link = self._link
        with span("chat", self._turn.conversation.id, SpanKind.CLIENT) as recording:
            self._span = ModelSpan(recording, link.dialect.span_names)
            self._span.describe_request(link.request, link.url)
            async with self._turn.answering(on_stop=self._stop):
                try:
                    reply, attempt = await self._asking.ask(first, scope, self._caller)
                except AnswerStopped as stop:
                    return await self._end_unanswered(stop)
                self._span.describe_status(reply.status)
                try:
                    return await self._pass_on(reply, attempt)
                finally:
                    await reply.close()

    def _stop(self) -> None:
        self.is_stopped = True
        self._caller.interrupt(AnswerStopped("The answer was stopped before the model had given it."))

    async def _pass_on(self, reply: Reply, attempt: Attempt) -> None:
        turn = self._turn
        if reply.status >= 400:
            self.error = _error_of(reply)
            await (turn.take_back() if reply.is_refusal else turn.end())
            return await answers.send_body(reply, reply.body, self._send, [])
        await self._asking.remember(attempt)
        if reply.events:
            relay = answers.Relay(reply, self._link, self._writer, turn.say)
            await relay.run(self._caller, self._send, omitted(attempt), self._store)
            self.error = relay.error
            return None
        answer, body = answers.read_whole(reply, self._link, self._writer)
        await self._store(answer)
        return await answers.send_body(reply, body, self._send, omitted(attempt))

    async def _end_unanswered(self, stop: AnswerStopped) -> None:
        answer = labelled(answers.stopped_at_once(self._link), {})
        await self._store(answer)
        if not self._turn.question.is_streamed:
            raise stop
        await self._send({"type": "http.response.start", "status": 200, "headers": sse.HEADERS})
        await self._send({"type": "http.response.body", "body": self._writer.stopped(answer) + self._writer.end()})

    async def _store(self, answer: Answer) -> None:
        try:
            await self._turn.store_answer(answer, self._writer.record(answer))
        except TurnLost:
            # A take-over does not wait for an answer that has no words yet.
            if not answer.metadata.get("stopped"):
                raise
        await self._span.describe_answer(answer, self._turn.conversation)


def omitted(attempt: Attempt) -> RawHeaders:
    names = attempt.remedy.names(attempt.prompt)
    return [(OMITTED_HEADER.lower().encode(), ", ".join(names).encode())] if names else []


def _error_of(reply: Reply) -> Body:
    error = {"message": f"The model answered with the status {reply.status}."}
    with suppress(*SHAPE_ERRORS):
        error |= error_in(from_json(reply.body))
    return error
