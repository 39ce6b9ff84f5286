import inspect

import pytest
from redis.asyncio.connection import SSLConnection

from ctxwire import Store, StoreUnavailable
from ctxwire.storage.doctor import examine
from tests.support.certificates import Authority
from tests.support.chat import contents, user
from tests.support.deployments import Cluster, Sentinel
from tests.support.servers import wait_until


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def tls_cluster(tmp_path_factory, authority):
    """It announces 127.0.0.1, and its URL names localhost."""
    with Cluster(tmp_path_factory.mktemp("tls"), certificate=authority.issue("localhost")) as cluster:
        cluster.url = f"rediss://localhost:{cluster.nodes[0].port}?ssl_ca_certs={authority.path}"
        yield cluster


@pytest.fixture
def present(tls_cluster, authority):
    """Gives a certificate and a host name to the nodes that the URL does not name."""

    def present(certificate, hostname=""):
        first, *others = tls_cluster.nodes
        for node in others:
            files = ("tls-cert-file", str(certificate.path), "tls-key-file", str(certificate.path))
            node.call("CONFIG", "SET", *files, "cluster-announce-hostname", hostname)
        announced = [["hostname", hostname] if hostname else []] * 2
        wait_until(lambda: [owner[3] for _, _, owner in sorted(first.call("CLUSTER", "SLOTS"))[1:]] == announced)

    tls_cluster.flushall()
    yield present
    present(authority.issue("localhost"))


async def use_every_shard(url):
    async with Store.from_url(url, timeout=30) as store:
        for number in range(30):
            conversation = store.conversation("c1", user_id=f"user-{number}")
            await conversation.append(user("hi"))
            assert await contents(conversation) == ["hi"]


async def unreachable(url):
    findings = await examine(url, None, 0)
    return [finding.text for finding in findings if finding.text.startswith("It cannot be reached")]


@pytest.mark.parametrize(
    ("certified", "hostname"),
    [("localhost", ""), ("127.0.0.1", ""), ("node.example", "node.example"), ("127.0.0.1", "node.example")],
)
async def test_a_node_may_be_certified_for_the_urls_host_its_address_or_its_announced_name(
    tls_cluster, authority, present, certified, hostname
):
    present(authority.issue(certified), hostname)
    await use_every_shard(tls_cluster.url)
    assert all(node.call("DBSIZE") for node in tls_cluster.nodes)
    assert await unreachable(tls_cluster.url) == []


async def test_a_node_certified_for_another_name_is_refused_with_the_cause_and_the_cure(
    tls_cluster, authority, present
):
    present(authority.issue("other.example"))
    cause = r"is for none of 127\.0\.0\.1, localhost\. .* cluster-announce-hostname"
    with pytest.raises(StoreUnavailable, match=cause):
        await use_every_shard(tls_cluster.url)
    problems = await unreachable(tls_cluster.url)
    assert ["is for none of 127.0.0.1, localhost" in problem for problem in problems] == [True, True]
    assert [node.call("DBSIZE") for node in tls_cluster.nodes[1:]] == [0, 0]


async def test_a_sentinels_primary_is_verified_against_the_urls_host_and_authority(tmp_path, authority):
    with Sentinel(tmp_path, certificate=authority.issue("localhost")) as servers:
        url = f"rediss+sentinel://localhost:{servers.watcher.port}/main?ssl_ca_certs={authority.path}"
        await use_every_shard(url)
        assert await unreachable(url) == []

        replica = servers.replica()
        forged = str(Authority(tmp_path).issue("localhost").path)
        replica.call("CONFIG", "SET", "tls-cert-file", forged, "tls-key-file", forged)
        [problem] = await unreachable(url)
        assert "certificate verify failed" in problem


def test_redis_py_still_has_the_private_method_that_names_the_server():
    advice = "redis-py has changed how it connects. AnnouncedConnection must pass server_hostname in another way."
    assert "_connection_arguments" in inspect.getsource(SSLConnection), advice
