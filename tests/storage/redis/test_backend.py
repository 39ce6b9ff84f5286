import asyncio
import json
import socket
import time

import pytest
from redis.crc import key_slot

from ctxwire import Document, Store, StoreUnavailable
from tests.support.chat import alice, calling, contents, fill, orders, result, user
from tests.support.deployments import RedisServer
from tests.support.keys import conversation_keys
from tests.support.servers import eventually, free_port, lossy_proxy


@pytest.fixture
def urls(redis_url):
    return {"url": redis_url}


async def test_a_lost_reply_leaves_one_copy_and_the_turn_with_its_holder(redis_url, redis_server):
    async with lossy_proxy(redis_server.port) as (port, to_lose), Store.from_url(f"redis://127.0.0.1:{port}") as store:
        conversation = alice(store)
        async with conversation.turn():
            await conversation.append(user("loads the scripts"))

        to_lose += [b"acquire", b"second", b"counter"]
        async with conversation.turn():
            done = await conversation.append(user("second"), expect_version=1)
            to_lose[0] = b'"kind":"field"'
            assert await conversation.update_state("counter", lambda n: n + 1, default=0) == 1
        assert not to_lose
        assert (done.version, done.replayed) == (2, False)
        assert await contents(conversation) == ["loads the scripts", "second"]
        assert await conversation.state() == {"counter": 1}


async def test_each_of_many_callers_gets_its_own_reply_though_others_leave(store):
    conversations = [alice(store, f"c{number}") for number in range(60)]
    await asyncio.gather(*(each.append(user(each.id * 20_000)) for each in conversations))
    reads = [asyncio.create_task(each.header()) for each in conversations]
    await asyncio.sleep(0)
    for read in reads[::3]:
        read.cancel()
    await asyncio.wait(reads)
    stayed = [each for number, each in enumerate(conversations) if number % 3]
    assert [read.result().title[:3] for read in reads if not read.cancelled()] == [(each.id * 2)[:3] for each in stayed]


async def test_a_dead_server_is_unavailable_and_not_empty_and_may_come_back(tmp_path):
    port = free_port()
    async with Store.from_url(f"redis://:hunter2@127.0.0.1:{port}", timeout=0.2) as store:
        for read in (alice(store).header, alice(store).messages):
            with pytest.raises(StoreUnavailable) as raised:
                await read()
            assert "hunter2" not in str(raised.value)

    with RedisServer(tmp_path) as server:
        async with Store.from_url(server.url, timeout=30) as store:
            await alice(store).append(user("lost with the server"))
            server.kill()
            writing = asyncio.create_task(alice(store).append(user("waits for the restart")))
            await asyncio.sleep(0)
            await asyncio.to_thread(server.start)
            assert (await writing).version == 1


async def test_a_server_that_never_answers_is_unavailable():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        async with Store.from_url(f"redis://127.0.0.1:{silent.getsockname()[1]}") as store:
            with pytest.raises(StoreUnavailable, match="for 4 seconds: It did not answer"):
                await alice(store).messages()


async def test_flushed_scripts_are_loaded_again(conversation, raw_redis):
    await conversation.append(user("a"))
    raw_redis.script_flush()
    assert (await conversation.append(user("b"))).version == 2


async def test_a_full_server_refuses_a_write_whole_and_still_reads(conversation, raw_redis):
    await conversation.append(user("a"))
    raw_redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(StoreUnavailable, match="maxmemory"):
            await conversation.append(user("b"))
        assert await contents(conversation) == ["a"]
    finally:
        raw_redis.config_set("maxmemory", 0)


async def test_with_a_ttl_all_keys_have_one_deadline_which_a_read_moves(redis_url, redis_server, clock):
    def deadlines():
        keys = conversation_keys(redis_server)
        assert len(keys) == 6
        return {redis_server.call("PEXPIRETIME", key) for key in keys}

    async with Store.from_url(redis_url, ttl=3600, clock=clock) as store:
        await alice(store).append(user("a"), key="k")
        await alice(store).add_documents(Document("d", "text"))
        [first] = deadlines()
        assert 0 < first - time.time() * 1000 <= 3660_000

        # The store's clock moves on and Redis's does not, so the keys are aged by hand.
        clock.advance(minutes=50)
        for key in conversation_keys(redis_server):
            redis_server.call("PEXPIREAT", key, first - 3000_000)
        await alice(store).messages(last=1)
        [second] = deadlines()
        assert second >= first - 60_000


async def test_by_default_no_key_has_a_deadline(conversation, raw_redis):
    await fill(conversation)
    await conversation.set_retention("forever")
    await conversation.assemble(budget=8000)
    assert {raw_redis.ttl(key) for key in raw_redis.scan_iter()} == {-1}


async def test_keys_carry_the_format_and_one_hash_tag_and_no_id(store, raw_redis, redis_server):
    conversation = store.conversation("visible", user_id="{visible}", tenant_id="visible")
    async with conversation.turn():
        await conversation.add_documents(Document("d", "text"))
        own = [key.encode() for key in conversation_keys(redis_server)]
    assert len(own) == 6
    assert len(set(map(key_slot, own))) == 1
    assert all(key.startswith(b"ctxwire:1:{") and b"visible" not in key for key in raw_redis.scan_iter())


async def test_a_large_result_is_stored_once_compressed_and_outside_the_log(conversation, raw_redis):
    payload = json.dumps(orders())
    await conversation.append(calling("a", "b"), result("a", payload), result("b", payload))
    [artifact] = raw_redis.hvals(*raw_redis.keys("*:artifacts"))
    assert len(artifact) < len(payload) / 3
    assert sum(map(len, raw_redis.lrange(*raw_redis.keys("*:log"), 0, -1))) < 1000


async def test_a_write_is_one_call(conversation, raw_redis):
    await conversation.append(user("loads the script"))
    raw_redis.config_resetstat()
    await conversation.append(user("a"), user("b"), key="k", rewind_to=0)
    assert raw_redis.info("commandstats")["cmdstat_evalsha"]["calls"] == 1


async def test_connections_close_with_their_loop_or_their_store(redis_url, raw_redis):
    async def none_is_open():
        return not any(client["name"] == "counted" for client in raw_redis.client_list())

    store = Store.from_url(f"{redis_url}?client_name=counted&decode_responses=true")
    await asyncio.to_thread(asyncio.run, alice(store).append(user("a")))
    await eventually(none_is_open)
    assert await asyncio.gather(*(contents(alice(store)) for _ in range(300))) == [["a"]] * 300
    assert not await none_is_open()
    await store.close()
    await eventually(none_is_open)


async def test_the_head_names_its_owner(store, raw_redis):
    await store.conversation("c1", user_id="alice", tenant_id="acme", app_id="shop").append(user("a"))
    stored = raw_redis.hget(*raw_redis.keys("*:head"), "address")
    assert json.loads(stored) == ["acme", "alice", "shop", None, "c1"]


async def test_the_calls_of_one_tick_share_a_connection_and_a_packet(store, raw_redis):
    await alice(store).append(user("loads the script"))
    raw_redis.config_resetstat()
    done = await asyncio.gather(*(alice(store).append(user("a")) for _ in range(500)))
    assert [each.version for each in done] == list(range(2, 502))
    stats = raw_redis.info("stats")
    assert stats["total_connections_received"] == 0
    assert stats["total_reads_processed"] < 100


async def test_the_ids_of_writes_with_no_key_do_not_pile_up(conversation, raw_redis, clock):
    for _ in range(10):
        await conversation.append(user("a"))
        clock.advance(61)
    assert raw_redis.zcard(*raw_redis.keys("*:recent")) == 2
