"""Converts between LangChain's messages and those of a conversation."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_openai_messages,
)

from ctxwire.integrations._runs import OWN_ID, Step, answer_step, arguments_of, key_from, name_of, signature

_CLAUDES_REASONING = ("thinking", "redacted_thinking")
_BLOCK_TYPES = ("text", "image", "image_url", "audio", "input_audio", "file", "document", "search_result")


def key_of(message: BaseMessage) -> str:
    # Some servers give every answer the same id.
    call_ids = [call["id"] for call in message.tool_calls] if isinstance(message, AIMessage) else None
    return key_from("langchain", message.id, message.text, call_ids)


def step_of(message: BaseMessage) -> Step:
    if isinstance(message, AIMessage):
        return _step_of_answer(message)
    parts = message.content
    if isinstance(parts, list):
        [converted] = convert_to_openai_messages([HumanMessage(list(map(_block_or_text, parts)))])
        parts = converted["content"]
    if isinstance(message, ToolMessage):
        result = {"role": "tool", "tool_call_id": message.tool_call_id, "content": parts}
        return Step(result, has_failed=message.status == "error")
    name = {"name": message.name} if message.name else {}
    return Step({"role": "system" if isinstance(message, SystemMessage) else "user", "content": parts, **name})


def _block_or_text(part: str | dict[str, Any]) -> str | dict[str, Any]:
    """A tool may return a list of any dicts, which are data and no blocks."""
    if isinstance(part, dict) and part.get("type") not in _BLOCK_TYPES:
        return json.dumps(part, ensure_ascii=False, default=str)
    return part


def _step_of_answer(answer: AIMessage) -> Step:
    calls = [
        (call["id"] or "", call["name"], json.dumps(call["args"], ensure_ascii=False)) for call in answer.tool_calls
    ]
    calls += [(call["id"] or "", call["name"] or "", call["args"] or "") for call in answer.invalid_tool_calls]
    reasoning = [block.get("reasoning", "") for block in answer.content_blocks if block["type"] == "reasoning"]
    blocks = [block for block in answer.content if isinstance(block, dict)]
    thinking = [
        # A streamed block has its place in the stream, which Claude refuses.
        {field: value for field, value in block.items() if field != "index"}
        for block in blocks
        if block.get("type") in _CLAUDES_REASONING and (block.get("signature") or block.get("data"))
    ]
    usage = answer.usage_metadata
    metadata = {
        "usage": usage and {"input_tokens": usage["input_tokens"], "output_tokens": usage["output_tokens"]},
        OWN_ID: answer.id,
        "model": answer.response_metadata.get("model_name"),
    }
    return answer_step(
        str(answer.text), calls, reasoning="\n".join(reasoning), thinking_blocks=thinking, metadata=metadata
    )


def from_prompt(messages: Sequence[Mapping[str, Any]], own_answers: Mapping[str, AIMessage]) -> list[AnyMessage]:
    converted: list[AnyMessage] = []
    # Some providers match a result to its call by the tool's name.
    tool_names: dict[str, str] = {}
    for message in messages:
        content = message.get("content") or ""
        if message["role"] == "assistant":
            calls = [
                {"id": call["id"], "name": name_of(call), "args": arguments_of(call)}
                for call in message.get("tool_calls", ())
            ]
            tool_names |= {call["id"]: call["name"] for call in calls}
            converted.append(own_answers.get(signature(message)) or AIMessage(content, tool_calls=calls))
        elif message["role"] == "tool":
            call_id = message["tool_call_id"]
            converted.append(ToolMessage(content, tool_call_id=call_id, name=tool_names[call_id]))
        elif message["role"] == "user":
            converted.append(HumanMessage(content, name=message.get("name")))
        else:
            converted.append(SystemMessage(content))
    return converted
