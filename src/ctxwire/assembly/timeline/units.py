"""The units that a prompt keeps or drops whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ctxwire.counting import TokenCounter
from ctxwire.model.messages import ChatMessage, Message
from ctxwire.model.tools import ToolCall, pair_calls

NO_RESULT = "[No result was recorded for this call.]"

# A message as it will be sent, the stored message that it comes from, and the call that it answers.
_Member = tuple[ChatMessage, Message | None, ToolCall | None]


@dataclass(frozen=True, slots=True)
class Item:
    """A message as it will be sent. `source` is None for one that stands in for a missing result.

    `body` may be the cache's own, so it is copied on its way out and never changed.
    """

    body: ChatMessage
    source: Message | None
    tokens: int
    compressed: bool = False
    # The call that it answers.
    call: ToolCall | None = None

    @property
    def is_plain_text(self) -> bool:
        """Whether it has a role and a text, and nothing else."""
        return len(self.body) == 2 and isinstance(self.body.get("content"), str)

    @property
    def is_as_stored(self) -> bool:
        return self.source is not None and self.body is self.source.shared_body


@dataclass(frozen=True, slots=True)
class Unit:
    """One message, or an assistant's calls followed by one result each."""

    items: list[Item]

    @property
    def opening(self) -> Message:
        assert self.items[0].source is not None
        return self.items[0].source

    @property
    def role(self) -> str:
        return str(self.items[0].body["role"])

    @property
    def results(self) -> list[Item]:
        return self.items[1:]

    @property
    def superseded(self) -> list[int]:
        """The versions of the attempts that another result of the same call replaces."""
        calls = [item.call for item in self.results if item.call]
        return [attempt.version for call in calls for attempt in call.attempts if attempt is not call.result]

    @property
    def tokens(self) -> int:
        return sum([item.tokens for item in self.items])

    @property
    def versions(self) -> list[int]:
        return [item.source.version for item in self.items if item.source]


def build_unit(opening: Message, results: Sequence[Message], counter: TokenCounter) -> Unit:
    """Builds a unit in a form that a provider accepts, whichever other units are sent with it."""
    calls: list[ToolCall] = []
    if opening.shared_body.get("tool_calls"):
        calls = pair_calls([opening, *results]).get(opening.version, [])
    members = list(_with_results(opening, calls))
    # The older form of a call, whose result has no id and simply follows it.
    members += [(result.shared_body, result, None) for result in results if result.role == "function"]
    items = []
    for body, source, call in members:
        if source is not None and body == source.shared_body:
            # What needed no repair shares the stored body, and its count if that is in the same vocabulary.
            tokens = source.tokens if counter.is_o200k else counter.message(source.shared_body)
            items.append(Item(source.shared_body, source, tokens, call=call))
        else:
            items.append(Item(body, source, counter.message(body), call=call))
    return Unit(items)


def _with_results(message: Message, calls: list[ToolCall]) -> Iterator[_Member]:
    """Yields the message, and then exactly one result for each of its calls."""
    body = dict(message.shared_body)
    # A stream that broke off leaves calls with half their arguments.
    if message.shared_metadata.get("incomplete") is True and not any(call.result for call in calls):
        calls = []
    if not calls:
        body.pop("tool_calls", None)
        if message.role == "assistant" and not body.get("content") and not body.get("function_call"):
            body["content"] = ""
        yield body, message, None
        return

    ids = _unique_ids(calls)
    body["tool_calls"] = [{**call, "id": unique} for call, unique in zip(body["tool_calls"], ids, strict=True)]
    yield body, message, None
    for call, unique in zip(calls, ids, strict=True):
        result = call.result.shared_body if call.result else {"role": "tool", "content": NO_RESULT}
        yield {**result, "tool_call_id": unique}, call.result, call


def _unique_ids(calls: list[ToolCall]) -> list[str]:
    """Some models give two calls of one message the same id. The later gets its number as a suffix."""
    ids: list[str] = []
    for number, call in enumerate(calls, start=1):
        unique = call.id
        while unique in ids:
            unique += f"_{number}"
        ids.append(unique)
    return ids
