"""Looks into an archive, and holds an archiver up at a chosen moment."""

import asyncio
from contextlib import asynccontextmanager

import sqlalchemy as sa

from ctxwire.storage.sql.schema import metadata
from tests.support.servers import PATIENCE


def run_sql(url, statement):
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
    with engine.begin() as connection:
        answer = connection.execute(sa.text(statement))
        return answer.all() if answer.returns_rows else None


def count_rows(url):
    """Of each table that has any, by its name without the prefix."""
    counts = {name[8:]: run_sql(url, f"SELECT count(*) FROM {name}")[0][0] for name in metadata.tables}
    return {name: count for name, count in counts.items() if count}


@asynccontextmanager
async def stalled(owner, method, work):
    """Starts `work`, and runs the block while its first call of `owner.method` is about to be made."""
    original, arrived, go_on = getattr(owner, method), asyncio.Event(), asyncio.Event()

    async def late(*arguments, **options):
        setattr(owner, method, original)
        arrived.set()
        await go_on.wait()
        return await original(*arguments, **options)

    setattr(owner, method, late)
    task = asyncio.create_task(work)
    await asyncio.wait_for(arrived.wait(), PATIENCE)
    try:
        yield task
    finally:
        go_on.set()
        await task


def late_archiver(store):
    """An archiver that has read Redis, and commits only after the block."""
    return stalled(store._tenants.tiers[0].archive, "absorb", store.flush())
