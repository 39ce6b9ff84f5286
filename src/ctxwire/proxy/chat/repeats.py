"""Answers a repeated Idempotency-Key from the store."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from starlette.responses import JSONResponse, Response

from ctxwire.errors import IdempotencyConflict
from ctxwire.model.messages import Message
from ctxwire.model.values import check_name
from ctxwire.proxy.chat.history import COMPLETION
from ctxwire.proxy.chat.question import Question
from ctxwire.proxy.http import sse
from ctxwire.storage.naming import fingerprint

_KEY, _REQUEST = "ctxwire.key", "ctxwire.request"
_HEADERS = {"idempotent-replayed": "true"}


class Key(NamedTuple):
    """Kept in the metadata of a whole answer. So a request that failed leaves it free."""

    name: str
    digest: str

    @classmethod
    def of(cls, header: str, question: Question) -> Self:
        check_name("Idempotency-Key", header)
        return cls(fingerprint(header.encode()), question.digest())

    def metadata(self) -> dict[str, Any]:
        return {_KEY: self.name, _REQUEST: self.digest}

    def answer_among(self, stored: Sequence[Message]) -> Message | None:
        for message in reversed(stored):
            if message.shared_metadata.get(_KEY) == self.name and COMPLETION in message.shared_metadata:
                if message.shared_metadata[_REQUEST] != self.digest:
                    raise IdempotencyConflict("This Idempotency-Key was used for another request.")
                return message
        return None


def replay(answer: Message, question: Question) -> Response:
    metadata, message = answer.metadata, answer.to_openai()
    name = {"id": answer.id, "model": question.options.get("model"), "created": int(answer.at.timestamp())}
    name |= metadata[COMPLETION]
    ending = {"index": 0, "finish_reason": metadata.get("finish_reason", "stop")}
    usage = {"usage": metadata["usage"]} if "usage" in metadata else {}
    if not question.is_streamed:
        completion = {**name, "object": "chat.completion", "choices": [{**ending, "message": message}], **usage}
        return JSONResponse(completion, headers=_HEADERS)

    for index, call in enumerate(message.get("tool_calls") or ()):
        call["index"] = index
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{**ending, "delta": {}}]},
        *([{"choices": [], **usage}] if usage and question.wants_usage else ()),
    ]
    body = b"".join(sse.event({**name, "object": "chat.completion.chunk", **chunk}) for chunk in chunks)
    return Response(body + sse.DONE, headers=_HEADERS, media_type="text/event-stream")
