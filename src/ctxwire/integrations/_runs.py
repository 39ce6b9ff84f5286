"""What the adapters of agent frameworks share: storing a run's messages once, and assembling its prompts."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from ctxwire import (
    ARTIFACT_TOOL,
    BlockingConversation,
    Budget,
    Conversation,
    Plan,
    Policy,
    Prompt,
    Without,
    current_conversation,
)

Own = TypeVar("Own")
Chat = dict[str, Any]

READ_ARTIFACT: str = ARTIFACT_TOOL["function"]["name"]
# The field of an answer's metadata that has the framework's id for it.
OWN_ID = "message_id"


@dataclass(frozen=True, slots=True)
class Prompting:
    """The arguments of `assemble` that an adapter's user chooses."""

    budget: int | Budget
    memory: bool
    profile: bool
    policy: str | Policy | Plan | None

    async def assemble(
        self,
        conversation: Conversation,
        *,
        tools: Sequence[Mapping[str, Any]],
        without: Without | None = None,
        **of_call: Any,
    ) -> Prompt:
        """`tools` are definitions in any format. A result names its artifact only to a model that can read it."""
        names = {tool.get("function", tool).get("name") for tool in tools}
        without = replace(without or Without(), artifacts=READ_ARTIFACT not in names)
        chosen: dict[str, Any] = {"memory": self.memory, "profile": self.profile, "policy": self.policy}
        return await conversation.assemble(budget=self.budget, tools=tools, without=without, **chosen | of_call)


class Step(NamedTuple):
    """One of a framework's messages, as the conversation gets it."""

    message: Chat
    metadata: dict[str, Any] | None = None
    has_failed: bool = False


def chosen_or_current(conversation: Conversation | BlockingConversation | None) -> Conversation:
    if isinstance(conversation, BlockingConversation):
        return conversation.wrapped
    return conversation or current_conversation()


def key_from(*marks: object) -> str:
    """Returns an idempotency key for a message that these marks tell from all others."""
    return "run-" + hashlib.sha256(json.dumps(marks, default=str).encode()).hexdigest()[:32]


async def store_new(
    conversation: Conversation, run: Sequence[Own], key_of: Callable[[Own], str], step_of: Callable[[Own], Step]
) -> None:
    """Appends those of the framework's messages that the conversation lacks. It looks only at the newest few."""
    new = []
    for own in reversed(run):
        key = key_of(own)
        step = step_of(own)
        if await conversation.message_for(key) is None:
            new.append((key, step))
        elif step.message["role"] != "tool":
            # Results of parallel calls come in any order, so one that is stored says nothing of those before it.
            break
    for key, step in reversed(new):
        message = _as_failure(step.message) if step.has_failed else step.message
        rewind_to = await _before_replaced(conversation, step)
        await conversation.append(message, key=key, metadata=step.metadata, rewind_to=rewind_to)


async def _before_replaced(conversation: Conversation, step: Step) -> int | None:
    """Returns the version to go back to if the step replaces the last answer, as a guardrail's does."""
    own_id = (step.metadata or {}).get(OWN_ID)
    if not own_id:
        return None
    for last in await conversation.messages(last=1, attachments=False):
        # With parallel calls, the last answer may be this very step.
        if last.metadata.get(OWN_ID) == own_id and not last.body.get("tool_calls"):
            return last.version - 1
    return None


def _as_failure(result: Chat) -> Chat:
    # Only Anthropic's format can say that a tool has failed.
    block = {"type": "tool_result", "tool_use_id": result["tool_call_id"], "content": result["content"]}
    return {"role": "user", "content": [block | {"is_error": True}]}


async def by_signature(conversation: Conversation, answers: Iterable[tuple[Own, Step]]) -> dict[str, Own]:
    """Returns the framework's own answers, each by the `signature` that it has in a prompt which holds it whole.

    Within a turn, a provider wants its answer back with seals that only the framework's own object has.
    """
    found = {}
    for own, step in answers:
        [stored] = await conversation.redact(step.message)
        found[signature(stored)] = own
    return found


def signature(answer: Mapping[str, Any]) -> str:
    calls = [(call["id"], name_of(call), arguments_of(call)) for call in answer.get("tool_calls", ())]
    return json.dumps([answer.get("content") or "", calls, bool(answer.get("thinking_blocks"))], sort_keys=True)


def arguments_of(call: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a call's arguments. If they are no JSON object, it wraps them as a prompt does."""
    text = call["function"]["arguments"] if "function" in call else call["custom"]["input"]
    try:
        arguments = json.loads(text or "{}")
    except ValueError:
        arguments = None
    return arguments if isinstance(arguments, dict) else {"arguments": text}


def name_of(call: Mapping[str, Any]) -> str:
    name: str = (call.get("function") or call["custom"])["name"]
    return name


def answer_step(
    text: str,
    calls: Iterable[tuple[str, str, str]],
    *,
    reasoning: str,
    thinking_blocks: list[Chat],
    metadata: dict[str, Any],
) -> Step:
    """Returns a model's answer. Each of `calls` is an id, a name and arguments in JSON."""
    tool_calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments in calls
    ]
    fields = {
        "tool_calls": tool_calls,
        "thinking_blocks": thinking_blocks,
        "reasoning_content": "" if thinking_blocks else reasoning,
    }
    return Step({"role": "assistant", "content": text, **_present(fields)}, _present(metadata))


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
