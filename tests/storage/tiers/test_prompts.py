"""Recorded prompts follow their conversation to the archive."""

import asyncio

import pytest

from ctxwire.storage.tiers import courier
from tests.support.archives import count_rows, stalled
from tests.support.chat import user
from tests.support.prompts import shelf_of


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


async def test_they_arrive_with_no_archiver_and_no_flush(shelf, archive, monkeypatch):
    monkeypatch.setattr(courier, "_EVERY", 0.01)
    await shelf.keep({"p1": b"record"})
    async with asyncio.timeout(20):
        while "prompts" not in (counts := await asyncio.to_thread(count_rows, archive)):
            await asyncio.sleep(0.01)
    assert counts["prompts"] == 1


async def test_a_stalled_archive_fills_the_queue_and_fails_no_call(store, shelf, server, monkeypatch, caplog):
    monkeypatch.setattr(courier, "_MOST_WAITING", 2)
    async with stalled(store._tenants.tiers[0].archive, "transact", store.flush()):
        for number in range(4):
            await shelf.keep({f"p{number}": b""}, 4)
        assert len(await shelf.kept()) == 4
    assert caplog.text.count("Too many recorded prompts") == 1
    server.call("FLUSHALL")
    assert list(await shelf.kept()) == ["p0", "p1"]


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
