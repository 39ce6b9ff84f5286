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

_AT_ONCE = 200
_HOUR = 3_600_000


async def sweep(hot: RedisTier, archive: Archive, rule: Rule | None) -> int:
    """Returns how many were deleted. With no rule, those with no retention of their own are left as they are."""
    now = await archive.transact(_clear_lapsed)
    due = select(conversations).where(conversations.c.archived, conversations.c.review_at <= now).limit(_AT_ONCE)
    if rule is None:
        due = due.where(conversations.c.retention.is_not(None))
    deleted = 0
    while heads := await archive.transact(lambda rows: rows.heads(due)):
        in_redis = await hot.in_use([head["name"] for head in heads], now)
        for head in heads:
            days, until = head.get("retention"), in_redis.get(head["name"])
            if until is None:
                if days is None and rule:
                    days = await rule(head["address"])
                until = now + _HOUR if days is None else None if days == FOREVER else head["updated_at"] + days * DAY
            deleted += await archive.transact(partial(_keep_until, seen=head, until=until, now=now))
    return deleted


def reopen_reviews(rows: Rows) -> None:
    """Makes all that the rule has judged due again."""
    column = conversations.c
    rows.execute(
        conversations.update().where(column.archived, column.retention.is_(None)).values(review_at=column.expires_at)
    )


def _clear_lapsed(rows: Rows) -> int:
    rows.execute(lapsing.delete().where(lapsing.c.expires_at <= rows.now))
    return rows.now


def _keep_until(rows: Rows, seen: HeadRow, until: int | None, now: int) -> bool:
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
