"""Log entries as they are stored, and how messages become entries and come back."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ctxwire.conversation.log.attachments import put_stand_ins, take_data_out
from ctxwire.errors import InvalidInput
from ctxwire.formats.costs import MessageCounter
from ctxwire.formats.neutral import Body, Format, NeutralMessage
from ctxwire.formats.reader import is_only_text, read
from ctxwire.formats.stored import Answered, Message, original_of, role_of, status_of
from ctxwire.model import limits
from ctxwire.model.limits import check_limit
from ctxwire.model.messages import RESULT_ROLES
from ctxwire.model.values import artifact_id_of, copy_json, to_json
from ctxwire.propagation.signed_identity import Credential
from ctxwire.storage.codec import pack
from ctxwire.storage.names import fingerprint
from ctxwire.storage.records import Effects, StoredEntry

# Below this, storing a repeat again costs less than the second read that an artifact takes.
ARTIFACT_FROM_BYTES = 2**10

Entry = dict[str, Any]

_O200K = MessageCounter()
_NESTED = frozenset({dict, list})


class Author(NamedTuple):
    """Who makes a write, and under which turn and context token."""

    actor: str | None = None
    service: str | None = None
    request: str | None = None
    turn_id: str | None = None
    # Of the context token that it writes under, in microseconds.
    minted_at: int | None = None


def minted_at(credential: Credential | None) -> int | None:
    """Returns when a credential was minted, in microseconds. An unsigned token may not say."""
    return None if credential is None or credential.iat is None else round(credential.iat * 1_000_000)


class Change:
    """What one write adds, and what it expects. Each addition is checked against the limits before any slow work."""

    def __init__(self, author: Author) -> None:
        self.author = author
        self.effects = Effects(size=0)
        self.artifacts: dict[str, bytes] = {}
        self.resumes = False
        self.expect_fields: dict[str, str] = {}
        self.expect_incarnation: str | None = None
        self.draft_id: str | None = None
        self.json_size = 0
        self._entries: list[bytes] = []
        self._messages: dict[int, list[NeutralMessage]] = {}
        # The indexes of the entries that 0.1.0 would misread.
        self._newer: set[int] = set()
        self._content: list[object] = []

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def messages(self) -> list[NeutralMessage]:
        """The last piece of each message that it adds."""
        return [pieces[-1] for pieces in self._messages.values()]

    def add(self, kind: str, details: Mapping[str, Any], what: str = "An entry") -> None:
        """Adds an entry of this kind. `what` names it in the error if it is too large."""
        actor, service, request, *_ = self.author
        entry = {"kind": kind, "actor": actor, "service": service, "request": request, **details}
        encoded = to_json({name: value for name, value in entry.items() if value is not None})
        self._entries.append(self._counted(what, encoded, limits.MESSAGE_BYTES))
        check_limit("The write", len(self._entries), "entries", limits.WRITE_ENTRIES)

    def add_rewind(self, version: int, **details: object) -> None:
        self.effects["rewind_to"] = version
        self._content.append(version)
        self.add("rewind", details)

    def add_message(
        self, message: Body, format: Format = "chat", *, original: str | None = None, **details: object
    ) -> None:
        """Adds a message. `original` is the text that a transient result was made of; only a digest of it is kept."""
        self.stands_for(message if original is None else {"content": original}, details)
        as_read = message
        if not is_only_text(message):
            message, attachments = take_data_out(message, lambda data: self.add_artifact("A file", to_json(data)))
            if attachments:
                details["attachments"] = attachments
                as_read = copy_json(message)
                put_stand_ins(as_read, attachments)
            if attachments or format != "chat":
                self._newer.add(len(self._entries))
        if format != "chat":
            details["format"] = format
        details["message"] = message
        if message.get("role") == "tool":
            content = to_json(message["content"])
            if len(content) >= ARTIFACT_FROM_BYTES:
                details["message"] = {**message, "content": None}
                details["artifact"] = self.add_artifact("A result", content)
        self.add("message", details, "A message")

        pieces = read(as_read, format)
        self._messages[len(self._entries) - 1] = pieces
        if pieces[-1].role == "user":
            self.effects["turns"] = self.effects.get("turns", 0) + 1
        self.resumes = True

    def stands_for(self, message: Body, details: Mapping[str, object]) -> None:
        """Adds to what a retry must repeat. A result is known by its call's ref, and may take another time."""
        call_ref = details.get("call")
        marks = [{name: details[name]} for name in ("status", "transient") if details.get(name)]
        content = message["content"] if call_ref else message
        self._content.append([content, details.get("metadata"), call_ref, *marks])

    def digest(self) -> str:
        """Returns what a retry under the same key must match."""
        return fingerprint(to_json(self._content, sort_keys=True, checked=False))

    def add_artifact(self, what: str, encoded: bytes) -> str:
        """Adds a value that is stored apart from the log, and returns its id."""
        artifact_id = artifact_id_of(self._counted(what, encoded, limits.ARTIFACT_BYTES))
        self.artifacts[artifact_id] = pack(encoded)
        return artifact_id

    def set_field(self, name: str, value: object, *, short_lived: bool = False, **details: object) -> None:
        """Sets a field, or deletes it with None."""
        self.add("field", {**details, "name": name, "value": value, "short_lived": short_lived or None}, "A value")
        self.effects.setdefault("fields", {})[name] = 0 if value is None else len(self._entries)
        self.resumes |= short_lived

    def close(self, **details: object) -> None:
        self.effects["closes"] = True
        self.add("close", details)

    def set_retention(self, days: int, **details: object) -> None:
        self.effects["retention"] = days
        self.add("retention", details)

    def seal(self) -> Sequence[bytes]:
        """Returns the entries as they are stored. It counts their tokens, and completes `effects`."""
        for index, pieces in self._messages.items():
            tokens = sum(map(_O200K.message, pieces))
            self.effects["tokens"] = self.effects.get("tokens", 0) + tokens
            # Spliced into the JSON, since a message is counted only once it is known to be within the limits.
            self._entries[index] = b'%b,"tokens":%d}' % (self._entries[index][:-1], tokens)
        packed = [pack(entry, is_newer=index in self._newer) for index, entry in enumerate(self._entries)]
        self.effects["size"] = sum(map(len, packed))
        if self.artifacts:
            self.effects["size"] += sum(map(len, self.artifacts.values()))
            self.effects["artifacts"] = list(self.artifacts)
        return packed

    def _counted(self, what: str, encoded: bytes, limit: int) -> bytes:
        self.json_size += len(encoded)
        check_limit(what, len(encoded), "bytes as JSON", limit)
        check_limit("The write", self.json_size, "bytes as JSON", limits.WRITE_BYTES)
        return encoded


def to_message(record: StoredEntry, entry: Entry, artifacts: Mapping[str, Any]) -> Message:
    """`artifacts` must have a result's content, if that is stored apart. It takes the entry's body for its own."""
    body = entry["message"]
    if "artifact" in entry:
        body["content"] = artifacts[entry["artifact"]]
    artifact_id = None
    status = None
    if body.get("role") in RESULT_ROLES:
        artifact_id = _original_of(entry)
        status = entry.get("status", "success")
    unread = put_stand_ins(body, entry["attachments"]) if "attachments" in entry else ()
    format = entry.get("format", "chat")
    role = role_of(body, format)
    if role == "tool" and status is None:
        *others, result = read(body, format)
        if not others:
            artifact_id = original_of(result)
            status = status_of(result)
    return Message(
        id=record.id,
        version=record.version,
        at=datetime.fromisoformat(entry["at"]) if "at" in entry else to_datetime(record.stored_at),
        tokens=entry["tokens"],
        role=role,
        format=format,
        shared_body=body,
        is_flat=not unread and _NESTED.isdisjoint(map(type, body.values())),
        unread=unread,
        answered=Answered.of(entry["prompt"]) if "prompt" in entry else None,
        begins_answer="begins_answer" in entry,
        draft_id=entry.get("draft"),
        shared_metadata=entry.get("metadata", {}),
        actor_id=entry.get("actor"),
        service=entry.get("service"),
        request_id=entry.get("request"),
        call_ref=entry.get("call"),
        duration=entry.get("duration"),
        content_type=entry.get("content_type"),
        artifact_id=artifact_id,
        status=status,
        transient="transient" in entry,
    )


def _original_of(entry: Entry) -> str | None:
    """Returns the id of a result's original. One that is in its entry has the id that it would have as an artifact."""
    if "transient" in entry:
        return None
    apart: str | None = entry.get("binary") or entry.get("artifact")
    return apart or artifact_id_of(to_json(entry["message"].get("content"), checked=False))


def to_datetime(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def check_datetime(what: str, at: object) -> datetime:
    if not isinstance(at, datetime) or at.utcoffset() is None:
        raise InvalidInput(f"{what} must be a datetime with a time zone, such as datetime.now(UTC).")
    return at
