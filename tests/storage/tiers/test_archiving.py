import asyncio

import pytest

from ctxwire import Document, IdempotencyConflict, InvalidConfig, Store
from ctxwire.storage.tiers import syncer
from tests.support.archives import count_rows, late_archiver
from tests.support.chat import alice, calling, contents, everything, fill, orders, result, user
from tests.support.keys import conversation_keys
from tests.support.servers import eventually


def keys(server, part):
    return server.call("KEYS", f"*:{part}")


def has_archived(archive, entries):
    async def condition():
        return count_rows(archive).get("entries") == entries

    return eventually(condition)


@pytest.mark.parametrize("leaves_by", ["expiry", "loss"])
async def test_a_conversation_that_left_redis_comes_back_whole(store, conversation, server, clock, leaves_by):
    await fill(conversation)
    before = await everything(conversation)
    await store.flush()
    clock.advance(hours=25) if leaves_by == "expiry" else server.call("FLUSHALL")
    store._tenants.routed[None].logs.cache.drop("")

    assert await everything(conversation) == before
    assert await conversation.artifact(before[1][-1].artifact_id) == before[1][-1].content
    repeated = await conversation.append(user("first, 你好\u2028"), key="k", metadata={"intent": "refund"})
    assert (repeated.version, repeated.replayed) == (1, True)
    with pytest.raises(IdempotencyConflict):
        await conversation.append(user("other"), key="k")
    assert (await conversation.append(user("next"))).version == before[0].version + 1


async def test_a_write_brings_it_back_and_a_look_does_not(store, conversation, server):
    await conversation.append(user("a"))
    await store.flush()
    server.call("FLUSHALL")
    assert await contents(alice(store, renew=False)) == ["a"]
    assert await contents(alice(store, "never-written")) == []
    assert conversation_keys(server) == []
    writes = await asyncio.gather(*(conversation.append(user("b")) for _ in range(3)))
    assert sorted(done.version for done in writes) == [2, 3, 4]


async def test_the_app_archives_its_own_writes_and_those_of_a_dead_writer(open_store, conversation, archive):
    await conversation.append(user("by a process with no archiver"))
    async with open_store(archiver=True) as store:
        await alice(store, "c2").append(user("own"))
        await has_archived(archive, 2)


@pytest.mark.parametrize("archiver", [True, False])
async def test_closing_flushes(open_store, archive, archiver):
    tasks_before = asyncio.all_tasks()
    async with open_store(archiver=archiver) as store:
        await alice(store).append(user("a"))
    assert count_rows(archive)["entries"] == 1
    assert asyncio.all_tasks() <= tasks_before


async def test_archivers_at_once_store_each_entry_once(open_store, store, server, caplog):
    async def write(n):
        for step in range(40):
            await alice(store, f"c{n}").append(user(str(step)))

    async def archive_until(done):
        async with open_store() as other:
            while not done.done():
                await other.flush()

    writing = asyncio.gather(*map(write, range(5)))
    await asyncio.gather(*(archive_until(writing) for _ in range(3)))
    await store.flush()
    server.call("FLUSHALL")
    assert [await contents(alice(store, f"c{n}")) for n in range(5)] == [list(map(str, range(40)))] * 5
    assert not caplog.records


async def test_more_conversations_than_one_transaction_takes_are_all_archived(store, server, archive, monkeypatch):
    monkeypatch.setattr(syncer, "_CONVERSATIONS", 3)
    # So that each needs a second round, too.
    monkeypatch.setattr(syncer, "_ENTRIES_PER_CALL", 1)
    for text in "ab":
        await asyncio.gather(*(alice(store, f"c{n}").append(user(text)) for n in range(20)))
    await store.flush()
    assert (count_rows(archive)["entries"], keys(server, "unarchived")) == (40, [])


async def test_a_late_archiver_changes_nothing_that_a_quicker_one_did(open_store, store, conversation, server):
    await conversation.set_state("step", 1)
    async with open_store() as slow, late_archiver(slow):
        await conversation.set_state("step", 2)
        await store.flush()
    server.call("FLUSHALL")
    assert (await conversation.state(), await conversation.version()) == ({"step": 2}, 2)


async def test_unarchived_entries_suspend_expiry(store, conversation, server, clock):
    await fill(conversation)
    parts = conversation_keys(server)
    assert {server.call("PTTL", key) for key in parts} == {-1}
    clock.advance(hours=24 * 365)
    assert len(await conversation.messages()) == 3
    await store.flush()
    assert all(server.call("PTTL", key) > 0 for key in parts)


async def test_redis_keeps_a_tail_and_reads_page_through_the_tiers(open_store, store, conversation, server):
    await fill(conversation)
    start = await everything(conversation)
    for batch in range(25):
        await conversation.append(*(user(f"{batch}.{n}") for n in range(100)))
    await store.flush()
    written = [f"{batch}.{n}" for batch in range(25) for n in range(100)]

    for _ in "trimmed", "restored":
        async with open_store() as other:
            assert await contents(alice(other), last=1200) == written[-1200:]
            assert server.call("LLEN", *keys(server, "log")) == 1000
            assert not keys(server, "artifacts")
            assert await contents(alice(other), first=5, after=1508) == written[1497:1502]
            header, messages, calls, documents = await everything(alice(other))
            assert (messages[:3], calls, documents, header.state) == (*start[1:], start[0].state)
            assert [message.content for message in messages[3:]] == written
            assert (
                await alice(other).append(user("first, 你好\u2028"), key="k", metadata={"intent": "refund"})
            ).replayed
        server.call("FLUSHALL")
    # This cache last saw a version that has left Redis since.
    assert (await contents(conversation))[3:] == written


async def test_the_tail_is_bounded_in_bytes_too(store, conversation, server, monkeypatch):
    for module in "redis_tier", "archive":
        monkeypatch.setattr(f"ctxwire.storage.tiers.{module}.TAIL_BYTES", 1000)
    await conversation.append(user("a"))
    await conversation.append(calling("c"), result("c", str(orders())))
    await store.flush()
    assert not keys(server, "log")
    server.call("FLUSHALL")
    await conversation.append(result("c", str(orders())))
    await store.flush()
    assert await contents(conversation) == ["a", None, str(orders()), str(orders())]


async def test_an_archive_can_be_added_later_and_then_not_be_left_out(open_store, server, clock):
    async with Store.from_url(server.url, clock=clock) as plain, open_store() as store:
        await alice(plain).add_documents(Document("d", "text"))
        await alice(store).append(*[user("a")] * 1001)
        await alice(plain).append(user("through a service with no archive"))
        await store.flush()
        for call in alice(plain).messages, alice(plain).erase:
            with pytest.raises(InvalidConfig, match="archive"):
                await call()
        server.call("FLUSHALL")
        assert (await alice(store).version(), await alice(store).documents()) == (1003, [Document("d", "text")])


async def test_an_archive_file_that_is_opened_as_a_store_loses_nothing(redis_url, sqlite_url, clock):
    async with Store.from_url(redis_url, archive=sqlite_url, clock=clock) as store:
        await alice(store).append(user("a"))
    clock.advance(hours=25)
    async with Store.from_url(sqlite_url, clock=clock) as mistaken:
        await alice(mistaken, "c2").append(user("b"))
        assert await contents(alice(mistaken)) == ["a"]
