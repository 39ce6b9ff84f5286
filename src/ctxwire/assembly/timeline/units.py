"""The units that a prompt keeps or drops whole."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ctxwire.formats.costs import MessageCounter
from ctxwire.formats.neutral import Call, NeutralMessage, Part, Text, Working, joined
from ctxwire.formats.repairs import sendable
from ctxwire.formats.stored import Message
from ctxwire.formats.tool_calls import ToolCall, pair_calls
from ctxwire.model.binary import without_embedded_files
from ctxwire.model.messages import RESULT_ROLES

NO_RESULT = "[No result was recorded for this call.]"


# Nothing changes an item or a unit. They are not `frozen` since that makes them several times as slow to build.
@dataclass(slots=True)
class Item:
    """A message as it will be sent. It has no `sources` if it was given, or stands in for a missing result."""

    message: NeutralMessage
    # The stored messages that it is made of.
    sources: tuple[Message, ...]
    tokens: int
    compressed: bool = False
    # The call that it answers.
    call: ToolCall | None = None
    # The same with its sealed reasoning, if it has any. Only some prompts may send that.
    with_sealed: "Item | None" = None
    # So many of its last attachments may not be left out.
    required_attachments: int = 0
    # `frames` keeps here how it is quoted, since turn after turn recalls much the same messages.
    quoted: list[Any] = field(default_factory=list, init=False, repr=False, compare=False)
    # If it is one stored message, whole and unchanged, its version. Else it is 0.
    stored_version: int = field(init=False, compare=False)
    # It is as stored, and its message `is_simple`. Most are, and each pass over a prompt has a short way for them.
    is_simple: bool = field(init=False, compare=False)

    def __post_init__(self) -> None:
        source = self.sources[0] if len(self.sources) == 1 else None
        is_as_stored = source is not None and source.piece is None and self.message is source.neutral
        self.stored_version = source.version if source and is_as_stored else 0
        self.is_simple = is_as_stored and self.message.is_simple

    @property
    def source(self) -> Message | None:
        return self.sources[-1] if self.sources else None

    @property
    def is_plain_text(self) -> bool:
        """Whether it has a role and a text, and nothing else."""
        message = self.message
        return message.is_plain and message.role != "tool" and not message.name

    def changed(self, message: NeutralMessage, counter: MessageCounter) -> "Item":
        """Returns it with something left out."""
        # Its native form would still have everything.
        message = replace(message, native=None)
        return replace(self, message=message, tokens=counter.message(message), compressed=True, with_sealed=None)

    def requiring_attachments(self) -> "Item":
        """Requires those of its last write. Those of an earlier one may be why an earlier prompt failed."""
        source = self.source
        if source is None or not self.message.attachments:
            return self
        latest = [each for each in self.sources if each.write_id == source.write_id]
        return replace(self, required_attachments=sum(len(each.neutral.attachments) for each in latest))


@dataclass(slots=True)
class Unit:
    """One message, or an assistant's calls followed by one result each."""

    items: list[Item]
    tokens: int = field(init=False, compare=False)
    results: list[Item] = field(init=False, compare=False)
    # Its only item, if that `is_simple`.
    simple: Item | None = field(init=False, compare=False)

    def __post_init__(self) -> None:
        first, *self.results = self.items
        self.tokens = first.tokens
        for result in self.results:
            self.tokens += result.tokens
        self.simple = first if first.is_simple and not self.results else None

    @property
    def opening(self) -> Message:
        return self.items[0].sources[-1]

    @property
    def role(self) -> str:
        return self.items[0].message.role

    @property
    def superseded(self) -> list[int]:
        """The versions of the attempts that another result of the same call replaces."""
        calls = [item.call for item in self.results if item.call]
        attempts = [attempt.version for call in calls for attempt in call.attempts if attempt is not call.result]
        sent = self.versions
        return [version for version in attempts if version not in sent]

    @property
    def versions(self) -> list[int]:
        return [source.version for item in self.items for source in item.sources]

    def with_sealed(self) -> "Unit":
        sealed = self.items[0].with_sealed
        return Unit([sealed, *self.results]) if sealed else self


def build_unit(members: Sequence[Message], counter: MessageCounter) -> Unit:
    """Builds a unit in a form that a provider accepts, whichever other units are sent with it."""
    first = members[0]
    if len(members) == 1 and first.piece is None and first.neutral.is_simple:
        # The stored count is in o200k.
        tokens = first.tokens if counter.is_o200k else counter.message(first.neutral)
        return Unit([Item(first.neutral, (first,), tokens)])

    openings = tuple(member for member in members if member.role not in RESULT_ROLES)
    calls = [call for paired in pair_calls(members).values() for call in paired]
    message = joined([opening.neutral for opening in openings])
    if any(opening.is_incomplete for opening in openings) and not any(call.result for call in calls):
        # A stream that broke off leaves calls with half their arguments, and steps that never ended.
        calls = []
        message = message.with_parts(part for part in message.parts if not isinstance(part, Call | Working))
    return Unit([_opening_item(sendable(message), openings, counter), *(_result_item(call, counter) for call in calls)])


def _opening_item(message: NeutralMessage, sources: tuple[Message, ...], counter: MessageCounter) -> Item:
    bare = message.without_sealed()
    with_sealed = None if bare is message else Item(message, sources, counter.message(message))
    return Item(bare, sources, counter.message(bare), with_sealed=with_sealed)


def _result_item(call: ToolCall, counter: MessageCounter) -> Item:
    result = call.result
    if result is None:
        message = NeutralMessage("tool", (Text(NO_RESULT),), call_id=call.id)
        return Item(message, (), counter.message(message), call=call)
    message = sendable(result.neutral)
    if message.call_id != call.id:
        message = replace(message, call_id=call.id)
    item = Item(message, (result,), counter.message(message), call=call)
    parts = list(map(_readable, message.parts))
    return item if parts == list(message.parts) else item.changed(message.with_parts(parts), counter)


def _readable(part: Part) -> Part:
    """A file in base64 within a result's text would cost thousands of tokens, and tell the model nothing."""
    if not isinstance(part, Text):
        return part
    text = without_embedded_files(part.text)
    return part if text == part.text else part.replaced_by(text)
