"""Works out how a conversation stands after a write, with no further read."""

from ctxwire.conversation.runtime.back_to_back import Seen
from ctxwire.storage.backend import Page, Receipt, Write
from ctxwire.storage.records import START, tip_of


def only_appends(write: Write) -> bool:
    """Says whether a write leaves the fields and the rewinds as they are."""
    return "fields" not in write.effects and "rewind_to" not in write.effects


def seen_after(before: Seen, write: Write, receipt: Receipt) -> Seen | None:
    """Returns what a read would find after a write that `only_appends`, or None if another write came between."""
    page = before.page
    if receipt.placed is None or receipt.placed.since != (tip_of(page.head) if page else START):
        return None
    since, head = receipt.placed
    head = head | {"rewinds": page.head["rewinds"] if page else ""}
    now = head["updated_at"]
    records = write.as_commit(since.version, now).records
    return Seen(Page(head, now, True, records, page.fields if page else {}, {}), since if page else None)
