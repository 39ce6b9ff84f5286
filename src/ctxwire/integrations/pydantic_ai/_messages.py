"""Converts between Pydantic AI's messages and those of a conversation."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    RetryFeedbackPart,
    SystemPromptPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from ctxwire.integrations._runs import Chat, Step, answer_step, arguments_of, key_from, name_of, signature
from ctxwire.integrations.pydantic_ai._content import from_content, to_content

# What becomes one message of the conversation. The framework joins and splits requests, so each of their parts does.
SpokenPart = UserPromptPart | ToolReturnPart | RetryFeedbackPart
Spoken = SpokenPart | ModelResponse


def is_spoken(part: object) -> TypeGuard[SpokenPart]:
    return isinstance(part, UserPromptPart | ToolReturnPart | RetryFeedbackPart)


def spoken_in(messages: Sequence[ModelMessage]) -> list[Spoken]:
    spoken: list[Spoken] = []
    for message in messages:
        spoken += [message] if isinstance(message, ModelResponse) else filter(is_spoken, message.parts)
    return spoken


def key_of(spoken: Spoken) -> str:
    # A provider's time for an answer may have whole seconds alone.
    marks = step_of(spoken).message if isinstance(spoken, ModelResponse) else getattr(spoken, "tool_call_id", None)
    return key_from("pydantic_ai", spoken.timestamp.timestamp(), getattr(spoken, "run_id", None), marks)


def step_of(spoken: Spoken) -> Step:
    if isinstance(spoken, ModelResponse):
        return _step_of_answer(spoken)
    if isinstance(spoken, ToolReturnPart):
        text = spoken.model_response_str(wrap_if_error=False)
        content = to_content([text, *spoken.files]) if spoken.files else text
        result = {"role": "tool", "tool_call_id": spoken.tool_call_id, "content": content}
        return Step(result, has_failed=spoken.outcome in ("failed", "retried"))
    asked = spoken.model_response() if isinstance(spoken, RetryFeedbackPart) else spoken.content
    return Step({"role": "user", "content": asked if isinstance(asked, str) else to_content(asked)})


def _step_of_answer(answer: ModelResponse) -> Step:
    calls = [(call.tool_call_id, call.tool_name, call.args_as_json_str()) for call in answer.tool_calls]
    thoughts = [part for part in answer.parts if isinstance(part, ThinkingPart)]
    blocks = [_claudes_block(part) for part in thoughts if part.provider_name == "anthropic" and part.signature]
    usage = {"input_tokens": answer.usage.input_tokens, "output_tokens": answer.usage.output_tokens}
    metadata = {"usage": usage, "model": answer.model_name, "incomplete": answer.state in ("incomplete", "interrupted")}
    return answer_step(
        answer.text or "", calls, reasoning=answer.thinking or "", thinking_blocks=blocks, metadata=metadata
    )


def _claudes_block(thought: ThinkingPart) -> Chat:
    if thought.id == "redacted_thinking":
        return {"type": "redacted_thinking", "data": thought.signature}
    return {"type": "thinking", "thinking": thought.content, "signature": thought.signature}


def from_prompt(
    prompt: Sequence[Mapping[str, Any]],
    system: str,
    opening: Sequence[ModelRequestPart],
    own_answers: Mapping[str, ModelResponse],
    of_turn: Sequence[Spoken],
) -> list[ModelMessage]:
    """Returns the prompt's messages, without `system`, which the framework sends by itself."""
    own_results = {part.tool_call_id: part for part in of_turn if isinstance(part, ToolReturnPart)}
    messages: list[ModelMessage] = []
    parts = list(opening)
    tool_names: dict[str, str] = {}
    for place, message in enumerate(prompt):
        content = message.get("content") or ""
        if message["role"] == "assistant":
            answer = own_answers.get(signature(message)) or _answer_from(message)
            tool_names |= {call.tool_call_id: call.tool_name for call in answer.tool_calls}
            messages += [ModelRequest(parts), answer] if parts else [answer]
            parts = []
        elif message["role"] == "tool":
            call_id = message["tool_call_id"]
            own = own_results.get(call_id)
            is_whole = own is not None and (own.tool_name, own.model_response_str()) == (tool_names[call_id], content)
            parts.append(own if own and is_whole else ToolReturnPart(tool_names[call_id], _text_of(content), call_id))
        elif message["role"] == "user":
            parts.append(UserPromptPart(content if isinstance(content, str) else from_content(content)))
        else:
            # The conversation's own system messages may have been joined to the framework's.
            stored = _text_of(content).removeprefix("" if place else system).strip()
            parts += [SystemPromptPart(stored)] if stored else []
    return [*messages, ModelRequest(parts)] if parts else messages


def _answer_from(message: Mapping[str, Any]) -> ModelResponse:
    text = _text_of(message.get("content") or "")
    calls = [ToolCallPart(name_of(call), arguments_of(call), call["id"]) for call in message.get("tool_calls", ())]
    return ModelResponse([TextPart(text), *calls] if text else calls)


def _text_of(content: str | Sequence[Chat]) -> str:
    return content if isinstance(content, str) else "\n\n".join(part.get("text", "") for part in content)
