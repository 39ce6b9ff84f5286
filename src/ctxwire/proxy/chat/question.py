"""A chat request, and what the model is sent for it."""

from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Self

import pydantic_core

from ctxwire.assembly.prompt import Budget
from ctxwire.conversation.conversation import Conversation
from ctxwire.counting import TokenCounter
from ctxwire.errors import InvalidInput
from ctxwire.model import limits
from ctxwire.model.messages import SYSTEM_ROLES, ChatMessage, check_message, text_of
from ctxwire.model.values import check_count, check_name, parse_json, to_json
from ctxwire.proxy.config import Model
from ctxwire.storage.naming import fingerprint

_LIMITS = ("max_completion_tokens", "max_tokens")
# As llama.cpp and LM Studio have it.
_UNLIMITED = -1
_USUAL_RESERVE = 1024
_FORMS = {"tools": list, "functions": list, "response_format": dict, "stream_options": dict, "stream": bool}


@dataclass(frozen=True, slots=True)
class Question:
    """`instructions` are the leading system and developer messages, and `options` all fields but the messages."""

    instructions: list[ChatMessage]
    messages: list[ChatMessage]
    options: dict[str, Any]

    @classmethod
    def parse(cls, body: bytes) -> Self:
        options = parse_json("The body", body)
        if not isinstance(options, dict) or not isinstance(given := options.pop("messages", None), list) or not given:
            raise InvalidInput('The body needs "messages", a list of at least one message.')
        limits.check_limit("The request", len(given), "messages", limits.CONVERSATION_ENTRIES)
        _check_options(options)
        messages = list(map(check_message, given))
        instructions = list(takewhile(lambda message: message["role"] in SYSTEM_ROLES, messages))
        return cls(instructions, messages[len(instructions) :], options)

    @property
    def is_streamed(self) -> bool:
        return bool(self.options.get("stream"))

    @property
    def wants_usage(self) -> bool:
        return bool((self.options.get("stream_options") or {}).get("include_usage"))

    def digest(self) -> str:
        """The same whether or not it is streamed."""
        options = {name: value for name, value in self.options.items() if name not in ("stream", "stream_options")}
        return fingerprint(to_json([self.instructions, self.messages, options], sort_keys=True, checked=False))

    async def for_model(
        self, conversation: Conversation, instructions: list[ChatMessage], pinned: dict[str, Any], model: Model
    ) -> bytes:
        options = filled(self.options, pinned)
        if self.is_streamed and model.stream_usage:
            options["stream_options"] = {**(options.get("stream_options") or {}), "include_usage": True}
        name = options.get("model")
        window = model.context_windows.get(name or "", model.context_window)
        asked = (limit for limit in map(options.get, _LIMITS) if limit and limit != _UNLIMITED)
        reserve = next(asked, min(_USUAL_RESERVE, window // 4))

        # assemble() takes one system text. The client's own messages take its place, and may cost more.
        system = "\n\n".join(map(text_of, instructions)) or None
        stand_in = [{"role": "system", "content": system}] if system else []
        if instructions != stand_in:
            counter = TokenCounter(name)
            reserve += max(sum(counter.messages(instructions)) - sum(counter.messages(stand_in)), 0)
        if reserve >= window:
            raise InvalidInput(f"The reply's limit leaves nothing of the model's window of {window} tokens.")
        schema = [options["response_format"]] if options.get("response_format") else []
        tools = [*(options.get("tools") or ()), *(options.get("functions") or ()), *schema]
        prompt = await conversation.assemble(budget=Budget(window, reserve), system=system, tools=tools, model=name)
        if self.messages and self.messages[-1]["role"] == "tool" and prompt.snapshot.decisions[-1].reason == "stray":
            # The prompt leaves it out, so the model would answer without it.
            raise InvalidInput("The last tool message answers no call of this conversation. Send the call with it.")
        return pydantic_core.to_json({**options, "messages": [*instructions, *prompt.messages[len(stand_in) :]]})


def _check_options(options: dict[str, Any]) -> None:
    """Only those that the gateway reads. The model judges the others."""
    for name, form in _FORMS.items():
        if not isinstance(options.get(name), form | None):
            words = {list: "a list", dict: "an object", bool: "true or false"}[form]
            raise InvalidInput(f"{name} must be {words}.")
    if options.get("model") is not None:
        check_name("model", options["model"])
    for name in _LIMITS:
        if (limit := options.get(name)) and limit != _UNLIMITED:
            check_count(name, limit)


def filled(options: dict[str, Any], pinned: dict[str, Any]) -> dict[str, Any]:
    has_limit = any(options.get(name) is not None for name in _LIMITS)
    names = ("model", "temperature", "top_p", *(() if has_limit else ("max_tokens",)))
    return options | {
        name: pinned[name] for name in names if options.get(name) is None and pinned.get(name) is not None
    }
