import asyncio
import re
from importlib.resources import files

import httpx
import pytest

from ctxwire import ResultQueue, Store, compress, create_context_server, use_token
from ctxwire.cli.observing import observed
from ctxwire.telemetry.instruments import DECLARED
from ctxwire.telemetry.prometheus import name_of
from tests.proxy.support import ALICE, Service, gateway
from tests.support.chat import alice, calling, user
from tests.support.servers import accepts_connections, eventually, free_port, serve
from tests.telemetry.support import scrape
from tests.test_docs import ROOT

ROUTES = {"routes": [{"prefix": "/orders", "upstream": "http://127.0.0.1:1"}]}
RULES = files("ctxwire.telemetry").joinpath("alerts.yml").read_text()


async def scraped(url):
    return await asyncio.to_thread(scrape, url)


async def test_the_context_server_exposes_all_that_the_alert_rules_name(open_store, sqlite_url, keyring):
    store = open_store(archive=sqlite_url)
    with serve(create_context_server(store, keyring=keyring)) as url:
        compress("word " * 100, budget=50)
        for budget in (100, 1):
            headers = keyring.mint("c1", user_id="alice").headers
            httpx.post(f"{url}/v1/conversation/assemble", json={"budget": budget, "system": "Hi"}, headers=headers)
        exposed = [series.split() for series in scrape(url)]

    selectors = re.findall(r'(ctxwire_\w+)(?:{\w+[=!~]+"(.*?)"})?', RULES)
    assert len(selectors) > RULES.count("- alert:") > 1
    for name, values in selectors:
        assert set(filter(None, values.split("|"))) | {name} <= {w for one in exposed if one[0] == name for w in one}


def test_the_manual_lists_every_metric_and_alert():
    manual = (ROOT / "docs" / "observability.md").read_text("utf-8")
    names = [*map(name_of, DECLARED), *re.findall(r"- alert: (\w+)", RULES)]
    assert [name for name in names if f"`{name}" not in manual] == []


@pytest.mark.parametrize("front", ["redis_url", "cluster_url"])
async def test_a_scrape_reads_the_archives_lag_and_the_queues_backlog(request, front, sqlite_url, clock, keyring):
    place = {"url": request.getfixturevalue(front), "archive": sqlite_url}
    store, port = Store.from_url(**place, tenants={"acme": place}, archiver=False, clock=clock), free_port()
    queue, url = ResultQueue(store), f"http://127.0.0.1:{port}"
    async with store, observed("worker", store, f"127.0.0.1:{port}"):
        [call] = (await alice(store).append(calling("c"))).tool_calls
        await alice(store, "c2").append(user("Hi"))
        with use_token(keyring.mint("c1", user_id="alice")):
            await queue.publish(call, "good")
        with use_token(keyring.mint("c1", user_id="alice", audience="another")):
            await queue.publish(call, "bad")
        await asyncio.sleep(0.01)
        behind = await scraped(url)

        working = asyncio.create_task(queue.work(keyring))
        await eventually(queue.dead_letters)
        await alice(store).wait_for_results(call, timeout=10)
        await eventually(lambda: is_drained(queue))
        working.cancel()
        await asyncio.wait([working])
        await store.flush()
        clock.advance(2)
        caught_up = await scraped(url)

    names = [f"ctxwire_{name}" for name in ("archive_backlog", "queue_backlog", "queue_dead_letters", "redis_up")]
    assert [behind[name] for name in names] == [2, 2, 0, 1]
    assert [caught_up[name] for name in names] == [0, 0, 1, 1]
    assert behind["ctxwire_archive_lag_seconds"] > caught_up["ctxwire_archive_lag_seconds"] == 0
    assert not accepts_connections(port)


async def is_drained(queue):
    return not await queue.backlog()


def test_with_redis_down_a_scrape_says_so_and_still_has_the_counts():
    with gateway(ROUTES | {"store": {"url": f"redis://127.0.0.1:{free_port()}", "timeout": 0.05}}) as url:
        before = scrape(url)
        assert httpx.get(f"{url}/orders", headers=ALICE | {"x-conversation-id": "c1"}).status_code == 503
        after = scrape(url)
    failures = "ctxwire_context_injections_total error gateway"
    assert (after[failures] - before[failures], after["ctxwire_redis_up"]) == (1, 0)
    assert "ctxwire_queue_backlog" not in after


def test_the_gateway_can_guard_its_metrics():
    with gateway(ROUTES | {"metrics_key": "scrapers-key"}) as url:
        logins = [{}, ALICE, {"authorization": "Bearer é".encode()}, {"authorization": "Bearer scrapers-key"}]
        assert [httpx.get(f"{url}/metrics", headers=one).status_code for one in logins] == [401, 401, 401, 200]
        assert httpx.post(f"{url}/metrics").status_code == 405


def test_the_path_is_the_upstreams_if_metrics_are_off_or_a_route_names_it():
    with serve(Service().app) as upstream:
        for prefix, metrics in ("/", False), ("/metrics", True):
            with gateway({"routes": [{"prefix": prefix, "upstream": upstream}], "metrics": metrics}) as url:
                assert httpx.get(f"{url}/metrics", headers=ALICE).json()["target"] == "/metrics"
