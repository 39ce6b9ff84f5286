"""Recorded prompts follow their conversation to the archive."""

import asyncio
import sys
import threading

import pytest

from ctxwire import Store
from ctxwire.storage.sql.prompts import add_prompts
from ctxwire.storage.tiers import archiver, intake, syncer
from tests.released.dumps import NOW, load_redis
from tests.released.test_data import saved
from tests.support.archives import count_rows, late_archiver, stalled
from tests.support.chat import alice, contents, user
from tests.support.keys import conversation_keys
from tests.support.prompts import shelf_of
from tests.support.servers import PATIENCE, eventually


@pytest.fixture
async def shelf(store, conversation):
    await conversation.append(user("hello"))
    return await shelf_of(store)


async def test_they_are_read_from_both_tiers_in_order(open_store, store, conversation, shelf, server):
    async with open_store() as other:
        await shelf.keep({"pc": b"1", "t": b"text"})
        await (await shelf_of(other)).keep({"pb": b"2", "t": b"text"})
    await store.flush()
    server.call("FLUSHALL")
    await shelf.keep({"pa": b"3"})
    assert list(await shelf.kept()) == ["pc", "pb", "pa"]
    assert server.call("KEYS", "*") == []

    await conversation.messages()
    async with open_store() as other:
        await (await shelf_of(other)).keep({"pd": b"4"})
        assert list(await shelf.kept()) == ["pb", "pa", "pd"]
    assert await shelf.kept(["pc", "pd", "t"]) == {"pd": b"4", "t": b"text"}


@pytest.fixture
def quick_archivers(monkeypatch):
    monkeypatch.setattr(archiver, "_PROMPTS_EVERY", 0.02)
    monkeypatch.setattr(archiver, "_PROMPTS_LEFT_OVER_AFTER", 0.02)


def has_archived(archive, values):
    async def condition():
        counts = await asyncio.to_thread(count_rows, archive)
        return counts.get("prompts") == values

    return eventually(condition)


def expires(server):
    return all(server.call("TTL", key) > 0 for key in conversation_keys(server))


async def test_they_arrive_with_no_flush(open_store, shelf, archive, monkeypatch):
    monkeypatch.setattr(archiver, "_PROMPTS_EVERY", 0.02)
    monkeypatch.setattr(archiver, "_PROMPTS_LEFT_OVER_AFTER", 3600)
    async with open_store(archiver=True) as other:
        await (await shelf_of(other)).keep({"p1": b"record"})
        await has_archived(archive, 1)


async def test_they_outlive_the_process_that_recorded_them(open_store, conversation, server, archive, quick_archivers):
    program = """
import asyncio, os, sys
from ctxwire import Store

async def main():
    store = Store.from_url(sys.argv[1], archive=sys.argv[2], archiver=False)
    conversation = store.conversation("c1", user_id="alice")
    await conversation.append({"role": "user", "content": "hello"})
    await conversation.assemble(budget=100)
    os._exit(0)

asyncio.run(main())
"""
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", program, server.url, archive)
    assert await process.wait() == 0
    assert "prompts" not in count_rows(archive)

    async with open_store(archiver=True) as survivor:
        await alice(survivor, "c2").version()
        await has_archived(archive, 1)
    server.call("FLUSHALL")
    assert (await conversation.replay()).messages == [user("hello")]


async def test_a_stalled_archive_fails_no_call_and_loses_none(store, shelf, server):
    async with late_archiver(store):
        for number in range(4):
            await shelf.keep({f"p{number}": b""}, 4)
        assert len(await shelf.kept()) == 4
    server.call("FLUSHALL")
    assert list(await shelf.kept()) == ["p0", "p1", "p2", "p3"]


async def test_they_suspend_expiry_and_sweeps_until_they_are_archived(store, conversation, shelf, server, clock):
    await conversation.set_retention(0)
    await store.flush()
    await shelf.keep({"p1": b"record"})
    assert {server.call("TTL", key) for key in conversation_keys(server)} == {-1}
    clock.advance(hours=25)
    assert await store._tenants.tiers[0].sweep() == 0
    assert await shelf.kept() == {"p1": b"record"}


async def test_one_that_comes_during_a_round_waits_for_the_next(store, shelf, server):
    await store.flush()
    await shelf.keep({"p1": b"1"})
    async with late_archiver(store):
        await shelf.keep({"p2": b"2"})
    assert not expires(server)
    await store.flush()
    assert expires(server)
    server.call("FLUSHALL")
    assert list(await shelf.kept()) == ["p1", "p2"]


async def test_more_than_one_transaction_takes_are_all_flushed(store, shelf, archive, monkeypatch):
    monkeypatch.setattr(syncer, "_BYTES", 10)
    for number in range(5):
        await shelf.keep({f"p{number}": b"x" * 10, "t": b"text"}, 5)
    await store.flush()
    assert count_rows(archive)["prompts"] == 6


async def test_an_evicted_key_holds_nothing_up_and_hides_no_later_prompt(store, shelf, server):
    await store.flush()
    await shelf.keep({"p1": b"1"})
    async with late_archiver(store):
        server.call("DEL", *server.call("KEYS", "*:prompts"))
        await shelf.keep({"p2": b"2"})
    await store.flush()
    await shelf.keep({"p3": b"evicted"})
    server.call("DEL", *server.call("KEYS", "*:prompts"))
    await store.flush()
    assert expires(server)
    assert server.call("KEYS", "*:unarchived*") == []
    assert list(await shelf.kept()) == ["p1", "p2"]


async def test_they_are_archived_before_a_conversation_that_lacks_a_part_is_restored(
    store, conversation, shelf, server
):
    await conversation.append(*[user("a")] * 1001, key="k")
    await store.flush()
    await shelf.keep({"p1": b"record"})
    server.call("DEL", *server.call("KEYS", "*:keyed"))
    assert await conversation.version() == 1002
    assert await shelf.kept() == {"p1": b"record"}


async def test_a_merge_takes_them_along(store, conversation, shelf, server):
    await store.flush()
    await shelf.keep({"p1": b"1"})
    server.call("SAVE")
    await conversation.append(user("lost by Redis"))
    await store._tenants.tiers[0].archiver.flush_logs(needs=bool)
    server.kill()
    server.start()
    async with stalled(store._tenants.tiers[0].redis, "drop", conversation.version()):
        await shelf.keep({"p2": b"during the merge"})
    assert await contents(conversation) == ["hello", "lost by Redis"]
    assert list(await shelf.kept()) == ["p1", "p2"]


async def test_an_erasure_overtakes_those_on_their_way(store, conversation, shelf, server, archive):
    await store.flush()
    await shelf.keep({"p1": b"record"})
    async with late_archiver(store):
        await conversation.erase()
        assert server.call("KEYS", "*:unarchived*") == []
    assert "prompts" not in count_rows(archive)


@pytest.mark.parametrize("by", ["use", "adoption"])
async def test_those_that_were_never_marked_are_archived_too(store, conversation, server, archive, clock, by):
    async with Store.from_url(server.url, clock=clock) as alone:
        await alice(alone).append(user("hello"))
        await (await shelf_of(alone)).keep({"p1": b"record"})
    if by == "use":
        await conversation.version()
        await store.flush()
    else:
        await store._tenants.tiers[0].adopt()
    assert count_rows(archive)["prompts"] == 1
    assert expires(server)


async def test_those_that_0_1_0_left_in_redis_are_archived(redis_url, raw_redis, archive):
    load_redis(raw_redis, saved("store.redis.json"))
    hashes = raw_redis.keys("*:prompts")
    values = sum(field.startswith(b"value:") for key in hashes for field in raw_redis.hkeys(key))
    async with Store.from_url(redis_url, archive=archive, archiver=False, clock=lambda: NOW + 60) as store:
        await store._tenants.tiers[0].adopt()
    assert count_rows(archive)["prompts"] == values


@pytest.mark.parametrize("archive", ["postgres"], indirect=True)
async def test_writes_go_straight_through_while_prompts_are_archived(open_store, archive, monkeypatch):
    is_storing, may_commit = threading.Event(), threading.Event()

    def add_and_wait(rows, prompts):
        add_prompts(rows, prompts)
        is_storing.set()
        may_commit.wait(PATIENCE)

    async with open_store(write_through=True, timeout=30) as store:
        tiers = store._tenants.tiers[0]
        await alice(store).append(user("a"))
        await (await shelf_of(store)).keep({"p1": b"record"})
        monkeypatch.setattr(tiers.archiver, "now", None)
        await alice(store).append(user("b"))
        monkeypatch.setattr(intake, "add_prompts", add_and_wait)
        archiving = asyncio.create_task(tiers.archiver._prompts.archive_all())
        await asyncio.to_thread(is_storing.wait, PATIENCE)
        try:
            await alice(store).append(user("c"))
        finally:
            may_commit.set()
            await archiving
        await alice(store).append(user("d"))
    assert (count_rows(archive)["prompts"], count_rows(archive)["entries"]) == (1, 4)


async def test_they_share_the_deadline_in_redis_and_are_swept(store, conversation, shelf, server, archive, clock):
    await conversation.set_retention(0)
    await shelf.keep({"p1": b"record"})
    [key] = server.call("KEYS", "*:prompts")
    assert server.call("TTL", key) == -1
    await store.flush()
    assert server.call("PEXPIRETIME", key) == server.call("PEXPIRETIME", key.replace(":prompts", ":head")) > 0
    clock.advance(hours=25)
    assert await store.sweep() == 1
    assert await shelf.kept() == {}
    assert "prompts" not in count_rows(archive)
