"""Reads a client's Responses request, writes the one that the model gets, and reads the model's answer."""

from collections.abc import Mapping
from typing import Any

from ctxwire.assembly.prompt import Prompt
from ctxwire.errors import InvalidInput
from ctxwire.formats.answers import responses
from ctxwire.formats.answers.answer import Answer
from ctxwire.formats.neutral import Body, Format
from ctxwire.formats.options import REPLY_LIMITS, fitted_defaults
from ctxwire.model.header import Settings
from ctxwire.proxy.chat.dialects.dialect import (
    ModelRequest,
    Question,
    Reading,
    SpanNames,
    Writer,
    check_options,
    error_in,
    pinned_options,
    without,
    without_refused,
)
from ctxwire.proxy.chat.dialects.gist import at
from ctxwire.proxy.chat.dialects.responses.items import check_items, compacted_id
from ctxwire.proxy.chat.dialects.responses.writer import ResponseWriter
from ctxwire.proxy.config import Model
from ctxwire.redaction.aliases import Aliases

_OPTION_TYPES = {
    "instructions": str,
    "previous_response_id": str,
    "store": bool,
    "background": bool,
    "include": list,
    "text": dict,
    "reasoning": dict,
    "metadata": dict,
}
# The gateway acts on these itself.
_STATE = ("previous_response_id", "conversation", "background")
_LIMIT = "max_output_tokens"
# The model stores nothing, so it can have its reasoning back only in this form.
_ENCRYPTED_REASONING = "reasoning.encrypted_content"
_PREAMBLE = ("response.created", "response.queued", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class Responses:
    format: Format = "responses"
    path = "responses"
    refuses_in_streams = True
    span_names = SpanNames(
        provider="openai",
        options={"temperature": "temperature", "top_p": "top_p", _LIMIT: "max_tokens"},
        usage={
            "input_tokens": "input_tokens",
            "output_tokens": "output_tokens",
            "input_tokens_details.cached_tokens": "cache_read.input_tokens",
        },
    )

    def needs_history(self, body: Body) -> bool:
        items = body["input"] if isinstance(body.get("input"), list) else []
        return body.get("store") is not False or any(map(body.get, _STATE)) or any(map(compacted_id, items))

    def parse_question(self, body: Body) -> Question:
        check_options(body, _OPTION_TYPES, _LIMIT)
        conversation_id = at(body, "conversation.id") or body.get("conversation") or None
        if not isinstance(conversation_id, str | None):
            raise InvalidInput("conversation must be an id, or an object that has one.")
        previous_id = body.get("previous_response_id") or None
        items = _input_of(body)
        for index in reversed(range(len(items))):
            if compacted_id(items[index]):
                # It stands for all that is before it.
                previous_id = compacted_id(items[index])
                items = items[index + 1 :]
                break
        if previous_id and conversation_id:
            raise InvalidInput("A request can continue a response or a conversation, but not both.")
        if not (items or previous_id or conversation_id):
            raise InvalidInput('The body needs "input", a text or a list of at least one item.')
        return Question(
            instructions=[{"role": "system", "content": body["instructions"]}] if body.get("instructions") else [],
            messages=check_items(items),
            options=without(body, "input", *_STATE),
            previous_id=previous_id,
            conversation_id=conversation_id,
            stores=body.get("store") is not False,
            in_background=bool(body.get("background")),
        )

    def writer(self, question: Question, aliases: Aliases | None, response_id: str) -> Writer:
        return ResponseWriter(question, aliases, response_id)

    def model_request(self, options: Body, pinned: Settings | None, model: Model) -> ModelRequest:
        in_chats_terms = {
            **options,
            "max_tokens": options.get(_LIMIT),
            "reasoning_effort": at(options, "reasoning.effort"),
        }
        fitted = fitted_defaults(in_chats_terms, pinned_options(pinned))
        defaults = {_LIMIT if name in REPLY_LIMITS else name: value for name, value in fitted.items()}
        included = options.get("include") or []
        if _ENCRYPTED_REASONING not in included:
            defaults["include"] = [*included, _ENCRYPTED_REASONING]
        definitions = [*(options.get("tools") or ()), *filter(None, [at(options, "text.format")])]
        options = without(options, "instructions") | {"store": False}
        return ModelRequest(options, defaults, (options | defaults).get(_LIMIT), definitions)

    def mended_defaults(self, defaults: Body, refusal: bytes) -> Body | None:
        # A model that does not reason may refuse to be asked for its reasoning.
        if "include" in defaults and (b'"include' in refusal or _ENCRYPTED_REASONING.encode() in refusal):
            return without(defaults, "include")
        return without_refused(defaults, refusal)

    def render_prompt(self, prompt: Prompt) -> Mapping[str, Any]:
        return prompt.to_responses()

    def read_whole(self, whole: Body) -> Answer:
        return responses.read_whole(whole)

    def read_event(self, sent: bytes, event: Body) -> Reading:
        kind = event.get("type", "error")
        if kind in ("error", "response.error"):
            return Reading(error=error_in(event))
        is_of_answer = kind.startswith("response.")
        return Reading(event.get("response"), is_of_answer, is_last=kind in _ENDINGS, is_preamble=kind in _PREAMBLE)


def _input_of(body: Body) -> list[object]:
    given = body.get("input")
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if not isinstance(given, list | None):
        raise InvalidInput("input must be a text, or a list of items.")
    return given or []
