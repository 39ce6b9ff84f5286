import asyncio
import re
from importlib.resources import files

import httpx
import pytest

from ctxwire import ResultQueue, Store, compress, create_context_server, use_token
from ctxwire.cli.telemetry import observed
from ctxwire.telemetry.instruments import DECLARED
from ctxwire.telemetry.prometheus import name_of
from ctxwire.testing import temporary_store
from tests.proxy.support import ALICE, KEYRING, Service, gateway
from tests.support.chat import alice, calling, user
from tests.support.servers import accepts_connections, eventually, free_port, serve
from tests.telemetry.support import scrape
from tests.test_docs import ROOT

ROUTES = {"routes": [{"prefix": "/orders", "upstream": "http://127.0.0.1:1"}]}
SCRAPER = {"authorization": "Bearer scrapers-key"}
RULES = files("ctxwire.telemetry").joinpath("alerts.yml").read_text()


async def scraped(url):
    return await asyncio.to_thread(scrape, url)


async def test_the_context_server_exposes_all_that_the_alert_rules_name(open_store, sqlite_url, keyring):
    store = open_store(archive=sqlite_url)
    with serve(create_context_server(store, keyring=keyring, metrics_key="scrapers-key")) as url:
        compress("word " * 100, budget=50)
        for budget in (100, 1):
            headers = keyring.mint("c1", user_id="alice").headers
            httpx.post(f"{url}/v1/conversation/assemble", json={"budget": budget, "system": "Hi"}, headers=headers)
        exposed = [series.split() for series in scrape(url, headers=SCRAPER)]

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
    store, port = (
        Store.from_url(**place, tenants={"acme": place}, write_through=False, archiver=False, clock=clock),
        free_port(),
    )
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
    store = {"url": f"redis://127.0.0.1:{free_port()}", "timeout": 0.05}
    with gateway(ROUTES | {"store": store, "metrics_key": "scrapers-key"}) as url:
        before = scrape(url, headers=SCRAPER)
        assert httpx.get(f"{url}/orders", headers=ALICE | {"x-conversation-id": "c1"}).status_code == 503
        after = scrape(url, headers=SCRAPER)
    failures = "ctxwire_context_injections_total error gateway"
    assert (after[failures] - before[failures], after["ctxwire_redis_up"]) == (1, 0)
    assert "ctxwire_queue_backlog" not in after


def context_server(settings):
    return serve(create_context_server(temporary_store(), keyring=KEYRING, **settings))


@pytest.fixture(params=[lambda settings: gateway(ROUTES | settings), context_server], ids=["gateway", "context server"])
def start(request):
    return request.param


def test_metrics_are_closed_by_default(start):
    with start({}) as url:
        response = httpx.get(f"{url}/metrics", headers=ALICE)
    assert (response.status_code, "metrics_key" in response.json()["detail"]) == (404, True)


def test_a_key_opens_the_metrics(start):
    with start({"metrics_key": "scrapers-key"}) as url:
        logins = [{}, ALICE, {"authorization": "Bearer é".encode()}, SCRAPER]
        assert [httpx.get(f"{url}/metrics", headers=one).status_code for one in logins] == [401, 401, 401, 200]
        assert httpx.post(f"{url}/metrics").status_code == 405


def test_an_address_of_their_own_opens_the_metrics_there_alone(start):
    port = free_port()
    with start({"metrics_listen": f"127.0.0.1:{port}"}) as url:
        assert "ctxwire_turns_total taken" in scrape(f"http://127.0.0.1:{port}")
        assert httpx.get(f"http://127.0.0.1:{port}/healthz").status_code == 404
        assert httpx.get(f"{url}/metrics").status_code == 404
    assert not accepts_connections(port)


def test_a_key_also_guards_their_own_address(start):
    listen = f"127.0.0.1:{free_port()}"
    with start({"metrics_listen": listen, "metrics_key": "scrapers-key"}):
        assert [httpx.get(f"http://{listen}/metrics", headers=one).status_code for one in ({}, SCRAPER)] == [401, 200]


def test_closed_metrics_do_not_lay_open_those_of_an_upstream():
    with gateway({"routes": [{"prefix": "/", "upstream": "http://127.0.0.1:1", "public": True}]}) as url:
        assert httpx.get(f"{url}/metrics").status_code == 404


def test_the_path_is_the_upstreams_if_metrics_are_off_or_a_route_names_it():
    with serve(Service().app) as upstream:
        for prefix, metrics in ("/", False), ("/metrics", True):
            with gateway({"routes": [{"prefix": prefix, "upstream": upstream}], "metrics": metrics}) as url:
                assert httpx.get(f"{url}/metrics", headers=ALICE).json()["target"] == "/metrics"
