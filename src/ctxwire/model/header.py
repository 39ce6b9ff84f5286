"""What a conversation holds beside its messages."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal

from ctxwire.errors import InvalidInput
from ctxwire.model.identity import Identity
from ctxwire.model.values import check_count, check_name, check_number, check_text

Status = Literal["active", "suspended", "closed"]
# Days in the archive after the last write.
Retention = int | Literal["forever"]
DocumentKind = Literal["knowledge", "user", "live"]
DOCUMENT_KINDS = ("knowledge", "user", "live")


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """The prompt and the model settings that a conversation keeps for life."""

    prompt_id: str | None = None
    prompt_version: str | int | None = None
    model: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    top_p: float | None = None

    def __post_init__(self) -> None:
        checks = {
            "prompt_id": check_name,
            "prompt_version": check_count if isinstance(self.prompt_version, int) else check_name,
            "model": check_name,
            "temperature": check_number,
            "max_tokens": check_count,
            "top_p": check_number,
        }
        for name, check in checks.items():
            if (value := getattr(self, name)) is not None:
                check(name, value)


def to_settings(stored: Mapping[str, Any]) -> Settings:
    """Without those that a later release has added, whose services may share the store during an upgrade."""
    return Settings(**{one.name: stored.get(one.name) for one in fields(Settings)})


@dataclass(frozen=True, slots=True)
class Document:
    """Text that a prompt may draw on. `metadata` is never sent to the model.

    Where room is short, "knowledge" comes before what is known of the "user", and that before "live" data.
    """

    id: str
    text: str
    metadata: dict[str, Any] = field(default_factory=dict)
    kind: DocumentKind = field(default="knowledge", kw_only=True)

    def __post_init__(self) -> None:
        if self.kind not in DOCUMENT_KINDS:
            raise InvalidInput(f"A document's kind must be one of {', '.join(DOCUMENT_KINDS)}, not {self.kind!r:.40}.")
        check_name("A document's id", self.id)
        check_text("A document's text", self.text)
        if not isinstance(self.metadata, dict):
            raise InvalidInput(f"A document's metadata must be a dict, not {type(self.metadata).__name__}.")


def documents_by_id(documents: Iterable[Document]) -> dict[str, Document]:
    by_id = {}
    for document in documents:
        if not isinstance(document, Document):
            raise InvalidInput(f"A document must be a Document(id, text), not {type(document).__name__}.")
        by_id[document.id] = document
    return by_id


@dataclass(frozen=True, slots=True, kw_only=True)
class Overview:
    """A conversation in brief. `retention` is its own, if it has one.

    `turn_count` counts user messages and `tokens_used` the tokens of all messages, rewound ones included.
    """

    conversation_id: str
    owner: Identity
    version: int
    status: Status
    retention: Retention | None
    created_at: datetime
    updated_at: datetime
    turn_count: int
    tokens_used: int


@dataclass(frozen=True, slots=True)
class Listing:
    """One page. `cursor` asks for the next, and is None on the last."""

    items: list[Overview]
    cursor: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Header(Overview):
    """A conversation at one version, without its log."""

    expires_at: datetime
    settings: Settings | None
    state: dict[str, Any]
    preferences: dict[str, Any]
    profile: dict[str, Any] | None
    document_ids: list[str]
