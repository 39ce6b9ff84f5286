"""Nothing that was under way brings an erased conversation back."""

import pytest

from tests.support.archives import count_rows, late_archiver, stalled
from tests.support.chat import alice, contents, fill, user
from tests.support.keys import conversation_keys
from tests.support.prompts import shelf_of


@pytest.fixture(params=["conversation", "user"])
def erase(request, store):
    return alice(store).erase if request.param == "conversation" else lambda: store.erase_user(user_id="alice")


@pytest.fixture
def assert_gone(store, server, archive):
    async def check():
        await store.flush()
        assert await alice(store).version() == 0
        assert count_rows(archive).keys() <= {"erased", "lapsing"}
        assert conversation_keys(server) == []

    return check


async def test_every_tier_is_emptied(store, conversation, erase, assert_gone):
    await fill(conversation)
    await store.flush()
    await conversation.append(user("not archived yet"))
    assert await erase() == 1
    await assert_gone()


async def test_recorded_prompts_go_too_and_late_ones_are_refused(open_store, conversation, server, erase, assert_gone):
    await fill(conversation)
    async with open_store() as slow:
        shelf = await shelf_of(slow)
        await shelf.keep({"p1": b"archived", "t1": b"text"})
        await slow.flush()
        server.call("SAVE")
        await shelf.keep({"p2": b"on its way"})
        await erase()
        await shelf.keep({"p3": b"late"})
    await assert_gone()
    server.kill()
    server.start()
    async with slow:
        assert await shelf.kept(["p1", "t1"]) == {}
    await assert_gone()


async def test_one_that_is_only_in_the_archive_is_found(store, conversation, server, erase, assert_gone):
    await fill(conversation)
    await store.flush()
    server.call("FLUSHALL")
    assert await erase() == 1
    await assert_gone()


@pytest.mark.parametrize(("redis_loses_it", "hours"), [(False, 1), (True, 0), (True, 1)])
async def test_a_late_archiver_is_refused(
    open_store, conversation, server, clock, erase, assert_gone, redis_loses_it, hours
):
    await fill(conversation)
    async with open_store() as slow, late_archiver(slow):
        if redis_loses_it:
            server.call("FLUSHALL")
        await erase()
        clock.advance(hours=hours)
    await assert_gone()


async def test_a_late_archiver_leaves_a_successor_alone(open_store, store, conversation, server, erase):
    await conversation.append(user("erased"))
    async with open_store() as slow, late_archiver(slow):
        await erase()
        await conversation.append(user("anew"))
    await store.flush()
    server.call("FLUSHALL")
    assert await contents(conversation) == ["anew"]


async def test_a_late_restore_is_refused(open_store, store, conversation, server, erase, assert_gone):
    await fill(conversation)
    await store.flush()
    server.call("FLUSHALL")
    async with (
        open_store() as slow,
        stalled(slow._tenants.tiers[0].redis, "restore", alice(slow).messages()) as reading,
    ):
        await erase()
    assert reading.result() == []
    await assert_gone()


async def test_an_old_snapshot_of_redis_is_refused(store, conversation, server, erase, assert_gone):
    await fill(conversation)
    await store.flush()
    server.call("SAVE")
    await erase()
    server.kill()
    server.start()
    assert await contents(conversation) == []
    await assert_gone()
