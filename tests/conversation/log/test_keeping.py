"""A store that holds the only copy deletes nothing unless it is asked to."""

import pytest

from tests.support.chat import alice, contents, everything, fill, user

pytestmark = pytest.mark.parametrize("urls", ["redis", "sqlite"], indirect=True)


async def lasts(store, clock, days):
    clock.advance(hours=24 * days)
    return await alice(store, renew=False).version() > 0


async def test_a_conversation_is_there_after_years(store, conversation, clock):
    await fill(conversation)
    await conversation.set_retention("forever")
    await alice(store, "c2").append(user("b"))
    before = await everything(conversation)
    clock.advance(hours=24 * 3650)
    await store.conversation("new", user_id="bob").append(user("c"))
    assert await everything(conversation) == before
    assert await contents(alice(store, "c2")) == ["b"]
    assert (await alice(store, "c2").header()).expires_at.year == 3000
    assert len((await store.conversations(user_id="alice")).items) == 2


async def test_a_service_with_a_ttl_does_not_delete_what_another_keeps(open_store, store, conversation, clock):
    await conversation.append(user("a"))
    async with open_store(ttl=60) as hasty:
        await alice(hasty).append(user("b"))
        assert await lasts(hasty, clock, 30)


async def test_what_a_ttl_has_ended_is_gone_for_a_store_with_none(open_store, store, clock):
    async with open_store(ttl=60) as hasty:
        await alice(hasty).append(user("a"))
    clock.advance(61)
    assert (await store.conversations(user_id="alice")).items == []
    assert await contents(alice(store)) == []


async def test_a_retention_counts_from_the_last_write(open_store, clock):
    async with open_store(retention=30) as store:
        await alice(store).append(user("a"))
        assert await lasts(store, clock, 20)
        await alice(store).append(user("b"))
        assert await lasts(store, clock, 20)
        await alice(store).messages()
        assert await lasts(store, clock, 9)
        assert not await lasts(store, clock, 2)


async def test_a_new_retention_reaches_what_was_kept_for_good_at_its_next_use(open_store, conversation, clock):
    await conversation.append(user("a"))
    async with open_store(retention=30) as store:
        await alice(store).messages()
        assert not await lasts(store, clock, 31)


async def test_a_conversations_own_retention_overrides_the_stores(open_store, store, clock):
    await alice(store).append(user("a"))
    await alice(store).set_retention(365)
    await alice(store).set_retention(7)
    async with open_store(retention=1, ttl=60) as strict:
        await alice(strict, "c2").append(user("b"))
        await alice(strict, "c2").set_retention("forever")
    assert await lasts(store, clock, 6)
    assert not await lasts(store, clock, 2)
    assert await contents(alice(store, "c2")) == ["b"]
