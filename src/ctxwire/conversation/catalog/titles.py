"""The title of a conversation that was given none: the start of its first user message."""

from collections.abc import Iterable, Iterator

from ctxwire.conversation.log.entries import to_message
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.log.reader import read_messages
from ctxwire.conversation.log.rewinds import hidden_edges, is_hidden
from ctxwire.formats.stored import Message
from ctxwire.storage.backend import Glance, Page
from ctxwire.storage.codec import unpack

# The first user message is nearly always among so many entries, and is looked for among so many messages.
FIRST_ENTRIES = 6
_FIRST_MESSAGES = 20
# It fits a line of a list.
_LONGEST = 60
_MEMO_BYTES = 500


async def first_words(log: Log, page: Page, opening: Iterable[Message]) -> str:
    """`opening` has any number of the first visible messages. The store is asked only if those do not tell."""
    if not page.head["turns"]:
        return ""
    # Only a rewind can change it.
    key = ("title", str(page.head["rewinds"]))
    title: str | None = _title_among(opening) or log.cache.memo(log.name, page).get(key)
    if title is None:
        read, messages = await read_messages(log, count=_FIRST_MESSAGES)
        title = _title_among(messages)
        if read and (title or len(messages) == _FIRST_MESSAGES):
            log.cache.memo(log.name, read).put(("title", str(read.head["rewinds"])), title or "", _MEMO_BYTES)
    return title or ""


def messages_among(glance: Glance) -> Iterator[Message]:
    hidden = hidden_edges(glance.rewinds)
    for record in glance.entries:
        entry = unpack(record.body)
        if entry["kind"] == "message" and "artifact" not in entry and not is_hidden(record.version, hidden):
            yield to_message(record, entry, {})


def _title_among(messages: Iterable[Message]) -> str | None:
    for message in messages:
        words = " ".join(message.split()[-1].text[: 10 * _LONGEST].split()) if message.role == "user" else ""
        if words:
            return words if len(words) <= _LONGEST else words[: _LONGEST - 1].rstrip() + "…"
    return None
