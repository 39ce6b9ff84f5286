"""Writes an answer for a client of Chat Completions."""

import time
from contextlib import suppress

from ctxwire.formats.answers.answer import Answer
from ctxwire.formats.neutral import Body
from ctxwire.formats.repairs import json_arguments
from ctxwire.model.values import copy_json, to_json
from ctxwire.proxy.chat.dialects.completions.restoration import ChunkRestorer, restore_message
from ctxwire.proxy.chat.dialects.dialect import SHAPE_ERRORS, Question, Reading, without
from ctxwire.proxy.chat.dialects.gist import finish_reason_of, gist_of, message_of, usage_of
from ctxwire.proxy.chat.dialects.labels import COMPLETION, label_of
from ctxwire.proxy.http import sse
from ctxwire.redaction.aliases import Aliases


class CompletionWriter:
    def __init__(self, question: Question, aliases: Aliases | None) -> None:
        self._question = question
        self._aliases = aliases
        self._restorer = ChunkRestorer(question, aliases) if aliases else None
        self._wants_usage = bool((question.options.get("stream_options") or {}).get("include_usage"))
        # These stand in for any that the model does not give.
        self._label: Body = {"id": "chatcmpl-0", "model": question.options.get("model"), "created": int(time.time())}
        self._written: dict[str, int] = {}

    def passed_whole(self, body: bytes, whole: Body) -> bytes:
        if self._aliases is None:
            return body
        for choice in whole["choices"]:
            # Only the first choice has been checked. The client judges the others.
            with suppress(*SHAPE_ERRORS):
                choice["message"] = restore_message(choice["message"], self._question, self._aliases)
        return to_json(whole, checked=False)

    def passed_event(self, sent: bytes, event: Body) -> bytes:
        if event.get("usage") and not event.get("choices") and not self._wants_usage:
            # The gateway asked for this chunk. A client that did not may read choices[0] of every one.
            return b""
        if self._restorer:
            with suppress(*SHAPE_ERRORS):
                return self._restorer.restore(event)
        return sent

    def whole(self, answer: Answer) -> Body:
        message = _message(answer)
        if self._aliases:
            message = restore_message(message, self._question, self._aliases)
        choice = {"index": 0, "finish_reason": finish_reason_of(answer), "message": message}
        label = self._label | label_of(answer.metadata[COMPLETION])
        return {**label, "object": "chat.completion", "choices": [choice], **_usage(answer)}

    def words(self, reading: Reading) -> bytes:
        self._label |= label_of(reading.label or {})
        delta = {
            name: text for name, text in [("reasoning_content", reading.reasoning), ("content", reading.text)] if text
        }
        if not delta:
            return b""
        role = {} if self._written else {"role": "assistant"}
        for name, text in delta.items():
            self._written[name] = self._written.get(name, 0) + len(text)
        return self._choice(role | delta)

    def rest(self, answer: Answer) -> bytes:
        self._label |= label_of(answer.metadata[COMPLETION])
        message = _message(answer)
        if self._written:
            ends = {name: (message.get(name) or "")[count:] for name, count in self._written.items()}
            message = without(message, "role") | ends
        for index, call in enumerate(message.get("tool_calls") or ()):
            call["index"] = index
        events = self._choice(message) + self._choice({}, finish_reason_of(answer))
        usage = _usage(answer)
        return events + self._chunk({"choices": [], **usage}) if usage else events

    def stopped(self, answer: Answer) -> bytes:
        self._label |= label_of(answer.metadata[COMPLETION])
        # Clients know that a call may be cut short if the reason is "length".
        has_sent_calls = answer.format == "chat" and any(body.get("tool_calls") for body in answer.bodies)
        delta = {} if answer.bodies else {"role": "assistant", "content": ""}
        return self._choice(delta, "length" if has_sent_calls else "stop")

    def end(self) -> bytes:
        return self._released() + sse.END_MARK

    def failure(self, error: Body) -> bytes:
        return self._released() + sse.event({"error": error})

    def record(self, answer: Answer) -> None:
        return None

    def _choice(self, delta: Body, finish_reason: str | None = None) -> bytes:
        return self._chunk({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    def _chunk(self, fields: Body) -> bytes:
        chunk = {**self._label, "object": "chat.completion.chunk", **fields}
        return self.passed_event(sse.event(chunk), chunk)

    def _released(self) -> bytes:
        return self._restorer.release_all() if self._restorer else b""


def _message(answer: Answer) -> Body:
    if answer.format == "chat":
        message: Body = copy_json(answer.bodies[0])
        return message
    reasoning, text, calls = gist_of(message_of(answer))
    message = {"role": "assistant", "content": text if text or not calls else None}
    if reasoning:
        message["reasoning_content"] = reasoning
    for call in calls:
        function = {"name": call.name, "arguments": json_arguments(call)}
        message.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
    return message


def _usage(answer: Answer) -> Body:
    """Returns the field `usage`, if it is known."""
    usage = usage_of(answer)
    if usage is None:
        return {}
    if answer.format == "chat":
        return {"usage": answer.metadata["usage"]}
    counts = {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
    }
    return {"usage": counts | {"prompt_tokens_details": {"cached_tokens": usage.cached}}}
