"""A conversation's status, its retention, and its end."""

import time

from ctxwire.conversation.entries import minted_at
from ctxwire.conversation.log import Log
from ctxwire.conversation.site import Site
from ctxwire.conversation.traced import store_span
from ctxwire.errors import CtxwireError, InvalidInput
from ctxwire.model.header import Retention, Status
from ctxwire.model.identity import Address, Identity
from ctxwire.propagation.context import current_credential
from ctxwire.storage.backend import Erasure
from ctxwire.storage.naming import address_start, address_text, conversation_name, user_key
from ctxwire.storage.records import FOREVER, Head

_MOST_DAYS = 36_525


def status_of(head: Head, now: int) -> Status:
    return "closed" if head["closed"] else "suspended" if head["suspends_at"] <= now else "active"


def to_days(retention: object, error: type[CtxwireError] = InvalidInput) -> int:
    if retention == "forever":
        return FOREVER
    if not isinstance(retention, int) or isinstance(retention, bool) or not 0 <= retention <= _MOST_DAYS:
        raise error(f'A retention is "forever" or whole days from 0 to {_MOST_DAYS:,}, not {retention!r:.40}.')
    return retention


def to_retention(days: int | None) -> Retention | None:
    return "forever" if days == FOREVER else days


async def close(log: Log) -> None:
    if not (head := (await log.existing_head()).head)["closed"]:
        change = log.change()
        change.expect_incarnation = head["incarnation"]
        change.close()
        await log.commit(change)


async def set_retention(log: Log, retention: Retention) -> None:
    change = log.change()
    change.set_retention(to_days(retention))
    await log.commit(change)


async def erase(site: Site, owner: Identity, address: Address | None) -> int:
    """One of the owner's conversations, or all."""
    erasure = Erasure(
        user_key=user_key(owner.tenant_id, owner.user_id),
        name=conversation_name(address) if address else None,
        address_start=address_text(address) if address else address_start(owner.tenant_id, owner.user_id),
        # The caller's own token is earlier than this, also if the gateway's clock is ahead.
        at=max(round(time.time() * 1_000_000), minted_at(current_credential()) or 0),
    )
    with store_span("erase"):
        # Before, so that the backend wipes its traces with the rest, and after, in case it was loaded meanwhile.
        await site.profiles.invalidate(owner)
        erased = await site.backend.erase(erasure)
        await site.profiles.invalidate(owner)
    site.cache.drop(erasure.subject)
    return len(erased)
