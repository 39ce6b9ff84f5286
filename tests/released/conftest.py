from contextlib import asynccontextmanager

import psycopg
import pytest

from ctxwire import Store
from tests.released.dumps import NOW, load_redis, load_sqlite


@pytest.fixture
def opened(request, tmp_path, data):
    """Opens a store that holds what is saved in the folder `data`, a minute after that was made."""

    def saved(name):
        return (data / name).read_text("utf-8")

    @asynccontextmanager
    async def open_store(form, clock=lambda: NOW + 60, **options):
        file = tmp_path / "data.db"
        redis = None if form in ("sqlite", "export") else request.getfixturevalue("raw_redis")
        url, archive = request.getfixturevalue("redis_url") if redis else f"sqlite:///{file}", None
        if form == "redis":
            load_redis(redis, saved("store.redis.json"))
        elif form == "sqlite":
            load_sqlite(file, saved("store.sqlite.sql"))
        elif form == "sqlite archive":
            load_sqlite(file, saved("archive.sqlite.sql"))
            archive = f"sqlite:///{file}"
        elif form == "postgres archive":
            # Redis has a write that the archive still lacks.
            load_redis(redis, saved("archive.redis.json"))
            with psycopg.connect(archive := request.getfixturevalue("postgres_url")) as connection:
                connection.execute(saved("archive.postgres.sql"))
        async with Store.from_url(url, archive=archive, clock=clock, timeout=30, **options) as store:
            if form == "export":
                lines = saved("export.jsonl").splitlines()
                assert await store.import_lines(lines) == len(lines)
            yield store

    return open_store
