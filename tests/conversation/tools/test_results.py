import asyncio
import json
import re
import threading
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from ctxwire import IdempotencyConflict, InvalidConfig, InvalidInput, LimitExceeded, Redactor, ToolResult
from ctxwire.conversation.log.cache import _REMEMBERED
from ctxwire.conversation.shrink import shrinker
from ctxwire.storage import codec
from ctxwire.testing import temporary_store
from tests.support.chat import alice, answered, calling, everything, orders, result, results_in, user

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 40
on_one_backend = pytest.mark.parametrize("urls", ["redis"], indirect=True)


async def exported(store):
    return "".join([line async for line in store.export_lines()])


@pytest.fixture
def compressions(monkeypatch):
    """The thread of each run of the compressor."""
    threads, shrink = [], shrinker.shrink

    def noting(*arguments, **options):
        threads.append(threading.current_thread())
        return shrink(*arguments, **options)

    monkeypatch.setattr(shrinker, "shrink", noting)
    return threads


async def test_parallel_results_read_in_call_order_each_in_its_envelope(conversation):
    calls = (await conversation.append(calling("a", "b", "c", name="weather"))).tool_calls
    for call in reversed(calls):
        await conversation.add_tool_result(call, {"n": call.sequence}, duration=0.5)
    assert results_in(await conversation.assemble(budget=500)) == ['{"n":0}', '{"n":1}', '{"n":2}']

    found = (await conversation.tool_calls())[1].result
    assert isinstance(found, ToolResult)
    assert (found.name, found.call_id, found.sequence, found.status) == ("weather", "b", 1, "success")
    assert (found.content_type, found.payload, found.duration) == ("application/json", '{"n":1}', 0.5)
    assert 5 < found.tokens < 15
    assert abs((datetime.now(UTC) - found.at).total_seconds()) < 60


@on_one_backend
@pytest.mark.parametrize(("statuses", "winner"), [("eeses", 4), ("esee", 1), ("ee", 1)])
async def test_of_a_calls_retries_the_prompt_has_only_the_last_success(conversation, statuses, winner):
    [call] = (await conversation.append(calling("a"))).tool_calls
    for number, letter in enumerate(statuses):
        await conversation.add_tool_result(call, f"try {number}", status="error" if letter == "e" else "success")
    prompt = await conversation.assemble(budget=500)
    failure = "[The tool failed.]\n\n" if statuses[winner] == "e" else ""
    assert prompt.messages[1:] == [calling("a"), result("a", f"{failure}try {winner}")]
    assert [prompt.snapshot.decision(2 + n).reason for n in range(len(statuses))] == [
        "turn" if n == winner else "superseded" for n in range(len(statuses))
    ]
    assert "".join(attempt.status[0] for attempt in (await conversation.tool_calls())[0].attempts) == statuses


@on_one_backend
async def test_a_failure_is_compressed_too(conversation):
    log = "".join(f"INFO step {n} done\n" for n in range(2000)) + "ERROR disk quota exceeded"
    failure = await answered(conversation, log, status="error")
    [text] = results_in(await conversation.assemble(budget=300))
    assert "disk quota exceeded" in text
    assert failure.artifact_id in text


@on_one_backend
async def test_a_key_tells_a_failure_from_a_success_with_the_same_text(conversation):
    [call] = (await conversation.append(calling("a"))).tool_calls
    await conversation.add_tool_result(call, "", status="error", key="k")
    with pytest.raises(IdempotencyConflict):
        await conversation.add_tool_result(call, "", key="k")


@on_one_backend
async def test_equal_payloads_are_stored_once_whatever_form_they_came_in(conversation, raw_redis):
    text = json.dumps(orders(40), separators=(",", ":"))
    stored = [await answered(conversation, payload) for payload in (orders(40), text, text.encode())]
    assert [found.payload for found in stored] == [text] * 3
    assert raw_redis.hkeys(*raw_redis.keys("*:artifacts")) == [stored[0].artifact_id.encode()]


@on_one_backend
async def test_a_transient_result_keeps_only_a_compressed_text_that_says_so(conversation, store, o200k):
    await conversation.append(user("What did A00380 cost?"))
    found = await answered(conversation, orders(), transient=True, transient_budget=300)
    assert (found.transient, found.artifact_id) == (True, None)
    assert len(o200k.encode(found.payload)) <= 300
    assert '"A00380","total":"2660.50"' in found.payload
    stored = await exported(store)
    assert sum(order["id"] in stored for order in orders()) < 40
    for text in found.payload, *results_in(await conversation.assemble(budget=200)):
        assert "transient" in text.splitlines()[-1]
        assert "artifact" not in text


@on_one_backend
async def test_a_transient_result_says_so_after_a_denser_layout_too(conversation, o200k):
    found = await answered(conversation, json.dumps(orders(10), indent=8), transient=True, transient_budget=250)
    assert all(order["id"] in found.payload for order in orders(10))
    assert "transient" in found.payload.splitlines()[-1]
    assert len(o200k.encode(found.payload)) <= 250


@on_one_backend
async def test_the_retry_of_a_transient_result_is_known_by_its_original(conversation):
    [call] = (await conversation.append(calling("a"))).tool_calls
    await conversation.add_tool_result(call, orders(), transient=True, key="k")
    assert (await conversation.add_tool_result(call, orders(), transient=True, transient_budget=99, key="k")).replayed


async def test_a_call_with_an_odd_name_or_arguments_still_gets_its_result_compressed():
    async with temporary_store() as store:
        await answered(alice(store), orders(), tool=["odd"], arguments={"id": "A00380"}, transient=True)
        assert "2660.50" in results_in(await alice(store).assemble(budget=400, query="A00380"))[0]


async def test_binary_content_is_described_and_can_be_fetched(conversation):
    found = await answered(conversation, PNG, content_type="image/png")
    [text] = results_in(await conversation.assemble(budget=200))
    assert all(part in text for part in ("image/png", f"{len(PNG)} bytes", found.artifact_id))
    assert await conversation.artifact(found.artifact_id) == PNG


async def test_every_kind_of_result_survives_an_export():
    async with temporary_store() as source, temporary_store() as target, temporary_store(redactor=Redactor()) as strict:
        image = await answered(alice(source), PNG)
        await answered(alice(source), "refused", status="error")
        await answered(alice(source), orders(), transient=True)
        for store in target, strict:
            await store.import_lines([await exported(source)])
        assert await everything(alice(target)) == await everything(alice(source))
        assert await alice(target).artifact(image.artifact_id) == PNG
        assert await alice(strict).artifact(image.artifact_id) is None
        assert "cannot be fetched" in (await alice(strict).tool_calls())[0].result.payload


async def test_bytes_and_transient_results_are_redacted_and_binary_is_not_kept():
    mail, records = "ann@example.com", [{"to": "ann@example.com"}, *orders()]
    async with temporary_store(redactor=Redactor()) as store:
        conversation = alice(store)
        text = await answered(conversation, f"café {mail}".encode("cp1252"), content_type="text/plain; charset=cp1252")
        await answered(conversation, [record | {"to": mail} for record in records], transient=True)
        binary = await answered(conversation, PNG + mail.encode())
        assert text.payload == "café [EMAIL]"
        assert (binary.transient, binary.artifact_id) == (True, None)
        assert not re.search("example|base64", await exported(store))


@pytest.mark.parametrize(
    ("payload", "options", "error", "cause"),
    [
        ("x", {"status": "failed"}, InvalidInput, '"success" or "error"'),
        ("x", {"transient": 500}, InvalidInput, "transient_budget"),
        ("x", {"transient_budget": 5}, InvalidInput, "at least 64"),
        ("\ud800", {"transient": True}, InvalidInput, "not valid Unicode"),
        (b"caf\xe9", {"content_type": "text/csv"}, InvalidInput, "charset"),
        ({"when": datetime.now(UTC)}, {}, InvalidInput, "datetime is not JSON"),
        (None, {"transient": True}, LimitExceeded, "33,554,432"),
    ],
    ids=lambda value: ascii(value)[:20] if isinstance(value, str) else "",
)
async def test_a_wrong_result_is_refused_and_nothing_is_stored(payload, options, error, cause):
    async with temporary_store() as store:
        with pytest.raises(error, match=cause):
            await answered(alice(store), payload or bytes(2**25 + 1), **options)
        assert await alice(store).version() == 1


@pytest.mark.parametrize(
    "options", [{"compressors": {"a": "b"}}, {"tool_weights": {"a": 0}}, {"embedder": print}, {"model_timeout": 0}]
)
def test_wrong_settings_fail_at_start_up(options):
    with pytest.raises(InvalidConfig, match=r"compressors|weight of a|embed\(\)|model_timeout"):
        temporary_store(**options)


async def test_a_users_compressor_serves_its_tool_or_type_and_its_fault_fails_no_prompt(caplog):
    def broken(text, *, budget, query):
        raise KeyError("oops")

    compressors = {"diff": lambda text, *, budget, query: f"mine, for {query}", "text/x-odd": broken}
    async with temporary_store(compressors=compressors) as store:
        await alice(store).append(user("A00380?"))
        diff = await answered(alice(store), orders(), tool="diff")
        await answered(alice(store), orders(), content_type="text/x-odd")
        own, built_in = results_in(await alice(store).assemble(budget=600))
        assert own.startswith("mine, for A00380?")
        assert diff.artifact_id in own
        assert "2660.50" in built_in
        assert "failed, so the built-in one is used. KeyError" in caplog.text
        assert "2660.50" in await alice(store).search_artifact(diff.artifact_id, "A00380")


@on_one_backend
async def test_a_form_is_made_once_for_a_query_a_budget_and_a_vocabulary(conversation, compressions):
    await answered(conversation, orders())
    first = await conversation.assemble(budget=600, query="A00380")
    compressions.clear()
    assert await conversation.assemble(budget=600, query="A00380") == first
    assert not compressions
    for change in {"query": "A00381"}, {"budget": 400}, {"model": "gpt-4"}:
        await conversation.assemble(**{"budget": 600, "query": "A00380", **change})
        assert compressions
        compressions.clear()


@on_one_backend
async def test_no_form_outlives_an_erasure_here_or_in_another_process(conversation, open_store):
    views = conversation._log.cache._views
    async with open_store() as other:
        for eraser in conversation, alice(other):
            await answered(conversation, orders())
            await conversation.assemble(budget=600)
            assert [view for view in views.values() if view.get(_REMEMBERED)]
            await eraser.erase()
            assert (await conversation.assemble(budget=600)).messages == []
            assert not views


async def test_the_forms_count_towards_the_caches_size(monkeypatch):
    monkeypatch.setattr("ctxwire.conversation.log.cache._DERIVED_BYTES", 6000)
    async with temporary_store() as store:
        await answered(alice(store), orders(100))
        cache = alice(store)._log.cache
        await alice(store).assemble(budget=10**5)
        before = cache._size
        for number in range(12):
            await alice(store).assemble(budget=600, query=f"A000{number:02}")
        assert 3000 < cache._size - before <= 6000


async def test_a_large_payload_is_handled_off_the_event_loop(compressions, monkeypatch):
    import toktok
    import zstandard

    threads = []

    def watch(module, name, is_large):
        real = getattr(module, name)

        def noting(*arguments, **options):
            returned = real(*arguments, **options)
            if is_large(arguments[0], returned):
                threads.append((name, threading.current_thread()))
            return returned

        monkeypatch.setattr(module, name, noting)

    watch(toktok, "truncate", lambda text, _: len(text) > 40_000)
    zstd = SimpleNamespace(compress=zstandard.compress, decompress=zstandard.decompress)
    monkeypatch.setattr(codec, "_zstd", SimpleNamespace(compressor=zstd, decompressor=zstd))
    watch(zstd, "compress", lambda given, _: len(given) > 40_000)
    watch(zstd, "decompress", lambda _, returned: len(returned) > 40_000)
    async with temporary_store() as store:
        conversation = alice(store)
        found = await answered(conversation, orders(1000))
        await answered(conversation, orders(1001), transient=True)
        await conversation.append(calling("a"), result("a", json.dumps(orders(1002))), key="k")
        await asyncio.gather(conversation.assemble(budget=900), conversation.search_artifact(found.artifact_id, "x"))
    assert {name for name, _ in threads} == {"truncate", "compress", "decompress"}
    assert threading.current_thread() not in [*compressions, *(thread for _, thread in threads)]
