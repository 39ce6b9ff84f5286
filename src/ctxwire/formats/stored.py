"""A message as the log has it."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple, Self

from ctxwire.formats.apart import filled
from ctxwire.formats.chat.renderer import render_alone
from ctxwire.formats.neutral import Apart, Body, Format, NeutralMessage, joined
from ctxwire.formats.reader import read
from ctxwire.formats.responses.reader import is_cut
from ctxwire.model.limits import WRITE_ID_LENGTH
from ctxwire.model.messages import ChatMessage, ResultStatus
from ctxwire.model.values import artifact_id_of, copy_json, to_json

# Parts are told apart by their identity, so all threads must get the same ones.
_KEEPING_PIECES = threading.Lock()


class Answered(NamedTuple):
    """The prompt that a model's message answers."""

    # The version of the last message that the prompt could have had.
    after: int
    # Tells it from any prompt with other messages or tools.
    digest: str
    # The model that it was assembled for, and ctxwire's count of it with its tools.
    model: str | None = None
    counted: int | None = None
    # The provider's count, and its own name for the model.
    reported: int | None = None
    reported_model: str | None = None

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Answered":
        """Reads what `to_dict` has written. A later release may have added to it."""
        return cls(**{name: stored[name] for name in cls._fields if name in stored})

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    """A message is one stored entry of the chat. `body` gives it back as it was appended.

    Attributes:
        id: Its own id.
        version: Its place in the log.
        at: Its time.
        tokens: Its cost in a prompt, in o200k tokens.
        role: "system", "developer", "user", "assistant", "tool" or "function", also where its format has other words.
        format: The API that it is written for: "chat", "responses" or "anthropic".
        actor_id: Whoever wrote it for the owner, such as a human agent.
        service: The service that wrote it.
        request_id: The request that it was written in.
        call_ref: For a tool result, the `ref` of the call that it answers.
        duration: For a tool result, the seconds that the tool took, if its writer said so.
        content_type: For a tool result, its media type, if that is known.
        artifact_id: For a tool result, the id of its original. A transient result has none.
        status: For a tool result, "success" or "error".
        transient: For a tool result, whether only a compressed text was stored.
    """

    id: str
    version: int
    at: datetime
    tokens: int
    role: str
    format: Format = "chat"
    # Every reader in the process shares this object, so nobody may change these two. The properties give copies.
    shared_body: Body
    shared_metadata: dict[str, Any]
    # The body holds no list or dict, so a shallow copy of it is a whole one.
    is_flat: bool = False
    # What stands in the body for data that has not been read.
    unread: tuple[Apart, ...] = ()
    answered: Answered | None = None
    # It is the first item of a whole response.
    begins_answer: bool = False
    # It is the first message of an answer whose words followers could read under this id.
    draft_id: str | None = field(default=None, repr=False)
    # A message that is only in a list has no original to fetch.
    is_stored: bool = True
    actor_id: str | None = None
    service: str | None = None
    request_id: str | None = None
    # Only a tool result has these.
    call_ref: str | None = None
    duration: float | None = None
    content_type: str | None = None
    artifact_id: str | None = None
    status: ResultStatus | None = None
    transient: bool = False
    # Which of the body's pieces this is, if it came from `split`.
    piece: int | None = None
    _pieces: list[NeutralMessage] | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def body(self) -> Body:
        """This is a copy of the dict that was stored, in its own format."""
        if self.is_flat:
            return self.shared_body.copy()
        body: Body = filled(self.shared_body, lambda _: "") if self.unread else copy_json(self.shared_body)
        return body

    @property
    def content(self) -> Any:
        """The content is a text, a copy of its list of parts, or None."""
        return self.body.get("content") if self.unread else copy_json(self.shared_body.get("content"))

    @property
    def text(self) -> str:
        """The text is what it says in words, without its calls, attachments and reasoning."""
        return self.neutral.text

    @property
    def metadata(self) -> dict[str, Any]:
        """This is a copy of the metadata that was stored with the message. The model never sees it."""
        metadata: dict[str, Any] = copy_json(self.shared_metadata)
        return metadata

    def to_openai(self) -> ChatMessage:
        """Returns it in OpenAI's chat format: a copy of the dict that was stored, or else what chat can say of it."""
        if self.format == "chat":
            return self.body
        whole = self.with_data(defaultdict(str)) if self.unread else self
        return render_alone(whole.neutral)

    @property
    def pieces(self) -> list[NeutralMessage]:
        """This is the body in the neutral view. It is several only if it holds results, and more than one thing."""
        if self._pieces is not None:
            return self._pieces
        pieces = read(self.shared_body, self.format)
        if self.status == "error" and len(pieces) == 1:
            # Chat has no field for this, so the entry says it.
            pieces = [replace(pieces[0], is_error=True)]
        with _KEEPING_PIECES:
            pieces = self._pieces or pieces
            object.__setattr__(self, "_pieces", pieces)
        return pieces

    @property
    def neutral(self) -> NeutralMessage:
        """This is its piece, or else all of its pieces as one message from the user."""
        pieces = self.pieces
        if self.piece is not None or len(pieces) == 1:
            return pieces[self.piece or 0]
        return joined([NeutralMessage("user", piece.parts) for piece in pieces])

    @property
    def is_incomplete(self) -> bool:
        """This says whether it is an answer that broke off."""
        is_cut_item = self.format == "responses" and self.role == "assistant" and is_cut(self.shared_body)
        return is_cut_item or self.shared_metadata.get("incomplete") is True

    @property
    def write_id(self) -> str:
        """The messages of one `append` have the same."""
        return self.id[:WRITE_ID_LENGTH]

    def split(self) -> Sequence[Self]:
        """Returns a message for each of its pieces. They share its id and its version."""
        if self.is_flat or self.piece is not None or len(self.pieces) == 1:
            return (self,)
        return [self._as_piece(index) for index in range(len(self.pieces))]

    def with_data(self, data: Mapping[str, str]) -> Self:
        """Returns it whole. `data` has what is `unread`, by artifact id."""
        return replace(self, shared_body=filled(self.shared_body, lambda apart: data[apart.artifact_id]), unread=())

    def _as_piece(self, index: int) -> Self:
        piece = self.pieces[index]
        artifact_id = original_of(piece) if self.is_stored else None
        part = replace(self, piece=index, role=piece.role, status=status_of(piece), artifact_id=artifact_id)
        object.__setattr__(part, "_pieces", self.pieces)
        return part


def role_of(body: Body, format: Format) -> str:
    """Returns the role of a stored body. One that holds nothing but results is a tool's."""
    role: str | None = body.get("role")
    if role is None or (role == "user" and isinstance(body["content"], list)):
        return read(body, format)[-1].role
    return role


def status_of(piece: NeutralMessage) -> ResultStatus | None:
    if piece.role != "tool":
        return None
    return "error" if piece.is_error else "success"


def original_of(piece: NeutralMessage) -> str | None:
    """Returns the id under which a result's text is fetched."""
    return artifact_id_of(to_json(piece.text, checked=False)) if piece.role == "tool" else None


def newest_question(messages: Sequence[Message]) -> str:
    """Returns the text of the newest user message, or an empty text if there is none."""
    return next((message.split()[-1].text for message in reversed(messages) if message.role == "user"), "")
