"""A conversation's log for people: entries of every kind, also those that a rewind hides."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ctxwire.conversation.log.attachments import put_stand_ins
from ctxwire.conversation.log.entries import Entry, to_datetime
from ctxwire.conversation.log.log import ENTRIES_PER_READ, Log
from ctxwire.conversation.log.reader import spans_over
from ctxwire.conversation.log.rewinds import hidden_edges, is_hidden, rewind_targets, rewinds_until
from ctxwire.counting import as_text
from ctxwire.formats.neutral import Attachment, Body, Call, Format, NeutralMessage, Text
from ctxwire.formats.reader import read
from ctxwire.formats.stored import role_of
from ctxwire.model.fields import DOCUMENT, ENTITY, MARK, SETTINGS
from ctxwire.model.messages import RESULT_ROLES
from ctxwire.model.values import copy_json, from_json
from ctxwire.storage.backend import Page, Read
from ctxwire.storage.codec import unpack
from ctxwire.storage.records import FOREVER, StoredEntry

# A longer result is fetched only to be shown or searched whole.
_PREVIEWED_TOKENS = 1000
# A walk through the log usually ends within a few entries, so it begins with a small read.
_FIRST_STEP = 16


class Asked(NamedTuple):
    """The tool call that a result answers, and the version of the message that made it."""

    version: int
    call: Call


class Passage(NamedTuple):
    """One thing that an entry says. A message of Anthropic's can hold several results, and each is a passage."""

    text: str
    # These two are a result's. `asked` is None if its call was not found.
    call_id: str | None = None
    asked: Asked | None = None


@dataclass(frozen=True, slots=True)
class Row:
    """One entry of the log, with the words in which it is shown."""

    version: int
    id: str
    at: datetime
    entry: Entry
    is_rewound: bool
    # A document's text, if the row was read whole.
    document: str | None = None
    # The call that each of its pieces answers, once `with_tools` has looked for them.
    asked: tuple[Asked | None, ...] = ()

    @property
    def is_message(self) -> bool:
        return bool(self.entry["kind"] == "message")

    @property
    def is_answer(self) -> bool:
        return self.is_message and self.label == "assistant"

    @property
    def document_artifact(self) -> str | None:
        """Where the text is, if this entry loads a document."""
        entry = self.entry
        loads_document = entry["kind"] == "field" and entry["name"].startswith(DOCUMENT) and entry.get("value")
        return entry["value"]["artifact"] if loads_document else None

    @property
    def pieces(self) -> list[NeutralMessage]:
        return read(self._body, self._format) if self.is_message else []

    @property
    def passages(self) -> list[Passage]:
        if not self.is_message:
            return [Passage(self.text if self.document is None else self.document)]
        passages = []
        for index, piece in enumerate(self.pieces):
            text = self.text if self._is_unread_result else piece_text(piece)
            if piece.role in RESULT_ROLES:
                passages.append(Passage(text, piece.call_id, self.asked[index] if self.asked else None))
            else:
                passages.append(Passage(text))
        return passages

    @property
    def label(self) -> str:
        """A message's role, or else what the entry is."""
        if self.entry["kind"] == "field":
            return str(self.entry["name"].partition(":")[0])
        return role_of(self._body, self._format) if self.is_message else str(self.entry["kind"])

    @property
    def _format(self) -> Format:
        format: Format = self.entry.get("format", "chat")
        return format

    @property
    def _body(self) -> Body:
        body: Body = self.entry["message"]
        if "attachments" in self.entry and not self._is_unread_result:
            body = copy_json(body)
            put_stand_ins(body, self.entry["attachments"])
        return body

    @property
    def _is_unread_result(self) -> bool:
        return "artifact" in self.entry and self.entry["message"]["content"] is None

    @property
    def _has_failed(self) -> bool:
        is_flagged = any(piece.is_error for piece in self.pieces)
        return is_flagged or self.entry.get("status") == "error"

    @property
    def is_result(self) -> bool:
        return any(piece.role in RESULT_ROLES for piece in self.pieces)

    @property
    def tokens(self) -> int:
        return int(self.entry.get("tokens", 0)) if self.is_message else 0

    @property
    def writer(self) -> str:
        """The service, and whoever acted for the owner."""
        service = self.entry.get("service") or "unnamed"
        actor = self.entry.get("actor")
        return f"{service} for {actor}" if actor else service

    @property
    def notes(self) -> list[str]:
        entry = self.entry
        holds = {
            "rewound": self.is_rewound,
            "failed": self._has_failed,
            "incomplete": entry.get("metadata", {}).get("incomplete") is True,
            "transient": "transient" in entry,
            "short-lived": "short_lived" in entry,
        }
        return [note for note in holds if holds[note]]

    @property
    def text(self) -> str:
        entry = self.entry
        match entry["kind"]:
            case "message" if self._is_unread_result:
                return f"[a result of {self.tokens:,} tokens]"
            case "message":
                return "\n".join(filter(None, map(piece_text, self.pieces)))
            case "field" if self.document is not None:
                return f"{_field_text(entry['name'], entry['value'])}\n{self.document}"
            case "field":
                return _field_text(entry["name"], entry.get("value"))
            case "summary":
                return f"Of versions {entry['first']} to {entry['last']}:\n{entry['text']}"
            case "rewind":
                return f"Hides the messages after version {entry['to']}."
            case "close":
                return "The conversation was closed."
            case "retention":
                return "Kept for ever." if entry["days"] == FOREVER else f"Kept for {entry['days']} days."
        return as_text(entry.get("metadata", ""))

    def to_dict(self) -> dict[str, Any]:
        place = {"version": self.version, "id": self.id, "rewound": self.is_rewound}
        return {**place, "at": self.at.isoformat(), **self.entry}


class Rows:
    """Reads the history that `page` is of, and raises HistoryChanged if that is gone."""

    def __init__(self, log: Log, page: Page) -> None:
        self.log = log
        self.page = page
        self.latest = page.head["version"]
        self._hidden = hidden_edges(page.head["rewinds"])
        self._rewind_targets = rewind_targets(page.head["rewinds"])

    def was_rewound(self, version: int, as_of: int) -> bool:
        return is_hidden(version, hidden_edges(rewinds_until(self.page.head["rewinds"], as_of)))

    async def between(self, first: int, last: int, *, whole: bool = False) -> list[Row]:
        """Returns the rows from `first` to `last`, both included. Without `whole`, a long result has no text."""
        return [row async for batch in self.batches(first, last, whole=whole) for row in batch]

    async def batches(self, first: int, last: int, *, whole: bool = False) -> AsyncIterator[list[Row]]:
        last = min(last, self.latest)
        for start in range(max(first, 1), last + 1, ENTRIES_PER_READ):
            page = await self.log.read_more(self.page, Read(start - 1, last + 1, ENTRIES_PER_READ))
            rows = list(map(self._row, page.entries))
            results = [row for row in rows if "artifact" in row.entry]
            to_fetch = [row for row in results if whole or row.tokens <= _PREVIEWED_TOKENS]
            contents = await self.log.artifacts(self.page, (row.entry["artifact"] for row in to_fetch))
            for row in to_fetch:
                row.entry["message"]["content"] = contents[row.entry["artifact"]]
            yield await self._with_documents(rows) if whole else rows

    async def following(self, version: int) -> AsyncGenerator[Row, None]:
        """Yields the rows after a version, oldest first. A caller that stops early has read little."""
        step = _FIRST_STEP
        while version < self.latest:
            for row in await self.between(version + 1, version + step):
                yield row
            version += step
            step = min(2 * step, ENTRIES_PER_READ)

    async def preceding(self, version: int, *, whole: bool = False) -> AsyncGenerator[Row, None]:
        """Yields the rows before a version, newest first. A caller that stops early has read little."""
        step = _FIRST_STEP
        while version > 1:
            for row in reversed(await self.between(version - step, version - 1, whole=whole)):
                yield row
            version -= step
            step = min(2 * step, ENTRIES_PER_READ)

    async def at(self, versions: Iterable[int]) -> dict[int, Row]:
        """Returns the rows of these versions, by version."""
        wanted = set(versions)
        rows = [row for span in spans_over(wanted) for row in await self.between(span[0], span[-1])]
        return {row.version: row for row in rows if row.version in wanted}

    async def _with_documents(self, rows: list[Row]) -> list[Row]:
        texts = await self.log.artifacts(self.page, filter(None, (row.document_artifact for row in rows)))
        return [replace(row, document=texts[row.document_artifact]) if row.document_artifact else row for row in rows]

    def _row(self, record: StoredEntry) -> Row:
        entry = unpack(record.body)
        effects = from_json(record.effects or b"{}")
        at = datetime.fromisoformat(entry["at"]) if "at" in entry else to_datetime(record.stored_at)
        # A placeholder such as 0001-01-01T00:00+01:00 has no form in UTC.
        with suppress(OverflowError):
            at = at.astimezone(UTC)
        is_rewound = entry["kind"] in ("message", "summary", "item") and is_hidden(record.version, self._hidden)
        if entry["kind"] == "retention":
            entry["days"] = effects["retention"]
        elif entry["kind"] == "rewind":
            entry["to"] = self._rewind_targets[record.version]
        return Row(record.version, record.id, at, entry, is_rewound)


def piece_text(piece: NeutralMessage) -> str:
    """Returns a message's text, with its calls and a mark for each part that is no text."""
    return "\n".join(filter(None, _lines_of(piece)))


def _lines_of(message: NeutralMessage) -> Iterator[str]:
    for part in message.parts:
        if isinstance(part, Text):
            yield part.text
        elif isinstance(part, Attachment):
            yield f"[{part.kind}]"
        elif isinstance(part, Call):
            yield f"calls {part.name or 'a tool with no name'}({part.arguments or ''})"
        else:
            yield "[reasoning]" if part.is_reasoning else "[a step of the provider's own tool]"


def _field_text(name: str, value: Any) -> str:
    # The names of these are digests.
    short = "" if name.startswith((ENTITY, MARK)) else name.partition(":")[2]
    if value is None or name.startswith(DOCUMENT):
        return f"{short} {'removed' if value is None else 'loaded'}".strip()
    if name == SETTINGS:
        value = {setting: given for setting, given in value.items() if given is not None}
    return f"{short} = {as_text(value)}" if short else as_text(value)
