"""Writes an answer for a client of Anthropic's Messages. Its model speaks the same API."""

from collections.abc import Iterator

from ctxwire.formats.answers.answer import Answer
from ctxwire.formats.neutral import Body
from ctxwire.model.values import from_json, to_json
from ctxwire.proxy.chat.dialects.dialect import Question, Reading
from ctxwire.proxy.chat.dialects.gist import at, has_cut_call
from ctxwire.proxy.chat.dialects.held_ends import HeldEnds, Piece
from ctxwire.proxy.chat.dialects.labels import COMPLETION
from ctxwire.proxy.http import sse
from ctxwire.redaction.aliases import Aliases

# The field that has the text, by the type of a delta.
_RESTORED = {"text_delta": "text", "input_json_delta": "partial_json"}


class MessageWriter:
    def __init__(self, question: Question, aliases: Aliases | None) -> None:
        self._aliases = aliases
        self._ends = HeldEnds(aliases) if aliases else None
        self._answers_in_json = bool(at(question.options, "output_config.format"))
        self._model = question.options.get("model")
        self._has_begun = False
        self._open_block: Body | None = None

    def passed_whole(self, body: bytes, whole: Body) -> bytes:
        if self._aliases is None:
            return body
        return to_json(whole | {"content": [self._restored(block) for block in whole["content"]]}, checked=False)

    def passed_event(self, sent: bytes, event: Body) -> bytes:
        kind = event["type"]
        self._has_begun |= kind == "message_start"
        if kind in ("content_block_start", "content_block_stop"):
            self._open_block = event if kind == "content_block_start" else None
        if kind == "message_stop":
            # `end` sends it, once the answer is stored.
            return b""
        if self._ends is None or kind == "ping":
            return sent
        field = _RESTORED.get(str(at(event, "delta.type")))
        if field:
            is_json = field == "partial_json" or self._answers_in_json
            self._ends.restore(event["index"], Piece(event, event["delta"], field, is_json))
            return sse.typed_event(event)
        if kind == "content_block_start":
            event["content_block"] = self._restored(event["content_block"])
        return self._released() + sse.typed_event(event)

    def whole(self, answer: Answer) -> Body:
        return _envelope(answer) | {"content": [self._restored(block) for block in answer.bodies[0]["content"]]}

    def words(self, reading: Reading) -> bytes:
        raise AssertionError("No other API's model answers this one's clients.")

    def rest(self, answer: Answer) -> bytes:
        whole = self.whole(answer)
        ending = {name: whole[name] for name in ("stop_reason", "stop_sequence")}
        events: list[Body] = [{"type": "message_start", "message": whole | dict.fromkeys(ending) | {"content": []}}]
        for index, block in enumerate(whole["content"]):
            events += [event | {"index": index} for event in _events_of(block)]
        events.append({"type": "message_delta", "delta": ending, "usage": whole["usage"]})
        return b"".join(map(sse.typed_event, events))

    def stopped(self, answer: Answer) -> bytes:
        message = {"id": "msg_0", "model": self._model, **_envelope(answer), "stop_reason": None, "content": []}
        events: list[Body] = [] if self._has_begun else [{"type": "message_start", "message": message}]
        block = self._open_block
        if block:
            events.append({"type": "content_block_stop", "index": block["index"]})
        # Clients know that a call may be cut short if the reason is "max_tokens".
        reason = "max_tokens" if block and block["content_block"]["type"] == "tool_use" else "end_turn"
        ending = {"stop_reason": reason, "stop_sequence": None}
        events.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": 0, **message["usage"]}})
        return self._released() + b"".join(map(sse.typed_event, events))

    def end(self) -> bytes:
        return self._released() + sse.typed_event({"type": "message_stop"})

    def failure(self, error: Body) -> bytes:
        # The gateway's own types mean nothing to Anthropic's SDKs.
        kind = error["type"] if str(error.get("type")).endswith("_error") else "api_error"
        return self._released() + sse.typed_event({"type": "error", "error": error | {"type": kind}})

    def record(self, answer: Answer) -> None:
        return None

    def _released(self) -> bytes:
        return b"".join(map(sse.typed_event, self._ends.release())) if self._ends else b""

    def _restored(self, block: Body) -> Body:
        aliases = self._aliases
        if aliases and block["type"] == "text":
            return block | {"text": aliases.restore(block["text"], in_json=self._answers_in_json)}
        if aliases and block["type"] == "tool_use":
            written = to_json(block["input"], checked=False).decode()
            return block | {"input": from_json(aliases.restore(written, in_json=True).encode())}
        return block


def _envelope(answer: Answer) -> Body:
    if_stopped = "max_tokens" if has_cut_call(answer) else "end_turn"
    return {
        "type": "message",
        "role": "assistant",
        "stop_reason": answer.metadata.get("finish_reason", if_stopped if answer.metadata.get("stopped") else None),
        "stop_sequence": None,
        "usage": answer.metadata.get("usage") or {"input_tokens": 0, "output_tokens": 0},
        **answer.metadata[COMPLETION],
    }


def _events_of(block: Body) -> Iterator[Body]:
    """Clients read these three kinds of block from their deltas. Any other comes whole at its start."""
    empty: Body = {}
    deltas: list[Body] = []
    if block["type"] == "text":
        empty = {"text": ""}
        deltas = [{"type": "text_delta", "text": block["text"]}]
    elif block["type"] == "thinking":
        empty = {"thinking": "", "signature": ""}
        deltas = [{"type": f"{name}_delta", name: block.get(name, "")} for name in empty]
    elif block["type"] == "tool_use":
        empty = {"input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": to_json(block["input"], checked=False).decode()}]
    yield {"type": "content_block_start", "content_block": block | empty}
    for delta in deltas:
        yield {"type": "content_block_delta", "delta": delta}
    yield {"type": "content_block_stop"}
