"""What an answer says, in the terms that every API has. A client of another API than the model's gets this."""

from typing import NamedTuple

from ctxwire.formats.answers.answer import Answer, input_tokens
from ctxwire.formats.neutral import Call, NeutralMessage, Text, joined
from ctxwire.formats.reader import read

# Anthropic's reasons, in the words of Chat Completions.
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "pause_turn": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


class Usage(NamedTuple):
    """`input` includes `cached` and `cache_written`, and `output` includes `reasoning`."""

    input: int
    cached: int
    cache_written: int
    output: int
    reasoning: int


class Gist(NamedTuple):
    reasoning: str
    text: str
    calls: list[Call]


def gist_of(message: NeutralMessage) -> Gist:
    # A chat message may have the same reasoning in several fields.
    fields = [working.native.body for working in message.workings if isinstance(working.native.body, str)]
    blocks = [working.native.body for working in message.workings if isinstance(working.native.body, dict)]
    thinking = "".join(block["thinking"] for block in blocks if isinstance(block.get("thinking"), str))
    text = "".join(part.text for part in message.parts if isinstance(part, Text))
    return Gist(fields[-1] if fields else thinking, text, message.calls)


def message_of(answer: Answer) -> NeutralMessage:
    return joined([piece for body in answer.bodies for piece in read(body, answer.format)])


def has_cut_call(answer: Answer) -> bool:
    """Says whether the answer was stopped after it had begun a call."""
    return bool(answer.metadata.get("stopped") and answer.bodies and message_of(answer).calls)


def finish_reason_of(answer: Answer) -> str:
    # Clients know that a call may be cut short if the reason is "length".
    reason: str = answer.metadata.get("finish_reason") or ("length" if has_cut_call(answer) else "stop")
    return _FINISH_REASONS.get(reason, reason)


def usage_of(answer: Answer) -> Usage | None:
    usage = answer.metadata.get("usage")
    if not usage:
        return None

    def count(*paths: str) -> int:
        return next((found for found in (at(usage, path) for path in paths) if type(found) is int), 0)

    return Usage(
        input=input_tokens(usage) or count("prompt_tokens", "input_tokens"),
        cached=count("prompt_tokens_details.cached_tokens", "cache_read_input_tokens"),
        cache_written=count("prompt_tokens_details.cache_write_tokens", "cache_creation_input_tokens"),
        output=count("completion_tokens", "output_tokens"),
        reasoning=count("completion_tokens_details.reasoning_tokens"),
    )


def at(value: object, path: str) -> object:
    """Returns what a dotted path leads to in unchecked JSON, or None."""
    for field in path.split("."):
        value = value.get(field) if isinstance(value, dict) else None
    return value
