"""Takes the model's answer to the client, who sees the end of it only once it is stored."""

from collections.abc import Awaitable, Callable

from starlette.types import Send

from ctxwire.asgi.problems import for_openai, problem_of
from ctxwire.errors import CtxwireError
from ctxwire.formats.answers.answer import Answer
from ctxwire.formats.answers.chat import FAILURES
from ctxwire.formats.answers.draft import Draft
from ctxwire.formats.neutral import Body
from ctxwire.model.values import from_json, to_json
from ctxwire.proxy.chat.dialects.dialect import SHAPE_ERRORS, Writer
from ctxwire.proxy.chat.dialects.labels import labelled
from ctxwire.proxy.chat.models.link import Link
from ctxwire.proxy.chat.models.replies import Reply
from ctxwire.proxy.chat.models.upstream import returned_headers
from ctxwire.proxy.errors import AnswerStopped, BadGateway
from ctxwire.proxy.http import sse
from ctxwire.proxy.http.caller import Caller
from ctxwire.proxy.http.headers import RawHeaders
from ctxwire.proxy.http.upstreams import translating_errors

Store = Callable[[Answer], Awaitable[None]]

_STOPPED = {"incomplete": True, "stopped": True}


async def send_body(reply: Reply, body: bytes, send: Send, headers: RawHeaders) -> None:
    is_as_sent = reply.status == reply.response.status and body is reply.body
    given = returned_headers(reply.response, *([b"content-type"] if is_as_sent else []))
    own = [] if is_as_sent else [(b"content-type", b"application/json")]
    headers = [*given, *own, *headers, (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def read_whole(reply: Reply, link: Link, writer: Writer) -> tuple[Answer, bytes]:
    """Returns an answer that was not streamed, and the body that the client gets."""
    try:
        whole = from_json(reply.body)
        answer = labelled(link.dialect.read_whole(whole), whole)
        if link.is_native:
            return answer, writer.passed_whole(reply.body, whole)
        return answer, to_json(writer.whole(answer), checked=False)
    except SHAPE_ERRORS:
        raise BadGateway(f"The model's answer is not one of /{link.dialect.path}.") from None


def stopped_at_once(link: Link) -> Answer:
    """Returns the answer of a model that was stopped before it had said anything."""
    return Answer(link.dialect.format, [], dict(_STOPPED))


class Relay:
    """Passes one streamed answer on as it comes, also to `say`, and stores it however the stream ends."""

    def __init__(self, reply: Reply, link: Link, writer: Writer, say: Callable[[str], None]) -> None:
        self._say = say
        self._reply = reply
        self._link = link
        self._writer = writer
        self._draft = Draft()
        self._label: Body = {}
        self.error: Body | None = None
        self._has_ended = False
        self._is_stopped = False
        # What the client gets of the last event, once the answer is stored.
        self._held = b""

    async def run(self, caller: Caller, send: Send, headers: RawHeaders, store: Store) -> None:
        """The status is sent first, so a failure of the model or of the store becomes the last event."""
        headers = [*sse.HEADERS, *returned_headers(self._reply.response), *headers]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        try:
            try:
                async with caller:
                    await self._copy_events(send)
            except AnswerStopped:
                self._is_stopped = not self._has_ended
            except CtxwireError as model_failure:
                self._fail(model_failure)
            finally:
                self._reply.response.release()
                answer = self._finish()
                if answer is not None:
                    await store(answer)
        except CtxwireError as store_failure:
            self._fail(store_failure)
        else:
            if not (self.error or self._is_stopped or (answer and _has_ended_well(answer))):
                # With no error event, an SDK takes any end for a whole answer.
                self._fail(BadGateway("The model's stream ended before its answer did."))
        last = self._writer.failure(self.error) if self.error else self._held + self._writer.end()
        await send({"type": "http.response.body", "body": last})

    async def _copy_events(self, send: Send) -> None:
        reply = self._reply
        assert reply.events
        await self._send_batch(reply.read, send)
        with translating_errors(reply.response.url):
            while not self._has_ended and (batch := await anext(reply.events, None)) is not None:
                await self._send_batch(batch, send)

    async def _send_batch(self, events: list[bytes], send: Send) -> None:
        """Sends events that arrived together in one piece. If one is malformed, those before it still go out."""
        passed = bytearray()
        try:
            for event in events:
                if not self._has_ended:
                    passed += self._take(event)
        except SHAPE_ERRORS:
            raise BadGateway(f"The model sent an event that is not one of /{self._link.dialect.path}.") from None
        finally:
            if passed:
                await send({"type": "http.response.body", "body": bytes(passed), "more_body": True})

    def _take(self, sent: bytes) -> bytes:
        """Returns what the client gets of an event now."""
        data = sse.data_of(sent)
        if not data:
            # A comment, which keeps the connection alive.
            return sent
        if data == b"[DONE]":
            self._has_ended = True
            return b""
        event = from_json(data)
        reading = self._link.dialect.read_event(sent, event)
        if reading.error is not None:
            self._has_ended = True
            self.error = {"message": "The model failed.", **reading.error}
            return b""
        if reading.is_of_answer:
            self._say(self._draft.add(event))
        if reading.label:
            self._label |= reading.label
        written = self._writer.passed_event(sent, event) if self._link.is_native else self._writer.words(reading)
        if not reading.is_last:
            return written
        self._has_ended = True
        self._held = written
        return b""

    def _finish(self) -> Answer | None:
        answer = self._draft.finish(broke_off=self.error is not None)
        # A stop that came after the last word changes nothing.
        self._is_stopped &= not (answer and _has_ended_well(answer))
        if self._is_stopped:
            answer = labelled(answer or stopped_at_once(self._link), self._label)
            answer.metadata.update(_STOPPED)
            self._held = self._writer.stopped(answer)
            return answer
        if answer is None and self._held:
            # A response may end with no output.
            answer = Answer(self._link.dialect.format, [], {"finish_reason": self._label.get("status", "completed")})
        if answer is None:
            return None
        if answer.format == "chat" and self._has_ended and not (self.error or "finish_reason" in answer.metadata):
            # Some models send the end mark and no finish reason. The draft sees only chunks, so it cannot know.
            answer.metadata.pop("incomplete", None)
        answer = labelled(answer, self._label)
        if not (self._link.is_native or self.error) and _has_ended_well(answer):
            self._held = self._writer.rest(answer)
        return answer

    def _fail(self, error: CtxwireError) -> None:
        self.error = for_openai(problem_of(error))["error"]


def _has_ended_well(answer: Answer) -> bool:
    """A finish reason is enough: a client that leaves after it has had the whole answer."""
    reason = answer.metadata.get("finish_reason")
    return reason not in FAILURES if reason else not answer.metadata.get("incomplete")
