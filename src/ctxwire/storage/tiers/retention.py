"""Applies retention: deletes archived conversations whose time is up, and keeps only counts."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial

from sqlalchemy import select

from ctxwire.storage.records import DAY, FOREVER
from ctxwire.storage.sql.rows import HeadRow, Rows
from ctxwire.storage.sql.schema import conversations, lapsing, swept
from ctxwire.storage.tiers.archive import Archive, locked_head
from ctxwire.storage.tiers.redis_tier import RedisTier

# From a conversation's address to its days, FOREVER, or None if that cannot be said now.
Rule = Callable[[str], Awaitable[int | None]]

# So many are read in one query, and looked for in Redis together.
_AT_ONCE = 200
# One that the rule cannot judge now is looked at again after an hour.
_UNJUDGED_MILLISECONDS = 3_600_000


async def sweep(redis: RedisTier, archive: Archive, rule: Rule | None) -> int:
    """Returns how many were deleted. With no rule, those with no retention of their own are left as they are."""
    now = await archive.transact(_clear_lapsed)
    due = select(conversations).where(conversations.c.archived, conversations.c.review_at <= now).limit(_AT_ONCE)
    if rule is None:
        due = due.where(conversations.c.retention.is_not(None))
    deleted = 0
    while True:
        heads = await archive.transact(lambda rows: rows.heads(due))
        if not heads:
            return deleted
        in_redis = await redis.in_use([head["name"] for head in heads], now)
        for head in heads:
            until = in_redis.get(head["name"]) or await _end_of_retention(head, rule, now)
            if await archive.transact(partial(_delete_or_put_off, seen=head, until=until, now=now)):
                deleted += 1


def reopen_reviews(rows: Rows) -> None:
    """Makes all that the rule has judged due again."""
    column = conversations.c
    rows.execute(
        conversations.update().where(column.archived, column.retention.is_(None)).values(review_at=column.expires_at)
    )


async def _end_of_retention(head: HeadRow, rule: Rule | None, now: int) -> int | None:
    """Returns until when a conversation that has left Redis is kept. None is for good."""
    days = head.get("retention")
    if days is None and rule:
        days = await rule(head["address"])
    if days is None:
        return now + _UNJUDGED_MILLISECONDS
    if days == FOREVER:
        return None
    return head["updated_at"] + days * DAY


def _clear_lapsed(rows: Rows) -> int:
    rows.execute(lapsing.delete().where(lapsing.c.expires_at <= rows.now))
    return rows.now


def _delete_or_put_off(rows: Rows, seen: HeadRow, until: int | None, now: int) -> bool:
    """Deletes a conversation if `until` has passed, and else sets its next review. Returns whether it deleted."""
    name = seen["name"]
    # It came back meanwhile, or another sweep was quicker.
    if locked_head(rows, name) != seen:
        return False
    if until is None or until > now:
        rows.update(name, review_at=until)
        return False
    rows.delete(seen["user_key"], name)
    counts = {"conversations": 1, "entries": seen["version"], "turns": seen["turns"], "tokens": seen["tokens"]}
    insert = rows.database.insert(swept).values(day=datetime.fromtimestamp(now / 1000, UTC).date(), **counts)
    added = {column: swept.c[column] + count for column, count in counts.items()}
    rows.execute(insert.on_conflict_do_update(index_elements=["day"], set_=added))
    return True
