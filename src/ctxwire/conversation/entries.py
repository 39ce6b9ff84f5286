"""Log entries as they are stored, and how messages become entries and come back."""

import base64
import hashlib
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from ctxwire.counting import TokenCounter
from ctxwire.errors import InvalidInput, LimitExceeded
from ctxwire.model.messages import ChatMessage, Message
from ctxwire.model.values import to_json
from ctxwire.storage.backend import StoredEntry
from ctxwire.storage.codec import pack

MAX_WRITE_BYTES = 32 * 2**20
ARTIFACT_FROM_BYTES = 8 * 2**10

Entry = dict[str, Any]


@dataclass(slots=True)
class Change:
    """What one write adds. The log gives each entry its id and its author."""

    entries: list[Entry] = field(default_factory=list)
    fields: dict[str, bytes | None] = field(default_factory=dict)
    expect_fields: dict[str, bytes | None] = field(default_factory=dict)
    artifacts: dict[str, bytes] = field(default_factory=dict)
    turns: int = 0
    tokens: int = 0
    rewind_to: int | None = None

    def add_rewind(self, version: int) -> None:
        self.rewind_to = version
        self.entries.append({"kind": "rewind", "to": version})

    def add_messages(self, messages: list[ChatMessage], **details: object) -> None:
        for message, tokens in zip(messages, TokenCounter().messages(messages), strict=True):
            entry = {"kind": "message", "message": message, "tokens": tokens, **details}
            if message["role"] == "tool" and len(content := encode(message["content"])) >= ARTIFACT_FROM_BYTES:
                entry |= {"message": {**message, "content": None}, "artifact": self.add_artifact(content)}
            self.entries.append(entry)
            self.turns += message["role"] == "user"
            self.tokens += tokens

    def add_artifact(self, encoded: bytes) -> str:
        artifact_id = base64.b32encode(hashlib.sha256(encoded).digest()[:15]).decode().lower()
        self.artifacts[artifact_id] = pack(encoded)
        return artifact_id

    def set_field(self, name: str, value: object) -> None:
        """None deletes the field. The log records the change too, so that any past state can be rebuilt."""
        self.fields[name] = None if value is None else pack(encode(value))
        self.entries.append({"kind": "field", "name": name, "value": value})


def encode(value: object, *, sort_keys: bool = False) -> bytes:
    encoded = to_json(value, sort_keys=sort_keys)
    if len(encoded) > MAX_WRITE_BYTES:
        raise LimitExceeded(f"The value has {len(encoded):,} bytes as JSON, and the limit is {MAX_WRITE_BYTES:,}.")
    return encoded


def to_message(stored: StoredEntry, entry: Entry, artifacts: dict[str, Any]) -> Message:
    body = entry["message"]
    if "artifact" in entry:
        body["content"] = deepcopy(artifacts[entry["artifact"]])
    return Message(
        id=entry["id"],
        version=stored.version,
        at=datetime.fromisoformat(entry["at"]) if "at" in entry else to_datetime(stored.stored_at),
        tokens=entry["tokens"],
        body=body,
        metadata=entry.get("metadata", {}),
        actor_id=entry.get("actor"),
        service=entry.get("service"),
        request_id=entry.get("request"),
        call_ref=entry.get("call"),
        duration=entry.get("duration"),
        content_type=entry.get("content_type"),
        artifact_id=entry.get("artifact"),
    )


def to_datetime(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def to_timestamp(at: datetime | None) -> str | None:
    if at is not None and (not isinstance(at, datetime) or at.utcoffset() is None):
        raise InvalidInput("at must be a datetime with a time zone, such as datetime.now(UTC).")
    return at.isoformat() if at else None
