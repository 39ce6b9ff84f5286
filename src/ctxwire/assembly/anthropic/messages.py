"""Turns a prompt in OpenAI's chat format into the `system` and `messages` of Anthropic's Messages API."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NotRequired, TypedDict

from ctxwire.assembly.anthropic.blocks import Block, blocks_of, text_blocks, tool_name, tool_use
from ctxwire.errors import InvalidInput
from ctxwire.model.messages import RESULT_ROLES, SYSTEM_ROLES, ChatMessage

_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9_-]")
# Anthropic refuses blank text, and a request that the user does not begin.
_BLANK = "(empty)"
_OPENING = "(start of the conversation)"


class AnthropicMessage(TypedDict):
    """A message whose `role` is "user" or "assistant", and whose `content` is a list of blocks."""

    # A TypedDict's values must match the SDK's exactly, and its types for these two change with its releases.
    role: Any
    content: Any


class AnthropicRequest(TypedDict):
    """Keyword arguments for Anthropic's `messages.create`."""

    system: NotRequired[str]
    messages: list[AnthropicMessage]


def to_anthropic(messages: Sequence[ChatMessage]) -> AnthropicRequest:
    """A longer conversation gives the same blocks and then more, so Anthropic's prompt cache keeps hitting."""
    if not messages:
        raise InvalidInput("The prompt has no messages, and Anthropic needs at least one.")
    leading = list(itertools.takewhile(lambda message: message["role"] in SYSTEM_ROLES, messages))
    turns: list[AnthropicMessage] = []
    for role, blocks in _convert_each(messages[len(leading) :]):
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})

    if not turns or turns[0]["role"] != "user":
        turns.insert(0, {"role": "user", "content": text_blocks(_OPENING)})
    if turns[-1]["role"] == "assistant":
        # The model would continue this text, which must not end in white space.
        last = turns[-1]["content"][-1]
        last["text"] = last["text"].rstrip()
    system = _instructions(leading)
    if system:
        return {"system": system, "messages": turns}
    return {"messages": turns}


class _Calls:
    """Gives each call an id that Anthropic takes. That depends only on the calls before it."""

    def __init__(self) -> None:
        # How often each id has been wanted.
        self._repeats: dict[str, int] = {}
        # The calls that wait for a result, each with the id that it came with and its new one.
        self._open: list[tuple[str | None, str]] = []

    def open(self, given: str | None) -> str:
        """Returns the new id for a call."""
        stem = _NOT_IN_AN_ID.sub("_", given or "call")
        unique = stem
        while unique in self._repeats:
            self._repeats[stem] += 1
            unique = f"{stem}_{self._repeats[stem]}"
        self._repeats[unique] = 1
        self._open.append((given, unique))
        return unique

    def answer(self, given: str | None) -> str | None:
        """Returns the new id of the call that a result answers, or None if no such call is waiting."""
        for index, (waiting, unique) in enumerate(self._open):
            if waiting == given:
                del self._open[index]
                return unique
        return None

    def check_answered(self) -> None:
        if self._open:
            given, _ = self._open[0]
            raise InvalidInput(f"The tool call {given!r:.80} is not followed by its result.")


def _convert_each(messages: Sequence[ChatMessage]) -> Iterator[tuple[str, list[Block]]]:
    """Yields Anthropic's role and blocks for each message."""
    calls = _Calls()
    for message, following in itertools.zip_longest(messages, messages[1:]):
        role = message["role"]
        if role in RESULT_ROLES:
            yield "user", _result_blocks(message, calls)
            continue
        calls.check_answered()
        if role == "assistant":
            yield "assistant", _answer_blocks(message, following, calls)
        elif role == "user":
            # Left out, it would make the model continue the answer before it.
            yield "user", blocks_of(message) or text_blocks(_BLANK)
        else:
            # Only some models take a system role here, and moving it to the top would change the cached prefix.
            text = _instructions([message])
            if text:
                yield "user", text_blocks(f"<system>\n{text}\n</system>")
    calls.check_answered()


def _instructions(messages: Sequence[ChatMessage]) -> str:
    return "\n\n".join(block["text"] for message in messages for block in blocks_of(message))


def _answer_blocks(message: ChatMessage, following: ChatMessage | None, calls: _Calls) -> list[Block]:
    audio = message.get("audio")
    spoken = audio.get("transcript") if isinstance(audio, dict) else None
    blocks = blocks_of(message) or text_blocks(message.get("refusal")) or text_blocks(spoken)
    for call in message.get("tool_calls") or ():
        blocks.append(tool_use(calls.open(call["id"]), call.get("function") or call.get("custom")))
    # The older form of a call has no id, and OpenAI lets it go unanswered.
    function = message.get("function_call")
    if function:
        if following and following["role"] == "function":
            blocks.append(tool_use(calls.open(None), function))
        else:
            blocks += text_blocks(f"{tool_name(function)}({function.get('arguments', '')})")
    if audio and not blocks:
        raise InvalidInput("Anthropic takes no audio, and an assistant message has audio with no transcript.")
    return blocks


def _result_blocks(message: ChatMessage, calls: _Calls) -> list[Block]:
    blocks = blocks_of(message)
    given = message["tool_call_id"] if message["role"] == "tool" else None
    call_id = calls.answer(given)
    if call_id:
        result: Block = {"type": "tool_result", "tool_use_id": call_id}
        if blocks:
            result["content"] = blocks
        return [result]
    if given is not None:
        raise InvalidInput(f"The tool result for {given!r:.80} does not follow its call.")
    calls.check_answered()
    return text_blocks(f"Result of {message.get('name', 'a function')}:") + blocks
