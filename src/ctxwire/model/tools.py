"""Tool calls, and which result answers which."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace

from ctxwire.errors import InvalidInput
from ctxwire.model.messages import ChatMessage, Message, text_of
from ctxwire.model.values import from_json

_REF = re.compile(r"([1-9][0-9]{0,14})\.[\w-]+\.[0-9]+")
_MESSAGE_FIELDS = [field.name for field in fields(Message)]

# The tool with which a model reads an original.
READ_ARTIFACT = "read_artifact"


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolResult(Message):
    """A tool message, with the `name`, id and `sequence` of the call that it answers."""

    name: str | None
    call_id: str
    sequence: int

    @property
    def payload(self) -> str:
        """The text. Of binary content it is a description, and of a transient result what was kept."""
        return text_of(self.shared_body)


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolCall:
    """One call in an assistant message.

    `ref` names it by its entry and index. Use that to tell calls apart: models repeat `id`.
    `sequence` is its place in that message, from 0. `result` is the last success of its `attempts`, or else the last.
    """

    ref: str
    id: str
    name: str | None
    arguments: str | None
    sequence: int
    result: ToolResult | None = None
    attempts: tuple[ToolResult, ...] = ()

    @property
    def duration(self) -> float | None:
        """In seconds, if the result's writer gave it."""
        return self.result.duration if self.result else None


def calls_in(message: ChatMessage, version: int, entry_id: str) -> list[ToolCall]:
    calls = []
    for index, call in enumerate(message.get("tool_calls") or ()):
        target = call.get("function") or call.get("custom")
        target = target if isinstance(target, dict) else {}
        arguments = target.get("arguments", target.get("input"))
        name = name if isinstance(name := target.get("name"), str) else None
        ref = f"{version}.{entry_id}.{index}"
        calls.append(ToolCall(ref=ref, id=call["id"], name=name, arguments=arguments, sequence=index))
    return calls


def artifact_query(arguments: str | None) -> str | None:
    """What a call of READ_ARTIFACT searched for."""
    try:
        query = from_json((arguments or "").encode()).get("query")
    except (ValueError, AttributeError):
        return None
    return query if isinstance(query, str) else None


def version_of(ref: object) -> int:
    if not isinstance(ref, str) or not (match := _REF.fullmatch(ref)):
        raise InvalidInput(f"{ref!r:.80} names no tool call. Pass a ToolCall or its .ref, not a tool_call_id.")
    return int(match[1])


def lasting_part(ref: str) -> str:
    """A ref without its version, which changes if the entry is moved after a rollback."""
    return ref.partition(".")[2]


def pair_calls(messages: Iterable[Message]) -> dict[int, list[ToolCall]]:
    """The calls with their results, by the version of the message that made them.

    A result with no `call_ref` answers the nearest earlier call with its `tool_call_id`.
    """
    calls: dict[int, list[ToolCall]] = {}
    nearest: dict[str, list[ToolCall]] = {}
    results: dict[str, list[Message]] = {}
    for message in messages:
        body = message.to_openai()
        if made := calls_in(body, message.version, message.id):
            calls[message.version] = made
            nearest.update({call.id: made for call in made})
        elif message.call_ref:
            results.setdefault(lasting_part(message.call_ref), []).append(message)
        elif message.role == "tool" and (call_id := body["tool_call_id"]) in nearest:
            refs = [lasting_part(call.ref) for call in nearest[call_id] if call.id == call_id]
            results.setdefault(next((ref for ref in refs if ref not in results), refs[-1]), []).append(message)
    return {
        version: [_answered(call, results.get(lasting_part(call.ref), [])) for call in made]
        for version, made in calls.items()
    }


def _answered(call: ToolCall, messages: list[Message]) -> ToolCall:
    attempts = []
    for message in messages:
        stored = {name: getattr(message, name) for name in _MESSAGE_FIELDS}
        attempts.append(ToolResult(**stored, name=call.name, call_id=call.id, sequence=call.sequence))
    best = [attempt for attempt in attempts if attempt.status == "success"] or attempts
    return replace(call, result=best[-1], attempts=tuple(attempts)) if attempts else call
