import json
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import httpx
import pytest

from ctxwire import (
    BudgetTooSmall,
    ConversationBusy,
    GatewayMiddleware,
    InvalidToken,
    ResultQueue,
    Store,
    Window,
    WSGIContextMiddleware,
    compress,
    current_conversation,
    extract,
    use_token,
)
from ctxwire.integrations.grpc import ServerInterceptor
from ctxwire.telemetry import instruments
from ctxwire.testing import signed_headers
from tests.support.apps import identify, request, service
from tests.support.chat import alice, answered, calling, orders, user
from tests.support.servers import free_port
from tests.telemetry.support import BUDGET, long_ago


async def test_each_entry_point_counts_good_missing_and_bad_tokens(keyring, meter):
    def application(_environ, start_response):
        start_response("200 OK", [])
        return []

    asgi = service(keyring=keyring, required=True, exempt=["/healthz"])
    wsgi = httpx.WSGITransport(WSGIContextMiddleware(application, keyring=keyring, required=True))
    handler = grpc.method_handlers_generic_handler("T", {"M": grpc.unary_unary_rpc_method_handler(lambda *_: b"")})
    good = {name.lower(): value for name, value in signed_headers(keyring).items()}
    with ThreadPoolExecutor(1) as threads:
        server = grpc.server(threads, [handler], [ServerInterceptor(keyring=keyring, required=True)])
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            for headers in good, good, {}, good | {"x-ai-context-signature": "forged"}:
                await request(asgi, headers)
                httpx.Client(transport=wsgi).get("http://service", headers=headers)
                with suppress(grpc.RpcError):
                    channel.unary_unary("/T/M")(b"", metadata=[*headers.items()])
                with suppress(InvalidToken), extract(headers, keyring=keyring, required=True):
                    pass
        server.stop(None).wait()
    await request(asgi, path="/healthz")
    await request(service(keyring=keyring, required=False))

    outcomes = {"ok": 2, "missing": 1, "invalid": 1}
    places = ("asgi", "wsgi", "grpc", "extract")
    assert meter["context.injections"] == {f"{place} {one}": n for place in places for one, n in outcomes.items()}


async def test_a_handler_that_needs_a_token_which_was_dropped_is_a_failure(keyring, meter):
    async def needy(_request):
        current_conversation()

    assert (await request(service(needy, keyring=keyring, required=False))).status_code == 400
    assert meter["context.injections"] == {"handler missing": 1}


async def test_the_gateway_counts_its_own_faults_apart_from_its_callers(keyring, meter):
    def edge(identify=identify, **options):
        return service(middleware=GatewayMiddleware, keyring=keyring, identify=identify, **options)

    known = {"x-user": "alice", "x-conversation-id": "c1"}
    for headers in known, {}, {"x-conversation-id": "c1"}, known | {"x-conversation-id": "not an id"}:
        await request(edge(), headers)
    async with Store.from_url(f"redis://127.0.0.1:{free_port()}", timeout=0.05) as unreachable:
        assert (await request(edge(store=unreachable), known)).status_code == 503
    with pytest.raises(ZeroDivisionError):
        await request(edge(lambda _: 1 / 0), known)
    assert meter["context.injections"] == {"gateway ok": 1, "gateway refused": 3, "gateway error": 2}


async def test_prompts_are_counted_by_outcome_part_and_recall(conversation, meter):
    await long_ago(conversation)
    prompts = [
        await conversation.assemble(budget=5000, system="Be brief."),
        await conversation.assemble(budget=BUDGET),
        await conversation.assemble(budget=BUDGET, policy=Window()),
    ]
    assert meter["recall.lookups"] == {"default hit": 1}
    await conversation.append(user("Zebras?"))
    prompts.append(await conversation.assemble(budget=BUDGET))
    with pytest.raises(BudgetTooSmall):
        await conversation.assemble(budget=1)

    assert meter["prompts"] == {"default whole": 1, "default trimmed": 2, "Window trimmed": 1, "default too_small": 1}
    assert meter["recall.lookups"] == {"default hit": 1, "default miss": 1}
    parts = meter["prompt.tokens"]
    assert (parts["system"].count, parts["window"].count) == (1, 4)
    assert sum(point.sum for point in parts.values()) == sum(prompt.tokens for prompt in prompts)


async def test_looking_at_a_prompt_does_not_count_as_serving_one(store, conversation, meter, caplog):
    caplog.set_level(logging.INFO, "ctxwire.prompts")
    await long_ago(conversation)
    await conversation.assemble(budget=BUDGET)
    await conversation.replay()
    await conversation.replay(budget=300)
    await conversation.assemble(budget=BUDGET, version=40)
    await alice(store, renew=False).assemble(budget=BUDGET)
    assert (meter["prompts"], len(caplog.records)) == ({"default trimmed": 1}, 1)


def test_compression_records_its_ratio_and_time_unless_the_text_fits(meter):
    compress("short", budget=100)
    short = compress(text := json.dumps(orders(100)), budget=200)
    compress(text, budget=200, tool="mine", compressors={"mine": lambda text, **_: "gist"})
    assert meter["compression.ratio"]["built_in"].sum == short.tokens / short.original_tokens
    assert {name: point.count for name, point in meter["compression.duration"].items()} == {"built_in": 1, "custom": 1}


async def test_each_cache_counts_its_hits_and_misses(open_store, meter):
    async def loader(_user):
        return {"city": "Lisbon"}

    async with open_store(profile_loader=loader) as store:
        await alice(store).append(user("A00080?"))
        await answered(alice(store), orders(100))
        await alice(store).assemble(budget=BUDGET)
        cold = meter["cache.lookups"]
        await alice(store).assemble(budget=BUDGET)
        for _ in range(3):
            await alice(store).load_profile()
    warm = meter["cache.lookups"]
    assert warm["history miss"] == 1
    assert warm["history hit"] == cold["history hit"] + 1
    assert warm["compression miss"] == cold["compression miss"]
    assert warm["compression hit"] > cold.get("compression hit", 0)
    assert (warm["profile miss"], warm["profile hit"]) == (1, 2)


async def test_a_busy_turn_counts_once_however_long_it_waits(conversation, rival, meter):
    async with conversation.turn(), conversation.turn():
        with pytest.raises(ConversationBusy):
            async with rival.turn(wait=0.03):
                pass
    assert meter["turns"] == {"taken": 1, "busy": 1}


async def test_the_number_of_series_does_not_grow_with_tenants_users_or_policies(store, meter):
    async def series_after(numbers):
        for number in numbers:
            conversation = store.conversation(f"c{number}", user_id=f"u{number}", tenant_id=f"t{number}")
            await conversation.append(user("Hi"))
            await conversation.assemble(budget=100, policy=type(f"Policy{number}", (Window,), {})())
        return sum(map(len, meter.points().values()))

    assert await series_after(range(25)) == await series_after(range(25, 50))
    assert meter["prompts"]["other whole"] == 30


async def test_a_publisher_reports_the_backlogs_though_no_worker_runs(
    open_store, sqlite_url, keyring, meter, monkeypatch
):
    async with open_store(archive=sqlite_url, write_through=False, archiver=False) as store:
        [call] = (await alice(store).append(calling("c"))).tool_calls
        with use_token(keyring.mint("c1", user_id="alice")):
            await ResultQueue(store).publish(call, "done")
    reported = {name: points[0].value for name, points in meter.points().items()}
    assert (reported["queue.backlog"], reported["archive.backlog"], reported["redis.up"]) == (1, 1, 1)
    # Once it is old, a reading must not keep an alert firing.
    monkeypatch.setattr(instruments, "_FRESH_SECONDS", 0)
    assert meter["queue.backlog"] == {}
