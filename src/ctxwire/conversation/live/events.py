"""What a follower is told, and the ids by which it finds its place again."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from ctxwire.errors import InvalidInput
from ctxwire.formats.stored import Message
from ctxwire.storage.records import Tip

# A version, the id of its entry, and in an answer under way the draft's id and the characters so far.
EVENT_ID = r"([0-9]{1,15})(?:\.([A-Za-z0-9_-]{0,24})(?:\.([A-Za-z0-9_-]{12})\.([0-9]{1,9}))?)?"


@dataclass(frozen=True, slots=True)
class Event:
    """An event is one thing that happened in a conversation. Pass its `id` to `follow()` to go on after it.

    Its `kind` is one of these:

    - "chunk": `text` is the next piece of an answer under way. The answer's message follows its last chunk.
    - "message": `message` was stored, and `text` is its text.
    - "discard": the chunks since the last message belong to an answer that was not stored.
    - "rewind": the messages after `version` are hidden or erased.

    For the other kinds, `version` is that of the newest entry that the follower has passed.
    """

    id: str
    kind: Literal["chunk", "message", "discard", "rewind"]
    version: int
    text: str = ""
    message: Message | None = None


class Place(NamedTuple):
    """How far a follower has come: in the log, and by characters in an answer under way."""

    # Its id is empty where only the version is known.
    tip: Tip
    draft_id: str = ""
    offset: int = 0

    @classmethod
    def parse(cls, after: str | int) -> Self:
        found = re.fullmatch(EVENT_ID, str(after)) if isinstance(after, str | int) else None
        if found is None:
            raise InvalidInput(f"after must be an event's id or a version, not {after!r:.60}.")
        version, entry_id, draft_id, offset = found.groups(default="")
        return cls(Tip(int(version), entry_id), draft_id, int(offset or 0))

    def __str__(self) -> str:
        in_draft = f".{self.draft_id}.{self.offset}" if self.draft_id else ""
        return f"{self.tip.version}.{self.tip.id}{in_draft}"
