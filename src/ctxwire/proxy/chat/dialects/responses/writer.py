"""Writes an answer for a client of Responses, under the gateway's own id."""

from collections.abc import Callable, Iterable
from itertools import count

from ctxwire.formats.answers.answer import Answer
from ctxwire.formats.neutral import Body
from ctxwire.model.values import to_json
from ctxwire.proxy.chat.dialects.dialect import Question, Reading, without
from ctxwire.proxy.chat.dialects.gist import at, gist_of, message_of
from ctxwire.proxy.chat.dialects.labels import RESPONSE
from ctxwire.proxy.chat.dialects.response_ids import ResponseId
from ctxwire.proxy.chat.dialects.responses import events
from ctxwire.proxy.chat.dialects.responses.items import call_items, items_in, message_item, reasoning_item
from ctxwire.proxy.chat.dialects.responses.objects import ending_of, new_response, own_fields
from ctxwire.proxy.chat.dialects.responses.restoration import Restorer
from ctxwire.proxy.http import sse
from ctxwire.redaction.aliases import Aliases

MakeItem = Callable[[str, str], Body]


def stored_response(answer: Answer, response_id: str) -> Body:
    """Returns the response of an answer that was stored with its `record`."""
    output = answer.bodies
    if answer.format != "responses":
        output = list(items_in(message_of(answer), ResponseId.parse(response_id).name))
        if output and answer.metadata[RESPONSE]["status"] != "completed":
            output[-1]["status"] = "incomplete"
    return {**answer.metadata[RESPONSE], "id": response_id, "output": output}


class ResponseWriter:
    def __init__(self, question: Question, aliases: Aliases | None, response_id: str) -> None:
        self._id = response_id
        self._seed = ResponseId.parse(response_id).name
        self._own_fields = own_fields(question, response_id)
        self._response = new_response(question) | self._own_fields
        answers_in_json = at(question.options, "text.format.type") not in (None, "text")
        self._restorer = Restorer(aliases, answers_in_json=answers_in_json) if aliases else None
        self._sequence = count()
        self._has_begun = False
        # Of another API's stream: the items that are done, what makes the open one, and each one's pieces so far.
        self._done: list[Body] = []
        self._open: MakeItem | None = None
        self._pieces: dict[MakeItem, list[str]] = {}

    def passed_whole(self, body: bytes, whole: Body) -> bytes:
        return to_json(self._restored(self._adopt({"status": "completed"} | whole)), checked=False)

    def passed_event(self, sent: bytes, event: Body) -> bytes:
        self._has_begun = True
        if isinstance(event.get("response"), dict):
            event = event | {"response": self._adopt(event["response"])}
        return self._write([event])

    def whole(self, answer: Answer) -> Body:
        return self._restored(self._finished(answer))

    def words(self, reading: Reading) -> bytes:
        if not (reading.reasoning or reading.text):
            return b""
        written = self._begin()
        # Reasoning after the text has no place in the stream.
        if reading.reasoning and message_item not in self._pieces:
            written += self._add(reasoning_item, reading.reasoning)
        return written + self._add(message_item, reading.text)

    def rest(self, answer: Answer) -> bytes:
        response = self._finished(answer)
        written = self._begin()
        items = response["output"]
        if self._pieces:
            _, text, calls = gist_of(message_of(answer))
            written += (
                self._add(message_item, text[sum(map(len, self._pieces.get(message_item, ()))) :]) + self._close()
            )
            items = call_items(calls, self._seed)
        for item in items:
            written += self._write(events.events_of(item, len(self._done)))
            self._done.append(item)
        return written + self._write([events.ending(response | {"output": self._done})])

    def stopped(self, answer: Answer) -> bytes:
        self.record(answer)
        written = self._begin() + self._close()
        items = answer.bodies if answer.format == "responses" else self._done
        for index, item in enumerate(items):
            if item.get("status") == "incomplete":
                written += self._write(events.cut(item, index))
        return written + self._write([events.ending(self._response | {"output": items})])

    def end(self) -> bytes:
        return sse.END_MARK

    def failure(self, error: Body) -> bytes:
        details = {
            "code": str(error.get("code") or "server_error"),
            "message": str(error.get("message")),
            "param": None,
        }
        failed = self._response | {"status": "failed", "error": without(details, "param")}
        # OpenAI's SDKs raise for the member `error`, and their type has its fields beside that.
        raised = {**details, "type": "error", "error": details | {"type": str(error.get("type") or "server_error")}}
        return self._begin() + self._write([raised, {"type": "response.failed", "response": failed}]) + sse.END_MARK

    def record(self, answer: Answer) -> Body:
        if self._response["status"] in ("queued", "in_progress"):
            self._response |= ending_of(answer, in_background=self._own_fields["background"])
        return without(self._response, "id", "output")

    def _adopt(self, response: Body) -> Body:
        """Returns the model's own response as the client gets it."""
        self._response |= {name: value for name, value in response.items() if value is not None} | self._own_fields
        return self._response

    def _finished(self, answer: Answer) -> Body:
        record = answer.metadata.get(RESPONSE) or self.record(answer)
        return stored_response(answer._replace(metadata={RESPONSE: record}), self._id) | self._own_fields

    def _begin(self) -> bytes:
        if self._has_begun:
            return b""
        self._has_begun = True
        return self._write(events.beginning(self._response))

    def _add(self, make: MakeItem, piece: str) -> bytes:
        if not piece:
            return b""
        written = b""
        if make is not self._open:
            written = self._close() + self._write(events.opening(make("", self._seed), len(self._done)))
            self._open = make
        self._pieces.setdefault(make, []).append(piece)
        return written + self._write([events.delta(make(piece, self._seed), len(self._done))])

    def _close(self) -> bytes:
        if self._open is None:
            return b""
        item = self._open("".join(self._pieces[self._open]), self._seed)
        self._open = None
        self._done.append(item)
        return self._write(events.closing(item, len(self._done) - 1))

    def _write(self, given: Iterable[Body]) -> bytes:
        written = b""
        for event in given:
            for each in self._restorer.events(event) if self._restorer else [event]:
                written += sse.typed_event(each | {"sequence_number": next(self._sequence)})
        return written

    def _restored(self, response: Body) -> Body:
        return self._restorer.restored(response) if self._restorer else response
