"""A conversation's status, its retention, and its closing."""

from ctxwire.conversation.log.log import Log
from ctxwire.errors import CtxwireError, InvalidInput
from ctxwire.model.header import Retention, Status
from ctxwire.storage.records import FOREVER, Head

# A hundred years.
_MOST_DAYS = 36_525


def status_of(head: Head, now: int) -> Status:
    if head["closed"]:
        return "closed"
    return "suspended" if head["suspends_at"] <= now else "active"


def to_days(retention: object, error: type[CtxwireError] = InvalidInput) -> int:
    """Returns a retention as it is stored, or raises `error` if it has the wrong form."""
    if retention == "forever":
        return FOREVER
    if not isinstance(retention, int) or isinstance(retention, bool) or not 0 <= retention <= _MOST_DAYS:
        raise error(f'A retention is "forever" or whole days from 0 to {_MOST_DAYS:,}, not {retention!r:.40}.')
    return retention


def to_retention(days: int | None) -> Retention | None:
    return "forever" if days == FOREVER else days


async def close(log: Log) -> None:
    page = await log.existing_head()
    while page.head["closed"]:
        if await log.wait_until_durable(page):
            return
        page = await log.existing_head()
    change = log.change()
    change.expect_incarnation = page.head["incarnation"]
    change.close()
    await log.commit(change)


async def set_retention(log: Log, retention: Retention) -> None:
    change = log.change()
    change.set_retention(to_days(retention))
    await log.commit(change)
