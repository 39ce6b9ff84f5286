import asyncio
import json
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from ctxwire import Document, Store, StoreUnavailable
from tests.support.chat import contents, expiring, user


@pytest.fixture
def urls(sqlite_url):
    return {"url": sqlite_url}


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as connection:
        yield connection


async def test_a_write_waits_for_a_lock_but_not_for_ever(open_store, conversation, database):
    await conversation.append(user("a"))
    database.execute("BEGIN IMMEDIATE")
    waiting = asyncio.create_task(conversation.append(user("b")))
    async with open_store(timeout=1) as hasty:
        with pytest.raises(StoreUnavailable, match="unavailable for 1 seconds"):
            await hasty.conversation("c1", user_id="alice").append(user("refused"))
    assert not waiting.done()
    database.execute("COMMIT")
    await waiting
    assert await contents(conversation) == ["a", "b"]


@expiring
async def test_new_conversations_clear_expired_ones_away(conversation, store, clock, database):
    await conversation.append(user("a"), user("b"))
    await conversation.add_documents(Document("d", "text"))
    clock.advance(hours=25)
    await store.conversation("c2", user_id="bob").append(user("c"))
    tables = ("conversations", "entries", "fields", "artifacts")
    counts = [database.execute(f"SELECT count(*) FROM ctxwire_{name}").fetchone()[0] for name in tables]
    assert counts == [1, 1, 0, 0]


async def test_a_newer_format_is_refused(conversation, store, database):
    await conversation.append(user("a"))
    await store.close()
    database.execute("UPDATE ctxwire_revision SET version_num = '99'")
    with pytest.raises(StoreUnavailable, match=r"revision 99.*Upgrade"):
        await conversation.messages()


@pytest.mark.parametrize(("name", "cause"), [("missing/store.db", "unable to open"), ("notes.txt", "not a database")])
async def test_a_wrong_file_is_named_and_left_alone(tmp_path, name, cause):
    (tmp_path / "notes.txt").write_text("precious " * 100)
    async with Store.from_url(f"sqlite:///{tmp_path}/{name}") as store:
        with pytest.raises(StoreUnavailable, match=f"{name}: .*{cause}"):
            await store.conversation("c1", user_id="alice").messages()
    assert (tmp_path / "notes.txt").read_text() == "precious " * 100


def test_a_store_crosses_a_fork_only_when_closed(sqlite_url):
    program = """
import asyncio, os, sys, ctxwire
store = ctxwire.Store.from_url(sys.argv[1])
conversation = store.conversation("c1", user_id="alice")
asyncio.run(conversation.set_state("a", 1))
for _ in range(2):
    if os.fork() == 0:
        try:
            print(asyncio.run(conversation.state()), flush=True)
        except ctxwire.InvalidConfig as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
    asyncio.run(store.close())
"""
    done = subprocess.run([sys.executable, "-c", program, sqlite_url], capture_output=True, text=True, check=True)
    while_open, once_closed = done.stdout.splitlines()
    assert "Close it before the fork" in while_open
    assert once_closed == "{'a': 1}"


async def test_the_head_names_its_owner(store, database):
    await store.conversation("c1", user_id="alice", tenant_id="acme", app_id="shop").append(user("a"))
    [stored] = database.execute("SELECT address FROM ctxwire_conversations").fetchone()
    assert json.loads(stored) == ["acme", "alice", "shop", None, "c1"]


async def test_a_commit_waits_for_the_disk_and_a_read_writes_nothing(store, conversation, tmp_path):
    await conversation.append(user("a"))
    database = store._tenants.routed[None].logs.backend.database
    assert await database.transact(lambda connection: connection.exec_driver_sql("PRAGMA synchronous").scalar()) == 2
    log = (tmp_path / "store.db-wal").read_bytes()
    await conversation.messages()
    assert (tmp_path / "store.db-wal").read_bytes() == log


@pytest.mark.parametrize("role", ["store", "archive"])
async def test_erased_text_is_in_none_of_the_files(sqlite_url, redis_url, tmp_path, role):
    def stored():
        return b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))

    # Erasing makes SQLite move the rows of other users between pages, which leaves stale copies of them.
    chance = random.Random(1)
    users = [f"secret-{n:02d}" for n in range(30)]
    options = {"url": sqlite_url} if role == "store" else {"url": redis_url, "archive": sqlite_url}
    async with Store.from_url(**options, timeout=30) as store:
        for name in chance.choices(users, k=300):
            texts = [f"{name} {'a' * chance.choice([20, 100, 300, 800])}" for _ in range(2)]
            await store.conversation("c1", user_id=name).append(*map(user, texts))
        for name in users:
            assert name.encode() in stored()
            await store.erase_user(user_id=name)
            assert name.encode() not in stored()


async def test_an_erasure_that_a_reader_holds_up_says_so_and_can_be_repeated(
    open_store, conversation, database, tmp_path
):
    await conversation.append(user("secret"))
    database.execute("BEGIN")
    database.execute("SELECT * FROM ctxwire_entries").fetchall()
    async with open_store(timeout=2) as hasty:
        with pytest.raises(StoreUnavailable, match="keeps a transaction open"):
            await hasty.erase_user(user_id="alice")
    database.execute("COMMIT")
    await conversation.erase()
    assert b"secret" not in b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))
