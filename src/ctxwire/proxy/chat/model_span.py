"""Describes a call of the model in the names of OpenTelemetry's GenAI conventions."""

from collections.abc import Mapping
from typing import Any

from opentelemetry.trace import Span
from yarl import URL

from ctxwire.conversation.log.log import Log
from ctxwire.conversation.prompts.reports import capture
from ctxwire.model.messages import ChatMessage
from ctxwire.proxy.chat.history import COMPLETION
from ctxwire.telemetry.spans import mark_failed

_SETTINGS = {
    "temperature": "temperature",
    "top_p": "top_p",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "frequency_penalty": "frequency_penalty",
    "presence_penalty": "presence_penalty",
    "seed": "seed",
}
_USAGE = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens"}
_LONGEST_NAME = 256


def describe_request(call: Span, options: Mapping[str, Any], url: URL) -> None:
    # The conventions name a provider by the API that it speaks.
    call.set_attributes({"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai"})
    call.set_attributes({"server.address": url.host or "", "server.port": url.port or 0})
    if model := options.get("model"):
        call.update_name(f"chat {model}")
        call.set_attribute("gen_ai.request.model", model)
    if options.get("stream"):
        call.set_attribute("gen_ai.request.stream", True)
    _set_numbers(call, "gen_ai.request", _SETTINGS, options)


def describe_status(call: Span, status: int) -> None:
    call.set_attribute("http.response.status_code", status)
    if status >= 400:
        mark_failed(call, str(status))


async def describe_answer(call: Span, log: Log, answer: ChatMessage, learned: Mapping[str, Any]) -> None:
    for name in ("id", "model"):
        if isinstance(given := learned[COMPLETION].get(name), str):
            call.set_attribute(f"gen_ai.response.{name}", given[:_LONGEST_NAME])
    if isinstance(reason := learned.get("finish_reason"), str):
        call.set_attribute("gen_ai.response.finish_reasons", [reason[:_LONGEST_NAME]])
    if isinstance(usage := learned.get("usage"), dict):
        _set_numbers(call, "gen_ai.usage", _USAGE, usage)
        if isinstance(details := usage.get("prompt_tokens_details"), dict):
            _set_numbers(call, "gen_ai.usage", {"cached_tokens": "cache_read.input_tokens"}, details)
    if learned.get("incomplete"):
        mark_failed(call, "incomplete")
    await capture(call, "gen_ai.output.messages", log, [answer], finish_reason=reason or "error")


def _set_numbers(call: Span, prefix: str, names: Mapping[str, str], given: Mapping[str, Any]) -> None:
    """Nobody has checked these values, and an exporter drops a whole batch for an integer that is too large."""
    for theirs, ours in names.items():
        if isinstance(value := given.get(theirs), int | float) and abs(value) < 2**63:
            call.set_attribute(f"{prefix}.{ours}", value)
