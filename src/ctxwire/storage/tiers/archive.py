"""The archive: every conversation, whole, in SQL."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, select

from ctxwire.storage.backend import Erasure, Page, Read, Receipt, Write
from ctxwire.storage.naming import user_key_in
from ctxwire.storage.records import START, WRITE_ID_LENGTH, Tip, commits_in
from ctxwire.storage.sql.catalogue import Catalogue
from ctxwire.storage.sql.rows import HeadRow, Rows, new_head
from ctxwire.storage.sql.schema import entries, erased
from ctxwire.storage.tiers.fences import review_time
from ctxwire.storage.tiers.intake import absorb
from ctxwire.storage.tiers.transfers import TAIL_BYTES, TAIL_ENTRIES, Backlog, Tail, Verdict

# Longer than any write is repeated, and how long an erasure is remembered by its user's key.
_MINUTE = 60_000
# A merge is one transaction, however much has piled up.
_MERGE_SECONDS = 30

_ERASED = select(erased).where(erased.c.incarnation.in_(bindparam("incarnations", expanding=True)))


class Erasures(NamedTuple):
    """For each user with a recent erasure, a value that the next one changes."""

    read_at: int
    marks: Mapping[str, bytes]

    def rule_out(self, name: str, later: "Erasures") -> bool:
        """Whether it is sure that nothing of this conversation's user was erased between the two readings."""
        key = _erasure_key(user_key_in(name))
        is_unchanged = key not in later.marks or later.marks[key] == self.marks.get(key)
        return is_unchanged and later.read_at - self.read_at < _MINUTE / 2


class Archive(Catalogue):
    async def read(self, name: str, read: Read) -> Page | None:
        return await self.transact(lambda rows: (head := locked_head(rows, name)) and rows.page(head, read))

    async def tail(self, name: str) -> tuple[Tail | None, int]:
        """Also returns when the conversation or its user was last erased, or 0."""

        def work(rows: Rows) -> tuple[Tail | None, int]:
            if (head := locked_head(rows, name)) is None:
                return None, rows.erased_at(name)
            # It is about to be in Redis again, so a sweep that found it absent must leave it.
            review_at = max(rows.now + self._timing.idle, review_time(head, fenced=True))
            rows.update(name, archived=True, review_at=review_at)
            return _tail(rows, head), rows.erased_at(name)

        return await self.transact(work)

    async def receipt(self, name: str, write: Write, given: Receipt) -> Receipt | None:
        """Where the archive has the write that Redis gave this receipt for."""
        effects, last_id = write.effects, f"{given.write_id}{len(write.entries) - 1}"
        query = select(entries.c.id, entries.c.version).filter_by(conversation=name)
        searches = [query.filter_by(version=given.version, id=last_id)]
        if "key" in effects:
            searches.append(query.filter_by(key=effects["key"], digest=effects["digest"]))
        # A merge may have moved it.
        searches.append(query.filter_by(id=last_id))

        def work(rows: Rows) -> Receipt | None:
            found = next(filter(None, (rows.execute(search).first() for search in searches)), None)
            return found and Receipt(found.id[:WRITE_ID_LENGTH], found.version)

        return await self.transact(work)

    async def erasures(self, names: Collection[str]) -> Erasures:
        """To be read before a backlog is, and handed in with it."""
        return await self.transact(lambda rows: _erasures(rows, names))

    async def absorb(self, backlogs: Sequence[Backlog], before: Erasures, *, merging: bool = False) -> list[Verdict]:
        def work(rows: Rows) -> list[Verdict]:
            names = [backlog.name for backlog in backlogs]
            rows.lock(names)
            heads = rows.heads_named(names)
            incarnations = [backlog.head["incarnation"] for backlog in backlogs]
            dead = set(rows.execute(_ERASED, {"incarnations": incarnations}).scalars())
            since = _erasures(rows, [name for name in names if name not in heads])

            def judge(backlog: Backlog) -> Verdict:
                name, incarnation = backlog.name, backlog.head["incarnation"]
                if incarnation in dead:
                    return Verdict("erased")
                if name not in heads:
                    # Redis may have lost it just before an erasure, which then had no incarnation to put on record.
                    if not before.rule_out(name, since):
                        return Verdict("again")
                    heads[name] = new_head(name, backlog.address, incarnation, backlog.head["created_at"])
                return absorb(rows, heads[name], backlog, merging=merging)

            verdicts = list(map(judge, backlogs))
            rows.save([head for head in heads.values() if head["version"]])
            return verdicts

        return await self.transact(work, _MERGE_SECONDS if merging else None)

    async def erase(self, erasure: Erasure, incarnations: Collection[str]) -> dict[str, str]:
        """Also bars `incarnations` for good. Returns the incarnation of each conversation that it had."""

        def work(rows: Rows) -> dict[str, str]:
            self.database.lock(rows.connection, exclusive=[erasure.user_key])
            rows.mark(erasure)
            had = {head["name"]: head["incarnation"] for head in rows.delete(erasure.user_key, erasure.name)}
            if dead := [{"incarnation": incarnation} for incarnation in {*incarnations, *had.values()}]:
                rows.execute(self.database.insert(erased).on_conflict_do_nothing(), dead)
            rows.set_lapsing(_erasure_key(erasure.user_key), secrets.token_bytes(8), _MINUTE)
            return had

        return await self.transact(work)


def locked_head(rows: Rows, name: str) -> HeadRow | None:
    rows.lock([name])
    return rows.heads_named([name]).get(name)


def _tail(rows: Rows, head: HeadRow) -> Tail:
    name, column = head["name"], entries.c
    writes = select(column.version, column.id, column.size, column.key, column.digest).filter_by(conversation=name)
    base, base_size = START, 0
    if head["version"] > TAIL_ENTRIES or head["size"] > TAIL_BYTES:
        within = column.version >= head["version"] - TAIL_ENTRIES, column.size >= head["size"] - TAIL_BYTES
        first = rows.execute(writes.where(*within).order_by(column.version).limit(1)).one()
        base, base_size = Tip(first.version, first.id), first.size

    records = rows.records(name, range(base.version + 1, head["version"] + 1))
    keyed = rows.execute(writes.where(column.key.is_not(None)))
    is_recent = column.key.is_(None), column.size.is_not(None), column.stored_at > head["updated_at"] - _MINUTE
    return Tail(
        head["address"],
        head,
        base,
        base_size,
        records,
        {row.key: (Tip(row.version, row.id), row.digest) for row in keyed},
        [Tip(row.version, row.id) for row in rows.execute(writes.where(*is_recent))],
        rows.fields(name, None),
        rows.artifacts(name, [used for commit in commits_in(records) for used in commit.effects.get("artifacts", ())]),
    )


def _erasures(rows: Rows, names: Collection[str]) -> Erasures:
    return Erasures(rows.now, rows.get_lapsing({_erasure_key(user_key_in(name)) for name in names}) if names else {})


def _erasure_key(user_key: str) -> str:
    return f"{user_key}:erasure"
