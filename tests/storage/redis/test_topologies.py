"""Cluster, Sentinel and replicas. The conformance suite runs every operation on a Cluster besides."""

import asyncio
import secrets

import pytest

from ctxwire import ResultQueue, Store, StoreUnavailable, TurnLost, use_token
from tests.support.chat import alice, calling, contents, fill, user
from tests.support.deployments import Cluster, RedisServer, Sentinel
from tests.support.keys import conversation_keys
from tests.support.servers import eventually, free_port, wait_until


async def test_any_one_node_leads_to_the_whole_cluster(cluster, cluster_url):
    async with Store.from_url(f"redis://127.0.0.1:{free_port()},{cluster.nodes[1].address}") as store:
        for n in range(30):
            await alice(store, f"c{n}").append(user("a"))
        assert all(map(conversation_keys, cluster.nodes))
        assert len((await store.conversations()).items) == await store.erase_user(user_id="alice") == 30
    assert not any(map(conversation_keys, cluster.nodes))


async def test_a_write_waits_while_its_slot_moves(cluster, cluster_url, postgres_url):
    async with Store.from_url(cluster_url, archive=postgres_url, archiver=False) as store:
        await fill(alice(store))
        [head] = [key for node in cluster.nodes for key in node.call("KEYS", "*:head")]
        loop, writes = asyncio.get_running_loop(), []

        def midway():
            writes.append(asyncio.run_coroutine_threadsafe(alice(store).append(user("midway")), loop))
            with pytest.raises(TimeoutError):
                writes[0].result(0.3)

        await asyncio.to_thread(cluster.move_slot, cluster.slot(head), midway)
        await asyncio.wrap_future(writes[0])
        await store.flush()
        cluster.flushall()
        assert await contents(alice(store), last=1) == ["midway"]


async def test_a_shard_that_is_down_stops_no_other_from_being_archived(tmp_path, sqlite_url):
    with Cluster(tmp_path, "--cluster-require-full-coverage", "no") as cluster:
        options = {"archive": sqlite_url, "write_through": False, "archiver": False}
        async with Store.from_url(cluster.url, **options, timeout=30) as writer:
            await asyncio.gather(*(alice(writer, f"c{n}").append(user("a")) for n in range(30)))
            # As if it had been killed before it could archive.
            writer._tenants.tiers[0].archiver._entries._has_unlisted = False
        async with Store.from_url(cluster.url, **options) as store:
            lost = len(cluster.nodes[0].call("KEYS", "*:head"))
            cluster.nodes[0].kill()
            with pytest.raises(StoreUnavailable):
                await store.flush()
        async with Store.from_url(sqlite_url) as archive:
            assert len((await archive.conversations()).items) == 30 - lost > 0


@pytest.mark.parametrize(
    "deployment", [Sentinel, lambda folder: Cluster(folder, replicas=1)], ids=["sentinel", "cluster"]
)
async def test_with_a_replica_a_failover_keeps_the_writes_and_the_fence(tmp_path, deployment):
    with deployment(tmp_path) as servers:
        async with Store.from_url(servers.url, timeout=30) as store:
            stalled, successor = alice(store), alice(store)
            async with stalled.turn(), successor.turn(take_over=True):
                await successor.append(user("before"))
                [primary] = [node for node in servers.primaries() if conversation_keys(node)]
                primary.kill()
                await asyncio.gather(successor.append(user("during")), asyncio.to_thread(servers.replace, primary))
                with pytest.raises(TurnLost):
                    await stalled.append(user("stale"))
            assert await contents(successor) == ["before", "during"]


async def test_a_planned_failover_is_followed_while_the_old_primary_still_answers(tmp_path):
    with Sentinel(tmp_path) as servers:
        async with Store.from_url(servers.url + "/2") as store:
            await alice(store).append(user("a"))
            new = servers.replica()
            servers.watcher.call("SENTINEL", "FAILOVER", "main")
            wait_until(lambda: servers.primary() is new)

            async def writes_to_the_new_one():
                before = new.call("INFO", "keyspace")
                await alice(store, f"c{secrets.token_hex()}").append(user("b"))
                return before.split(",")[0] != new.call("INFO", "keyspace").split(",")[0]

            await eventually(writes_to_the_new_one, 3)
            assert "db2:" in new.call("INFO", "keyspace")
            servers.watcher.kill()
            new.call("CLIENT", "KILL", "TYPE", "normal")
            assert await contents(alice(store)) == ["a"]


async def test_a_write_that_no_replica_confirms_is_not_acknowledged_and_not_doubled(redis_url):
    async with Store.from_url(redis_url) as store:
        await alice(store).append(user("a"))
    async with Store.from_url(redis_url, replicas=1, timeout=1.5) as store:
        with pytest.raises(StoreUnavailable, match="0 of the 1 required replicas"):
            await alice(store).append(user("b"))
    async with Store.from_url(redis_url) as store:
        assert await contents(alice(store)) == ["a", "b"]


@pytest.fixture
def replicated(tmp_path):
    with RedisServer(tmp_path) as primary, RedisServer(tmp_path, "--replicaof", "127.0.0.1", primary.port) as replica:
        wait_until(lambda: replica.follows(primary))
        yield primary, replica


def waits(primary):
    return "cmdstat_wait:" in primary.call("INFO", "commandstats")


async def test_by_default_a_write_waits_for_a_replica_for_as_long_as_there_is_one(replicated):
    primary, replica = replicated
    async with Store.from_url(primary.url, timeout=30) as store:
        await alice(store).append(user("a"))
        assert replica.call("LLEN", *replica.call("KEYS", "*:log")) == 1
        replica.pause()
        async with Store.from_url(primary.url, timeout=0.5) as hasty:
            with pytest.raises(StoreUnavailable):
                await alice(hasty).append(user("unconfirmed"), key="k")
            async with Store.from_url(primary.url, replicas=0) as careless:
                await alice(careless).set_state("flag", True)
            with pytest.raises(StoreUnavailable):
                await alice(hasty).update_state("flag", lambda _: True)
        replica.kill()
        await alice(store).append(user("unconfirmed"), key="k")
        assert await contents(alice(store)) == ["a", "unconfirmed"]


async def test_a_user_who_may_not_ask_for_the_role_still_waits(replicated):
    primary, _ = replicated
    primary.call("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all", "-@dangerous")
    async with Store.from_url(f"redis://app:secret@{primary.address}") as store:
        await alice(store).append(user("a"))
        assert waits(primary)
        assert len((await store.conversations(user_id="alice")).items) == 1


async def test_with_an_archive_only_the_queue_waits_for_a_replica(replicated, sqlite_url, keyring):
    primary, _ = replicated
    async with Store.from_url(primary.url, archive=sqlite_url) as store:
        [call] = (await alice(store).append(calling("a"))).tool_calls
        assert not waits(primary)
        with use_token(keyring.mint("c1", user_id="alice")):
            await ResultQueue(store).publish(call, "found")
        assert waits(primary)


async def test_a_server_that_pauses_gets_each_write_once(tmp_path):
    with RedisServer(tmp_path) as server:
        async with Store.from_url(server.url, timeout=2) as store:
            await alice(store).append(user("a"))
            server.pause()
            # Past half the timeout, so that both the first attempt and a retry are waiting for it.
            asyncio.get_running_loop().call_later(1.2, server.resume)
            await alice(store).append(user("b"))
            assert await contents(alice(store)) == ["a", "b"]


async def test_a_url_of_the_wrong_kind_says_which_is_right(tmp_path):
    with Sentinel(tmp_path) as servers:
        for url, cause in {
            servers.watcher.url: r"redis\+sentinel://",
            servers.url.replace("main", "other"): "knows no 'other'",
            "redis://" + ",".join(node.address for node in servers.nodes): "not part of a Cluster",
            servers.replica().url: "read only",
        }.items():
            async with Store.from_url(url, timeout=2) as store:
                with pytest.raises(StoreUnavailable, match=cause):
                    await alice(store).append(user("a"))


async def test_a_password_and_a_socket_file_work(tmp_path_factory):
    socket = tmp_path_factory.mktemp("s") / "r"
    with RedisServer(socket.parent, "--requirepass", "p@ss", "--unixsocket", socket) as server:
        for url in f"unix://:p%40ss@{socket}", f"redis://default:p%40ss@{server.address}?max_connections=2":
            async with Store.from_url(url) as store:
                await alice(store).append(user("a"))
        async with Store.from_url(f"redis://:wrong@{server.address}") as store:
            with pytest.raises(StoreUnavailable, match="Redis failed: invalid username-password"):
                await alice(store).messages()
