"""The neutral view of a message: what it says, whichever format it came in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ctxwire.errors import InvalidInput
from ctxwire.formats import media
from ctxwire.formats.media import Measure

Format = Literal["chat", "responses", "anthropic"]
AttachmentKind = Literal["image", "audio", "video", "document"]
Body = dict[str, Any]


class Native(NamedTuple):
    """JSON as its format wrote it, which only that format can take back."""

    format: Format
    body: Any


class Apart(NamedTuple):
    """Stands in a body for large data, which is stored apart and read only when it is needed."""

    artifact_id: str
    measure: Measure


class Text(NamedTuple):
    text: str
    # The fields that ask a provider to cache the prompt up to here.
    marks: Native | None = None
    native: Native | None = None

    def replaced_by(self, text: str) -> "Text":
        """Returns another text in its place. An output item gives only its id, which its reasoning needs."""
        is_item = self.native is not None and self.native.format == "responses"
        return Text(text, native=self.native if is_item else None)


@dataclass(frozen=True)
class Attachment:
    """An image, a sound, a video or a document. It has one of `data`, `url` and `file_id`."""

    kind: AttachmentKind
    native: Native
    # Base64 or a data URL.
    data: str | Apart | None = None
    url: str | None = None
    file_id: str | None = None
    # The media type that the caller gave beside the data.
    declared: str = ""
    name: str | None = None
    detail: str | None = None
    marks: Native | None = None

    @cached_property
    def measure(self) -> Measure | None:
        """What its data is. That is None for a URL or a file id, and for data that cannot be decoded."""
        if isinstance(self.data, Apart):
            return self.data.measure
        if self.data is None:
            return None
        try:
            declared, content = media.decode(self.data)
        except InvalidInput:
            return None
        return media.measure(content, declared or self.declared)


class Call(NamedTuple):
    id: str
    name: str | None
    # As the model wrote them, so they may not be JSON.
    arguments: str | None
    native: Native
    # The tool takes free text in place of JSON.
    is_custom: bool = False


class Working(NamedTuple):
    """What a model did on the way to its answer: reasoning, or a step of one of its provider's own tools."""

    native: Native
    # It is signed or encrypted, so it is sent untouched or not at all.
    is_sealed: bool
    is_reasoning: bool = True
    # The field of a chat message that it came in.
    field: str | None = None
    # When its provider forgets it, in seconds since the epoch.
    expires_at: float | None = None
    # It is a provider's digest of earlier messages, and so is valid after any others.
    is_compaction: bool = False

    @property
    def is_bound(self) -> bool:
        """Whether it holds only in the prompt that it was written for."""
        return self.is_sealed and not self.is_compaction


Part = Text | Attachment | Call | Working


@dataclass(slots=True, unsafe_hash=True)
class NeutralMessage:
    """A message whose role is "system", "developer", "user", "assistant" or "tool". A tool's is one result.

    Nothing changes one. It is not `frozen` since that would make it several times as slow to build.
    """

    role: str
    parts: tuple[Part, ...]
    name: str | None = None
    # These two are a result's.
    call_id: str = ""
    is_error: bool = False
    # The fields that its own format needs beside the parts.
    native: Native | None = None
    # Its only part is a text with nothing more to it.
    is_plain: bool = field(init=False, repr=False, compare=False)
    # It is plain, not blank, and a user's or an assistant's with no further field. Every format sends that as it is.
    is_simple: bool = field(init=False, repr=False, compare=False)
    _plain_text: str = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        part = self.parts[0] if len(self.parts) == 1 else None
        self.is_plain = self.is_simple = False
        self._plain_text = ""
        if type(part) is Text and part.marks is None and part.native is None:
            self.is_plain = True
            self._plain_text = part.text
            has_more = self.name or self.native or self.is_error
            self.is_simple = self.role in ("user", "assistant") and not (has_more or is_blank(part.text))

    @property
    def text(self) -> str:
        if self.is_plain:
            return self._plain_text
        return "\n".join([part.text for part in self.parts if type(part) is Text])

    @property
    def calls(self) -> list[Call]:
        return [part for part in self.parts if type(part) is Call]

    @property
    def attachments(self) -> list[Attachment]:
        return [part for part in self.parts if type(part) is Attachment]

    @property
    def workings(self) -> list[Working]:
        return [part for part in self.parts if type(part) is Working]

    @property
    def has_sealed(self) -> bool:
        return not self.is_plain and any(working.is_bound for working in self.workings)

    @property
    def is_empty(self) -> bool:
        """Whether it has nothing to send. Reasoning alone is no answer."""
        for part in self.parts:
            if type(part) is Text:
                if part.text and not part.text.isspace():
                    return False
            elif not (isinstance(part, Working) and part.is_reasoning):
                return False
        return True

    def with_parts(self, parts: Iterable[Part]) -> "NeutralMessage":
        """Returns it with these parts. If they are its own, it is the same object."""
        new = tuple(parts)
        is_same = len(new) == len(self.parts) and all(one is other for one, other in zip(new, self.parts, strict=True))
        return self if is_same else replace(self, parts=new)

    def without_sealed(self) -> "NeutralMessage":
        return self.with_parts(part for part in self.parts if not (isinstance(part, Working) and part.is_bound))


def said(role: str, text: str) -> NeutralMessage:
    """Returns a message that is only a text."""
    return NeutralMessage(role, (Text(text),))


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def joined(messages: Sequence[NeutralMessage]) -> NeutralMessage:
    """Joins messages of one role. If they have several speakers, each one's name goes before their words."""
    if len(messages) == 1:
        return messages[0]
    names = {message.name for message in messages if message.name}
    parts: list[Part] = []
    for message in messages:
        if message.name and len(names) > 1:
            parts.append(Text(f"{message.name}:"))
        parts += message.parts
    return replace(messages[-1], parts=tuple(parts), name=names.pop() if len(names) == 1 else None)


def not_shown(what: str) -> Text:
    """Returns the note that stands for something which a prompt cannot hold."""
    return Text(f"[{what} not shown]")
