"""Adds what Redis holds to the archive, once, whoever else is doing the same."""

from collections.abc import Sequence

import pydantic_core
from sqlalchemy import select

from ctxwire.storage.names import user_key_in
from ctxwire.storage.records import START, Commit, Tip, tip_of
from ctxwire.storage.sql.prompts import NewPrompts, add_prompts, prompts_lock
from ctxwire.storage.sql.rows import HeadRow, Rows, new_head
from ctxwire.storage.sql.schema import entries
from ctxwire.storage.tiers.erasures import RecentErasures, erased_among, recent_erasures
from ctxwire.storage.tiers.fences import is_fenced, review_time
from ctxwire.storage.tiers.transfers import Backlog, Verdict


def absorb(rows: Rows, backlogs: Sequence[Backlog], before: RecentErasures, *, merging: bool) -> list[Verdict]:
    """Stores backlogs, which were read after `before`, and returns a verdict on each.

    A backlog with only prompts neither locks nor changes its conversation's row, so writes go through meanwhile.
    """
    names = [backlog.name for backlog in backlogs]
    with_entries = [backlog.name for backlog in backlogs if not backlog.has_only_prompts]
    prompt_locks = [prompts_lock(backlog.name) for backlog in backlogs if backlog.prompts]
    rows.database.lock(rows.connection, shared=map(user_key_in, names), exclusive=with_entries + prompt_locks)

    heads = rows.heads_named(names)
    erased = erased_among(rows, [backlog.head["incarnation"] for backlog in backlogs])
    after = recent_erasures(rows, [name for name in names if name not in heads])

    def judge(backlog: Backlog) -> Verdict:
        name = backlog.name
        incarnation = backlog.head["incarnation"]
        if incarnation in erased:
            return Verdict("erased")
        if name not in heads:
            # Redis may have lost it just before an erasure, which then had no incarnation to put on record.
            if not before.rule_out(name, after):
                return Verdict("again")
            heads[name] = new_head(name, backlog.address, incarnation, backlog.head["created_at"])
        return _extend_log(rows, heads[name], backlog, merging=merging)

    verdicts = list(map(judge, backlogs))
    rows.save([heads[name] for name in with_entries if name in heads and heads[name]["version"]])
    prompts = {
        backlog.name: NewPrompts(backlog.prompts.prompts, backlog.prompts.most)
        for backlog, verdict in zip(backlogs, verdicts, strict=True)
        if backlog.prompts and verdict.outcome == "stored"
    }
    add_prompts(rows, prompts)
    return verdicts


def _extend_log(rows: Rows, head: HeadRow, backlog: Backlog, *, merging: bool) -> Verdict:
    """Where the tiers have diverged, only `merging` writes: the archive stands, and the rest goes after it."""
    if not rows.holds(head, backlog.since):
        return Verdict("behind")
    if head["incarnation"] != backlog.head["incarnation"] and not merging:
        return Verdict("diverged")
    if backlog.has_only_prompts:
        return Verdict("stored", head)

    was_fenced = is_fenced(head)
    version_before = head["version"]
    by_id, by_key = _writes_after(rows, head, backlog.since)
    # Where the backlog's entries are in the archive, for the rewinds that point at them.
    moved: dict[int, int] = {}
    for commit in backlog.commits:
        key = commit.effects.get("key")
        end = by_id.get(commit.tip.id)
        would_end = end or head["version"] + len(commit.records)
        if would_end != commit.tip.version and not merging:
            return Verdict("diverged")
        if end is None and key in by_key:
            keyed_end, digest = by_key[key]
            # This is a retry whose first attempt Redis had lost, but the archive had not.
            if digest == commit.effects.get("digest"):
                end = keyed_end
        if end is None:
            adapted = _adapt_for_merge(commit, moved, key_is_taken=key in by_key) if merging else commit
            rows.add(head, adapted, backlog.artifacts)
            end = head["version"]
        shift = end - commit.tip.version
        moved.update({record.version: record.version + shift for record in commit.records})

    if merging:
        head["merges"] += 1
    for time in ("updated_at", "expires_at", "suspends_at", "resumed_at"):
        head[time] = max(head[time], backlog.head[time])
    head["archived"] = True
    # Once the log has moved on, no write from before the fence continues it.
    stays_fenced = was_fenced and head["version"] == version_before
    head["review_at"] = review_time(head, fenced=backlog.is_check or stays_fenced)
    return Verdict("stored", head)


def _writes_after(rows: Rows, head: HeadRow, since: Tip) -> tuple[dict[str, int], dict[str | None, tuple[int, str]]]:
    """Returns where the archive's writes after `since` end: by their last id, and with their digest by their key.

    There usually are none. Otherwise another archiver came first, or Redis has rolled back.
    """
    if tip_of(head) in (since, START):
        return {}, {}
    column = entries.c
    query = select(column.id, column.version, column.key, column.digest).filter_by(conversation=head["name"])
    found = rows.execute(query.where(column.version > since.version, column.size.is_not(None))).all()
    by_id = {row.id: row.version for row in found}
    by_key = {row.key: (row.version, row.digest) for row in found if row.key}
    return by_id, by_key


def _adapt_for_merge(commit: Commit, moved: dict[int, int], *, key_is_taken: bool) -> Commit:
    effects = commit.effects.copy()
    if "rewind_to" in effects:
        effects["rewind_to"] = moved.get(effects["rewind_to"], effects["rewind_to"])
    if key_is_taken:
        # Other content has the key. Both writes were acknowledged, so both stay.
        del effects["key"], effects["digest"]
    *earlier, last = commit.records
    return Commit([*earlier, last._replace(effects=pydantic_core.to_json(effects))], effects)
