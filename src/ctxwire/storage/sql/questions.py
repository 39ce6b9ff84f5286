"""The embeddings of questions. They are rows of their conversation, so they go in the transaction that deletes it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sqlalchemy import func, or_, select, tuple_

from ctxwire.storage.backend import Scope
from ctxwire.storage.names import fingerprint
from ctxwire.storage.records import StoredEntry
from ctxwire.storage.sql.rows import Rows
from ctxwire.storage.sql.schema import conversations, embedders, indexed, questions


class Progress(NamedTuple):
    """How far a conversation has come, and up to which version one embedder has seen it."""

    name: str
    incarnation: str
    address: str
    updated_at: int
    version: int
    indexed: int


# A conversation, and the versions of it that one call deals with.
Step = tuple[Progress, range]


class Question(NamedTuple):
    """The embedding of a user message, with the version and the id of its entry."""

    conversation: str
    version: int
    id: str
    vector: bytes


def embedder_id(rows: Rows, probe: bytes, is_same: Callable[[bytes], bool]) -> str:
    """Returns the id of a known embedder whose probe `is_same`, or else a new one."""

    def known() -> str | None:
        found = rows.execute(select(embedders).order_by(embedders.c.id)).all()
        return next((row.id for row in found if is_same(row.probe)), None)

    found = known()
    if found is None:
        # Look again under the lock, since another process may be adding the same embedder.
        rows.database.lock(rows.connection, exclusive=["embedders"])
        found = known()
    if found is None:
        found = fingerprint(probe)
        rows.execute(embedders.insert(), {"id": found, "probe": probe})
    return found


def progress_in(
    rows: Rows, *, scope: Scope, embedder: str, after: Progress | None, behind: bool, limit: int
) -> list[Progress]:
    """Returns a page of a scope's conversations, or with `behind` of those that the embedder has not seen whole.

    The least recently changed come first, so that one which changes meanwhile is met again and not missed.
    """
    column = conversations.c
    reached = func.coalesce(indexed.c.version, 0)
    query = (
        rows.select_in(scope)
        .with_only_columns(column.name, column.incarnation, column.address, column.updated_at, column.version, reached)
        .outerjoin(indexed, (indexed.c.conversation == column.name) & (indexed.c.embedder == embedder))
        .order_by(column.updated_at, column.name)
        .limit(limit)
    )
    if after:
        query = query.where(tuple_(column.updated_at, column.name) > (after.updated_at, after.name))
    if behind:
        query = query.where(reached < column.version)
    return [Progress(*row) for row in rows.execute(query)]


def records_in(rows: Rows, steps: Sequence[Step]) -> dict[str, list[StoredEntry]]:
    return {progress.name: rows.records(progress.name, versions) for progress, versions in steps}


def add_questions(rows: Rows, embedder: str, steps: Sequence[Step], found: Sequence[Question]) -> None:
    """Stores all questions of the steps, except what was erased meanwhile or indexed by another process."""
    names = [progress.name for progress, _ in steps]
    rows.lock(names)
    incarnations = {name: head["incarnation"] for name, head in rows.heads_named(names).items()}
    query = select(indexed).filter_by(embedder=embedder).where(indexed.c.conversation.in_(names))
    before = {row.conversation: row.version for row in rows.execute(query)}
    reached = {}
    for progress, versions in steps:
        leaves_no_gap = before.get(progress.name, 0) + 1 in versions
        if leaves_no_gap and incarnations.get(progress.name) == progress.incarnation:
            reached[progress.name] = versions[-1]
    new = [one for one in found if before.get(one.conversation, 0) < one.version <= reached.get(one.conversation, 0)]
    if new:
        rows.execute(questions.insert(), [{**each._asdict(), "embedder": embedder} for each in new])
    if reached:
        insert = rows.database.insert(indexed)
        rows.execute(
            insert.on_conflict_do_update(
                index_elements=["conversation", "embedder"], set_={"version": insert.excluded.version}
            ),
            [{"conversation": name, "embedder": embedder, "version": version} for name, version in reached.items()],
        )


def questions_in(rows: Rows, embedder: str, steps: Sequence[Step]) -> list[Question]:
    column = questions.c
    wanted = (
        (column.conversation == progress.name) & (column.embedder == embedder) & column.version.between(at[0], at[-1])
        for progress, at in steps
    )
    query = select(column.conversation, column.version, column.id, column.vector).where(or_(*wanted))
    return [Question(*row) for row in rows.execute(query)]
