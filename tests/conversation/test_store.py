import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctxwire import InvalidConfig, Store
from tests.support.chat import contents, user


def test_a_store_built_with_no_loop_works_in_any(open_store):
    store = open_store()
    conversation = store.conversation("c1", user_id="alice")
    with ThreadPoolExecutor(4) as threads:
        versions = list(threads.map(lambda _: asyncio.run(conversation.append(user("a"))).version, range(12)))
    asyncio.run(store.close())
    assert sorted(versions) == list(range(1, 13))
    assert len(asyncio.run(conversation.messages())) == 12
    asyncio.run(store.close())


async def test_building_and_entering_do_no_io(tmp_path):
    async with Store.from_url(f"sqlite:///{tmp_path}/new.db"), Store.from_url(f"unix://{tmp_path}/no.sock"):
        pass
    assert not list(tmp_path.iterdir())


async def test_processes_that_start_together_lose_no_update(urls, conversation):
    program = """
import asyncio, sys, ctxwire
async def main():
    store = ctxwire.Store.from_url(sys.argv[1], archive=sys.argv[-1] if sys.argv[2:] else None)
    conversation = store.conversation("c1", user_id="alice")
    for _ in range(25):
        await conversation.update_state("n", lambda n: n + 1, default=0)
asyncio.run(main())
"""
    writers = [subprocess.Popen([sys.executable, "-c", program, *filter(None, urls.values())]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert await conversation.state() == {"n": 75}


async def test_the_longest_ttl_works(open_store):
    async with open_store(ttl=36_525 * 24 * 3600) as store:
        await (conversation := store.conversation("c1", user_id="alice")).append(user("a"))
        header = await conversation.header()
    assert (header.expires_at - header.created_at).days == 36_525


async def test_readers_skip_kinds_of_entry_that_they_do_not_know(conversation):
    await conversation.append(user("a"))
    (change := conversation._log.change()).add("from-the-future", {})
    await conversation._log.commit(change)
    assert await contents(conversation, last=1) == ["a"]


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        ("mysql://me:hunter2@db", {}, "redis://"),
        ("localhost:6379", {}, "redis://"),
        (None, {}, "redis://"),
        ("redis://me:hunter2@localhost:port", {}, "Redis URL"),
        ("redis://localhost?colour=red", {}, "colour"),
        ("sqlite://file.db", {}, "sqlite:///"),
        ("sqlite://", {"ttl": 0}, "ttl"),
        ("sqlite://", {"ttl": sys.maxsize}, "100 years"),
        ("sqlite://", {"timeout": 31}, "at most 30"),
        ("sqlite://", {"cache_size": -1}, "cache_size"),
        ("sqlite://", {"replicas": 1}, "for Redis"),
        ("sqlite://", {"redactor": True}, r"Redactor\(\)"),
        ("sqlite://", {"archive": "sqlite:///a.db"}, "behind Redis"),
        ("postgresql://me:hunter2@db/app", {}, "archive="),
        ("redis://me:hunter2/x@localhost", {}, "percent-encoded"),
        ("redis+sentinel://:hunter2@one,two", {}, "name the primary"),
        ("redis://localhost", {"archive": "mysql://me:hunter2@db"}, "postgresql://"),
        ("redis://localhost", {"archive": "postgresql://me:hunter2@db:port/app"}, "postgresql://"),
        ("redis://localhost", {"archive": "sqlite://"}, "file.db"),
        ("redis://localhost", {"write_through": True}, "needs an archive"),
        ("redis://localhost", {"retention": print}, "needs an archive"),
        ("redis://localhost", {"archive": "sqlite:///a.db", "retention": "30d"}, "whole days"),
        ("redis://localhost", {"tenants": {"acme": "redis://:hunter2@other"}}, '"url"'),
        ("redis://localhost", {"tenants": {"a": {"url": "redis://localhost", "archive": "sqlite:///a"}}}, "share"),
    ],
)
def test_wrong_settings_fail_at_start_up(url, options, cause):
    with pytest.raises(InvalidConfig, match=cause) as raised:
        Store.from_url(url, **options)
    assert "hunter2" not in str(raised.value)
