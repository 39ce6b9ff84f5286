"""Adds what Redis holds to the archive, once, whoever else is doing the same."""

import pydantic_core
from sqlalchemy import select

from ctxwire.storage.records import START, Commit, Tip, tip_of
from ctxwire.storage.sql.rows import HeadRow, Rows
from ctxwire.storage.sql.schema import entries
from ctxwire.storage.tiers.fences import is_fenced, review_time
from ctxwire.storage.tiers.transfers import Backlog, Verdict


def absorb(rows: Rows, head: HeadRow, backlog: Backlog, *, merging: bool) -> Verdict:
    """Where the tiers have diverged, only `merging` writes: the archive stands, and the rest goes after it."""
    if not rows.holds(head, backlog.since):
        return Verdict("behind")
    if head["incarnation"] != backlog.head["incarnation"] and not merging:
        return Verdict("diverged")

    was_fenced = is_fenced(head)
    version_before = head["version"]
    by_id, by_key = _writes_after(rows, head, backlog.since)
    # Where the backlog's entries are in the archive, for the rewinds that point at them.
    moved: dict[int, int] = {}
    for commit in backlog.commits:
        key, digest = commit.effects.get("key"), commit.effects.get("digest")
        end = by_id.get(commit.tip.id)
        if not merging and (end or head["version"] + len(commit.records)) != commit.tip.version:
            return Verdict("diverged")
        # A retry whose first attempt Redis had lost, but the archive had not.
        if end is None and key in by_key and by_key[key][1] == digest:
            end = by_key[key][0]
        if end is None:
            rows.add(head, _adapted(commit, moved, key in by_key) if merging else commit, backlog.artifacts)
            end = head["version"]
        moved.update({record.version: record.version + end - commit.tip.version for record in commit.records})

    head["merges"] += merging
    for time in ("updated_at", "expires_at", "suspends_at", "resumed_at"):
        head[time] = max(head[time], backlog.head[time])
    head["archived"] = True
    # Once the log has moved on, no write from before the fence continues it.
    stays_fenced = was_fenced and head["version"] == version_before
    head["review_at"] = review_time(head, fenced=backlog.is_check or stays_fenced)
    return Verdict("stored", head)


def _writes_after(rows: Rows, head: HeadRow, since: Tip) -> tuple[dict[str, int], dict[str | None, tuple[int, str]]]:
    """Usually none. Else another archiver came first, or Redis has rolled back."""
    if tip_of(head) in (since, START):
        return {}, {}
    column = entries.c
    query = select(column.id, column.version, column.key, column.digest).filter_by(conversation=head["name"])
    found = rows.execute(query.where(column.version > since.version, column.size.is_not(None))).all()
    return {row.id: row.version for row in found}, {row.key: (row.version, row.digest) for row in found if row.key}


def _adapted(commit: Commit, moved: dict[int, int], key_is_taken: bool) -> Commit:
    effects = commit.effects.copy()
    if "rewind_to" in effects:
        effects["rewind_to"] = moved.get(effects["rewind_to"], effects["rewind_to"])
    if key_is_taken:
        # By other content. Both writes were acknowledged, so both stay.
        del effects["key"], effects["digest"]
    *earlier, last = commit.records
    return Commit([*earlier, last._replace(effects=pydantic_core.to_json(effects))], effects)
