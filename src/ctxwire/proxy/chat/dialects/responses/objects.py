"""The response object, with every field that Open Responses requires."""

import time

from ctxwire.formats.answers.answer import Answer
from ctxwire.formats.neutral import Body
from ctxwire.proxy.chat.dialects.dialect import Question
from ctxwire.proxy.chat.dialects.gist import Usage, finish_reason_of, usage_of

# The options that a response repeats, each with its value for a request that has none.
_REPEATED: Body = {
    "model": "",
    "instructions": None,
    "tools": [],
    "tool_choice": "auto",
    "truncation": "disabled",
    "parallel_tool_calls": True,
    "text": {},
    "temperature": 1,
    "top_p": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "top_logprobs": 0,
    "reasoning": None,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "service_tier": "default",
    "metadata": {},
    "safety_identifier": None,
    "prompt_cache_key": None,
}
_CUT_BY = {"length": "max_output_tokens", "content_filter": "content_filter"}
_NO_USAGE = Usage(0, 0, 0, 0, 0)


def new_response(question: Question) -> Body:
    """Returns a response that has just begun, without its `own_fields`."""
    options = question.options
    response = {name: usual if options.get(name) is None else options[name] for name, usual in _REPEATED.items()}
    response["tools"] = [_with_all_fields(tool) for tool in response["tools"]]
    response["text"] = {"format": {"type": "text"}, **response["text"]}
    if response["reasoning"]:
        response["reasoning"] = {"effort": None, "summary": None, **response["reasoning"]}
    unknown = dict.fromkeys(["completed_at", "incomplete_details", "error", "usage"])
    return {
        "object": "response",
        "created_at": int(time.time()),
        "status": "in_progress",
        "output": [],
        **unknown,
        **response,
    }


def own_fields(question: Question, response_id: str) -> Body:
    """Returns the fields of which the gateway knows better than the model."""
    conversation = {"conversation": {"id": question.conversation_id}} if question.conversation_id else {}
    return {
        "id": response_id,
        "previous_response_id": question.previous_id,
        "instructions": question.options.get("instructions"),
        "store": question.stores,
        "background": question.in_background,
        **conversation,
    }


def ending_of(answer: Answer, *, in_background: bool) -> Body:
    """Returns the fields that say how an answer ended, where its model has not given them in this API."""
    cut_by = _CUT_BY.get(finish_reason_of(answer))
    usage = usage_of(answer)
    ending: Body = {"usage": usage and usage_object(usage)}
    if answer.metadata.get("model"):
        ending["model"] = answer.metadata["model"]
    if answer.metadata.get("stopped"):
        stopped = {"status": "incomplete", "incomplete_details": {"reason": "stopped"}}
        return ending | ({"status": "cancelled"} if in_background else stopped)
    if cut_by:
        return ending | {"status": "incomplete", "incomplete_details": {"reason": cut_by}}
    if answer.metadata.get("incomplete"):
        return ending | {"status": "failed", "error": {"code": "server_error", "message": "The answer broke off."}}
    return ending | {"status": "completed", "completed_at": int(time.time())}


def usage_object(usage: Usage = _NO_USAGE) -> Body:
    return {
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_written},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.input + usage.output,
    }


def _with_all_fields(tool: object) -> object:
    if isinstance(tool, dict) and tool.get("type") == "function":
        return {"description": None, "parameters": None, "strict": None, **tool}
    return tool
