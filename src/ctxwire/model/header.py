"""What a conversation holds beside its messages."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal

from ctxwire.errors import InvalidInput
from ctxwire.model.identity import Identity
from ctxwire.model.values import check_count, check_name, check_number, check_text

Status = Literal["active", "suspended", "closed"]
# A conversation is kept for so many days after its last write.
Retention = int | Literal["forever"]
DocumentKind = Literal["knowledge", "user", "live"]
DOCUMENT_KINDS = ("knowledge", "user", "live")


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """These are the prompt and the model settings that `Conversation.pin()` fixes for a conversation's life.

    `prompt_id` and `prompt_version` name a system prompt of your own. `model`, `temperature`, `max_tokens` and `top_p`
    are as in a request to the model. Raises InvalidInput for a value of the wrong type, or one below zero.
    """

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
            value = getattr(self, name)
            if value is not None:
                check(name, value)


def to_settings(stored: Mapping[str, Any]) -> Settings:
    """Reads stored settings. It skips any that a later release added, which may share the store during an upgrade."""
    known = {setting.name: stored.get(setting.name) for setting in fields(Settings)}
    return Settings(**known)


@dataclass(frozen=True, slots=True)
class Document:
    """A document is a `text` that prompts may draw on. A later one with the same `id` replaces it.

    `metadata` is never sent to the model. Where room is short, the `kind` "knowledge" comes before what is known of
    the "user", and that before "live" data. Raises InvalidInput for a field of the wrong form.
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
    """An overview describes a conversation in brief, as a listing shows it.

    Attributes:
        conversation_id: The id that the client gave it.
        owner: Whose conversation it is.
        version: The version of its newest entry.
        status: "active", "suspended" or "closed".
        retention: What `set_retention()` gave it, or None.
        created_at: When it was first written.
        updated_at: When it last changed.
        turn_count: How many user messages it has, rewound ones included.
        tokens_used: The tokens of all its messages, rewound ones included.
        title: What `set_title()` gave it, or else the start of its first user message, or "".
        labels: Its labels, in alphabetical order.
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
    title: str
    labels: list[str]


@dataclass(frozen=True, slots=True)
class Listing:
    """A listing is one page of conversations, with the last changed first in `items`.

    Pass `cursor` to `Store.conversations()` for the next page. It is None on the last.
    """

    items: list[Overview]
    cursor: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Header(Overview):
    """A header is all that a conversation holds at one version, except for its messages.

    It has the fields of an `Overview`, and these.

    Attributes:
        expires_at: When the conversation leaves Redis or SQLite, unless it is used again.
        settings: What `pin()` has fixed, or None until then.
        state: What `set_state()` has stored.
        preferences: What `set_preference()` has stored.
        profile: What `load_profile()` has loaded, or None until then.
        document_ids: The ids of the documents that `add_documents()` has loaded.
        memory: Whether the user's other conversations may recall this one. `set_memory()` changes it.
    """

    expires_at: datetime
    settings: Settings | None
    state: dict[str, Any]
    preferences: dict[str, Any]
    profile: dict[str, Any] | None
    document_ids: list[str]
    memory: bool
