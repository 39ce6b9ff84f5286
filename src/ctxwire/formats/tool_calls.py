"""Tool calls, and which result answers which."""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, fields, replace

from ctxwire.errors import InvalidInput
from ctxwire.formats.neutral import NeutralMessage
from ctxwire.formats.stored import Message
from ctxwire.model.messages import RESULT_ROLES
from ctxwire.model.values import from_json

# A ref is the version of the message that made the call, that entry's id, and the call's place in it.
_REF = re.compile(r"([1-9][0-9]{0,14})\.[\w-]+\.[0-9]+")
_MESSAGE_FIELDS = [field.name for field in fields(Message) if field.init]

# A model reads an original with the tool of this name.
SEARCH_HISTORY = "search_history"
READ_ARTIFACT = "read_artifact"


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolResult(Message):
    """A result is a tool's `Message`, with the `name`, `call_id` and `sequence` of the call that it answers."""

    name: str | None
    call_id: str
    sequence: int

    @property
    def payload(self) -> str:
        """This is the result's text. Of binary content it is a description, and of a transient result what was kept."""
        return self.text


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolCall:
    """A tool call is a model's request to run a tool.

    Attributes:
        ref: What tells calls apart, since models repeat their own ids. You can pass it to another service.
        id: The model's id for the call.
        name: The tool's name.
        arguments: Its arguments, which are usually JSON text.
        sequence: The call's place in its message, from 0.
        result: The last success among `attempts`, or else the last of them, or None.
        attempts: All of its results.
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
        """The tool ran for so many seconds, if the result's writer said so."""
        return self.result.duration if self.result else None


def calls_in(message: NeutralMessage, version: int, entry_id: str) -> list[ToolCall]:
    """Returns the calls that a message makes, without results. Their refs name this version and entry."""
    return [
        ToolCall(
            ref=f"{version}.{entry_id}.{index}", id=call.id, name=call.name, arguments=call.arguments, sequence=index
        )
        for index, call in enumerate(message.calls)
    ]


def calls_of(message: Message) -> list[ToolCall]:
    return calls_in(message.neutral, message.version, message.id) if message.role == "assistant" else []


def artifact_query(arguments: str | None) -> str | None:
    """Returns what a call of READ_ARTIFACT searched for, if anything."""
    try:
        query = from_json((arguments or "").encode()).get("query")
    except (ValueError, AttributeError):
        return None
    return query if isinstance(query, str) else None


def ref_of(call: ToolCall | str) -> str:
    return call.ref if isinstance(call, ToolCall) else call


def version_of(ref: object) -> int:
    """Returns the version of the message that made the call. Raises InvalidInput if this is no ref."""
    match = _REF.fullmatch(ref) if isinstance(ref, str) else None
    if match is None:
        raise InvalidInput(f"{ref!r:.80} names no tool call. Pass a ToolCall or its .ref, not a tool_call_id.")
    return int(match[1])


def sequence_of(ref: str) -> int:
    """Returns the call's place in its message."""
    return int(ref.rpartition(".")[2])


def lasting_part(ref: str) -> str:
    """Returns a ref without its version, which changes if the entry is moved after a rollback."""
    return ref.partition(".")[2]


def pair_calls(messages: Iterable[Message]) -> dict[int, list[ToolCall]]:
    """Returns the calls with their results, by the version of the message that made them.

    A result with no `call_ref` answers the nearest earlier call with the id that it names.
    """
    calls_by_version: dict[int, list[ToolCall]] = {}
    # For each id, this has all calls of the newest message that used it.
    nearest_calls: dict[str, list[ToolCall]] = {}
    # The keys are the lasting parts of refs.
    results: dict[str, list[Message]] = {}
    for message in (piece for whole in messages for piece in whole.split()):
        calls = calls_of(message)
        if calls:
            calls_by_version[message.version] = calls
            for call in calls:
                nearest_calls[call.id] = calls
        elif message.call_ref:
            results.setdefault(lasting_part(message.call_ref), []).append(message)
        elif message.role in RESULT_ROLES and message.neutral.call_id in nearest_calls:
            call_id = message.neutral.call_id
            call = _call_to_answer(nearest_calls[call_id], call_id, answered=results)
            results.setdefault(lasting_part(call.ref), []).append(message)

    paired = {}
    for version, calls in calls_by_version.items():
        paired[version] = [_with_results(call, results.get(lasting_part(call.ref), [])) for call in calls]
    return paired


def _call_to_answer(calls: list[ToolCall], call_id: str, answered: Container[str]) -> ToolCall:
    """Returns the first call with this id that has no result yet, or else the last. One message may repeat an id."""
    candidates = [call for call in calls if call.id == call_id]
    for call in candidates:
        if lasting_part(call.ref) not in answered:
            return call
    return candidates[-1]


def _with_results(call: ToolCall, messages: list[Message]) -> ToolCall:
    if not messages:
        return call
    attempts = []
    for message in messages:
        stored = {name: getattr(message, name) for name in _MESSAGE_FIELDS}
        attempts.append(ToolResult(**stored, name=call.name, call_id=call.id, sequence=call.sequence))
    successes = [attempt for attempt in attempts if attempt.status == "success"]
    result = successes[-1] if successes else attempts[-1]
    return replace(call, result=result, attempts=tuple(attempts))
