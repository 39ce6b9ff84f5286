import asyncio
import subprocess
import sys
from contextlib import contextmanager

import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from ctxwire import Store, StoreUnavailable
from ctxwire.storage.sql import schema
from tests.support.archives import count_rows, run_sql
from tests.support.chat import alice, contents, user
from tests.support.deployments import PgBouncer
from tests.support.servers import eventually


@contextmanager
def down(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


async def test_while_the_archive_is_down_redis_serves_what_it_has_and_lets_nothing_go(
    postgres, postgres_url, redis_url, raw_redis, clock, caplog
):
    options = {"archive": postgres_url, "write_through": False, "timeout": 2.5, "clock": clock}
    async with Store.from_url(redis_url, **options | {"timeout": 30}) as store:
        await alice(store).append(user("a"))
        await store.flush()
        with down(postgres):
            async with Store.from_url(redis_url, **options) as closing:
                await alice(closing).append(user("b"))
            assert "stay in Redis" in caplog.text
            clock.advance(hours=24 * 30)
            assert await contents(alice(store)) == ["a", "b"]
            # Never "no such conversation", which only the archive could say.
            async with Store.from_url(redis_url, **options | {"write_through": True}) as strict:
                calls = alice(strict, "c2").messages(), alice(strict, "c2").append(user("c")), alice(strict).erase()
                for error in await asyncio.gather(*calls, alice(strict).append(user("c")), return_exceptions=True):
                    assert isinstance(error, StoreUnavailable)
                    assert "PostgreSQL" in str(error)

        async def caught_up():
            return count_rows(postgres_url)["entries"] == 3

        await eventually(caught_up)


@pytest.mark.parametrize(("old", "new"), [("/db", "/missing"), ("ctxwire@", "nobody:hunter2@")])
async def test_a_wrong_database_or_login_is_named(postgres_url, redis_url, old, new):
    async with Store.from_url(redis_url, archive=postgres_url.replace(old, new)) as store:
        with pytest.raises(StoreUnavailable, match=r"^PostgreSQL: .*does not exist") as raised:
            await alice(store).messages()
    assert "hunter2" not in str(raised.value)


async def test_a_held_lock_is_a_timeout_and_callers_wait_for_connections(postgres_url, redis_url):
    async with Store.from_url(redis_url, archive=postgres_url, timeout=30) as store:
        assert await asyncio.gather(*(contents(alice(store, f"c{n}")) for n in range(100))) == [[]] * 100
    async with Store.from_url(redis_url, archive=postgres_url, timeout=0.5) as store:
        with psycopg.connect(postgres_url) as other:
            other.execute("LOCK TABLE ctxwire_conversations")
            with pytest.raises(StoreUnavailable, match=r"for 0\.5 seconds"):
                await alice(store).messages()


@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
async def test_the_migrations_make_the_schema_once_and_leave_the_apps_own_alone(request, redis_url, kind):
    url = request.getfixturevalue(f"{kind}_url")
    run_sql(url, "CREATE TABLE alembic_version AS SELECT 'mine' AS version_num")
    stores = [Store.from_url(redis_url, archive=url, timeout=30) for _ in range(4)]
    await asyncio.gather(*(alice(store).messages() for store in stores))
    await asyncio.gather(*(store.close() for store in stores))

    assert run_sql(url, f"SELECT * FROM alembic_version, {schema.REVISION_TABLE}") == [("mine", schema.REVISION)]
    run_sql(url, "DROP TABLE alembic_version")
    with sa.create_engine(
        url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool
    ).connect() as database:
        context = MigrationContext.configure(database, opts={"version_table": schema.REVISION_TABLE})
        assert compare_metadata(context, schema.metadata) == []


def test_a_missing_driver_names_its_extra():
    program = (
        "import sys, ctxwire; sys.modules['psycopg'] = None; ctxwire.Store.from_url(sys.argv[1], archive=sys.argv[2])"
    )
    done = subprocess.run([sys.executable, "-c", program, "redis://", "postgres://"], capture_output=True, text=True)
    assert 'pip install ".[postgres]"' in done.stderr


@pytest.mark.parametrize("write_through", [True, False])
async def test_behind_a_pooler_in_transaction_mode_every_write_is_stored(
    postgres, redis_url, tmp_path, caplog, write_through
):
    async def write(number):
        for step in range(25):
            await alice(store, f"c{number}-{step // 3}").append(user("a"))

    direct = postgres.new_database()
    with PgBouncer(tmp_path, postgres) as pooler:
        archive = pooler.in_front_of(direct)
        async with Store.from_url(redis_url, archive=archive, write_through=write_through, timeout=30) as store:
            await asyncio.gather(*map(write, range(4)))
    assert count_rows(direct)["entries"] == 100
    assert not caplog.records
    assert "prepared statement" not in postgres.log.read_text()
