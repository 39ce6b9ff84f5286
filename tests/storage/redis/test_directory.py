"""Finding one user's conversations in Redis."""

import asyncio

import pytest

from ctxwire import ConversationNotFound, Store, current_conversation, use_token
from tests.support.archives import stalled
from tests.support.chat import alice, user
from tests.support.deployments import RedisServer
from tests.support.keys import conversation_keys


@pytest.fixture(params=["alone", "archived"])
def urls(request, redis_url, sqlite_url):
    return {"url": redis_url, "archive": sqlite_url if request.param == "archived" else None}


def redis_of(store):
    backend = store._tenants.routed[None].logs.backend
    return getattr(backend, "redis", backend)


async def listed(store):
    return sorted(item.conversation_id for item in (await store.conversations(user_id="alice")).items)


async def test_listing_and_erasing_cost_the_same_however_many_others_there_are(open_store, raw_redis):
    async def commands_for_alice():
        await alice(store).append(user("a"))
        raw_redis.config_resetstat()
        assert await listed(store) == ["c1"]
        assert await store.erase_user(user_id="alice") == 1
        counts = {name: stats["calls"] for name, stats in raw_redis.info("commandstats").items()}
        # That is asked when the last answer has aged.
        counts.pop("cmdstat_role", None)
        return counts

    async with open_store(archiver=False) as store:
        # Pruning would add calls of its own, at random.
        redis_of(store).directory._start_pruning = lambda _: None
        await commands_for_alice()
        alone = await commands_for_alice()
        await asyncio.gather(*(store.conversation("c", user_id=f"user{n}").append(user("b")) for n in range(200)))
        assert await commands_for_alice() == alone
    assert "cmdstat_scan" not in alone


async def test_an_evicted_directory_is_made_again(store, raw_redis, redis_server):
    await alice(store).append(user("a"))
    raw_redis.delete(*raw_redis.keys("*:directory"))
    await alice(store, "c2").append(user("b"))
    assert await listed(store) == ["c1", "c2"]
    raw_redis.delete(*raw_redis.keys("*:directory"))
    assert await store.erase_user(user_id="alice") == 2
    assert conversation_keys(redis_server) == []


async def test_a_directory_that_a_restart_may_have_set_back_is_made_again(tmp_path):
    with RedisServer(tmp_path) as server:
        async with Store.from_url(server.url, timeout=30) as store:
            await alice(store).append(user("a"))
            for key in server.call("KEYS", "*:directory"):
                server.call("ZREMRANGEBYLEX", key, "[#", "+")
            assert await listed(store) == []
            server.call("SAVE")
            server.kill()
            server.start()
            assert await listed(store) == ["c1"]


async def test_expired_conversations_are_pruned_and_others_stay(store, raw_redis):
    for name in "c1", "c2":
        await alice(store, name).append(user("a"))
    name = alice(store)._log.name
    raw_redis.delete(*raw_redis.keys(f"*{name}*"))
    for only_copies in raw_redis.keys("*:only-copies"):
        raw_redis.zrem(only_copies, name)
    directory = redis_of(store).directory
    for bucket in range(16):
        await directory.prune(bucket)
    assert await directory.names(name.partition(":")[0]) == [alice(store, "c2")._log.name]


async def test_pruning_keeps_a_wholly_evicted_conversation_within_reach_of_erasure(store, conversation, raw_redis):
    await conversation.append(user("a"))
    raw_redis.delete(*raw_redis.keys(f"*{conversation._log.name}*"))
    for bucket in range(16):
        await redis_of(store).directory.prune(bucket)

    await store.erase_user(user_id="alice")
    assert (await conversation.append(user("anew"))).version == 1


@pytest.mark.parametrize("moment", ["before enrolling", "after enrolling"])
async def test_a_first_write_that_an_erasure_overtakes_is_refused(open_store, store, keyring, redis_server, moment):
    async def write():
        with use_token(token, store=slow), pytest.raises(ConversationNotFound):
            await current_conversation().append(user("late"))

    token = keyring.mint("c1", user_id="alice")
    async with open_store() as slow:
        directory = redis_of(slow).directory
        # A new Redis has no directory yet, so that is looked into once the conversation is enrolled.
        method = "enrol" if moment == "before enrolling" else "_rebuild_if_quick"
        async with stalled(directory, method, write()):
            await store.erase_user(user_id="alice")
    assert conversation_keys(redis_server) == []
