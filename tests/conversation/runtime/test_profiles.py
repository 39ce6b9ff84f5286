import asyncio
from unittest import mock

import pytest

from ctxwire import ConversationNotFound, Identity, InvalidConfig
from tests.support.servers import PATIENCE


class Directory:
    def __init__(self):
        self.asked = []
        self.tier = "silver"
        self.before_answering = lambda: asyncio.sleep(0)

    async def __call__(self, user):
        self.asked.append(user)
        profile = {"tier": self.tier} if user.user_id != "ghost" else None
        await self.before_answering()
        return profile


@pytest.fixture
def lasting_claims():
    """A claim that was left behind then blocks the next load for good, and not only for some seconds."""
    with mock.patch("ctxwire.conversation.runtime.profiles._LOAD_MILLISECONDS", 3_600_000):
        yield


@pytest.fixture
def directory():
    return Directory()


@pytest.fixture
async def loading(open_store, directory):
    async with open_store(profile_loader=directory) as store:
        yield store


def load(store, conversation_id="c1", user_id="alice", **identity):
    return store.conversation(conversation_id, user_id=user_id, **identity).load_profile()


async def test_a_profile_is_copied_into_the_conversation_for_other_services(loading, conversation):
    assert await load(loading) == await load(loading) == {"tier": "silver"}
    header = await conversation.header()
    assert (header.profile, header.version) == ({"tier": "silver"}, 1)
    with pytest.raises(InvalidConfig, match="profile_loader"):
        await conversation.load_profile()


async def test_it_is_cached_for_30_minutes_per_tenant_and_user(loading, directory, clock):
    await load(loading)
    clock.advance(minutes=29)
    await load(loading, "c2", app_id="other")
    await load(loading, tenant_id="acme")
    assert await load(loading, user_id="ghost") is await load(loading, user_id="ghost") is None
    assert directory.asked == [Identity("alice"), Identity("alice", "acme"), Identity("ghost")]
    directory.tier = "gold"
    clock.advance(minutes=2)
    assert await load(loading) == {"tier": "gold"}


async def test_a_crowd_causes_one_load(loading, directory):
    directory.before_answering = lambda: asyncio.sleep(0.1)
    assert await asyncio.gather(*(load(loading, f"c{n}") for n in range(20))) == [{"tier": "silver"}] * 20
    assert len(directory.asked) == 1


async def test_any_process_can_invalidate_it(loading, store, conversation, directory):
    await load(loading)
    directory.tier = "gold"
    await store.invalidate_profile(user_id="alice")
    await load(loading)
    assert (await conversation.header()).profile == {"tier": "gold"}


async def test_an_invalidation_during_a_load_is_not_undone(loading, store, directory):
    directory.before_answering = lambda: store.invalidate_profile(user_id="alice")
    await load(loading)
    directory.tier = "gold"
    assert await load(loading) == {"tier": "gold"}


@pytest.mark.usefixtures("lasting_claims")
async def test_a_failed_load_is_not_cached(loading, directory):
    directory.before_answering = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        await load(loading)
    directory.before_answering = lambda: asyncio.sleep(0)
    async with asyncio.timeout(PATIENCE):
        assert await load(loading) == {"tier": "silver"}


@pytest.mark.usefixtures("lasting_claims")
async def test_a_load_cancelled_as_it_claims_the_cache_blocks_no_other(loading, monkeypatch):
    swap = loading._tenants.routed[None].logs.backend.swap

    async def swap_and_be_cancelled(*arguments):
        monkeypatch.undo()
        await swap(*arguments)
        raise asyncio.CancelledError

    monkeypatch.setattr(loading._tenants.routed[None].logs.backend, "swap", swap_and_be_cancelled)
    with pytest.raises(asyncio.CancelledError):
        await load(loading)
    async with asyncio.timeout(PATIENCE):
        assert await load(loading) == {"tier": "silver"}


async def test_a_profile_that_was_loading_does_not_undo_an_erasure(open_store):
    directory = Directory()
    async with open_store(profile_loader=directory) as store:
        conversation = store.conversation("c1", user_id="alice")
        await conversation.set_state("goal", "refund")
        directory.before_answering = lambda: store.erase_user(user_id="alice")
        with pytest.raises(ConversationNotFound):
            await conversation.load_profile()
        assert await conversation.version() == 0
