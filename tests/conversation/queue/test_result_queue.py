import asyncio
import os
import re
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress
from itertools import chain, repeat
from unittest.mock import DEFAULT, Mock

import pytest
from typer.testing import CliRunner

from ctxwire import (
    BacklogFull,
    ConversationNotFound,
    InvalidConfig,
    InvalidInput,
    InvalidToken,
    Keyring,
    NoContext,
    Redactor,
    ResultQueue,
    Store,
    use_token,
)
from ctxwire.cli import app
from ctxwire.conversation.queue import worker
from ctxwire.testing import temporary_store
from tests.support.chat import calling, user
from tests.support.servers import eventually, lossy_proxy

PNG = b"\x89PNG\r\n\x1a\n\x00\xff"


@pytest.fixture
def urls(redis_url):
    return {"url": redis_url}


@pytest.fixture
def queue(store):
    return ResultQueue(store)


@pytest.fixture
def as_alice(keyring):
    return lambda **claims: use_token(keyring.mint("c1", **{"user_id": "alice"} | claims))


@pytest.fixture
async def calls(conversation):
    return (await conversation.append(user("go"), calling("a", "b", "c"))).tool_calls


@asynccontextmanager
async def working(queue, keyring, **options):
    worker = asyncio.create_task(queue.work(keyring, **options))
    try:
        yield
    finally:
        worker.cancel()
        await asyncio.wait([worker])


async def drain(queue, keyring, **options):
    async def is_empty():
        return not await queue.backlog()

    async with working(queue, keyring, **options):
        await eventually(is_empty)


@pytest.mark.parametrize("names", [["redis"], ["cluster", "postgres"]], ids="+".join)
def test_results_are_recorded_as_published_and_in_call_order(names, request, keyring, as_alice):
    url, archive, *_ = *(request.getfixturevalue(f"{name}_url") for name in names), None

    async def run():
        async with Store.from_url(url, archive=archive, service="tool") as store:
            conversation, queue = store.conversation("c1", user_id="alice"), ResultQueue(store)
            first, second, third = (await conversation.append(calling("a", "b", "c"))).tool_calls
            with as_alice(request_id="r1"):
                await queue.publish(third, PNG, content_type="image/png")
                await queue.publish(second.ref, "slow", status="error", duration=2.5, metadata={"n": 1})
                await queue.publish(first, {"big": 2**70})
            async with working(queue, keyring):
                one, two, three = (call.result for call in await conversation.wait_for_results(timeout=60))
            assert (one.payload, one.content_type, one.service) == (f'{{"big":{2**70}}}', "application/json", "tool")
            assert (two.status, two.duration, two.metadata, two.request_id) == ("error", 2.5, {"n": 1}, "r1")
            assert await conversation.artifact(three.artifact_id) == PNG
            assert one.version < two.version < three.version

    asyncio.run(run())


async def test_a_wait_ends_at_its_timeout_with_what_there_is(conversation, calls):
    await conversation.add_tool_result(calls[1], "done")
    assert [bool(call.result) for call in await conversation.wait_for_results(timeout=0.05)] == [False, True, False]
    await conversation.append(user("never mind"))
    assert await conversation.wait_for_results(timeout=60) == []
    assert (await conversation.wait_for_results(calls[1], timeout=60))[0].result.payload == "done"
    with pytest.raises(InvalidInput, match="no tool call"):
        await conversation.wait_for_results("1.x.0", timeout=60)


async def test_a_wait_is_for_all_calls_of_a_long_turn_and_for_none_before_it(conversation, calls):
    ids = [f"call{n}" for n in range(40)]
    await conversation.append(user("again"), *map(calling, ids))
    assert [call.id for call in await conversation.wait_for_results(timeout=0)] == ids


async def test_a_token_counts_as_of_publishing(queue, calls, keyring, as_alice, monkeypatch):
    with as_alice(ttl=60):
        await queue.publish(calls[0], "in time")
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", Mock(return_value=time.time() - 3600))
        expired = keyring.mint("c1", user_id="alice", ttl=60)
        # A publisher whose clock is behind does not notice.
        with use_token(expired):
            late = await queue.publish(calls[1], "too late")
    with use_token(expired), pytest.raises(InvalidToken, match="add_tool_result"):
        await queue.publish(calls[1], "refused")
    monkeypatch.setattr(time, "time", Mock(return_value=time.time() + 3600))
    await drain(queue, keyring)
    assert [(one.id, one.reason) for one in await queue.dead_letters()] == [(late, "The context token has expired.")]


async def test_a_poison_event_says_why_holds_up_nothing_and_can_be_retried(queue, conversation, calls, keyring, secret):
    rotated = Keyring({"k2": "n" * 32, "k1": secret})
    for signer, user_id in (rotated, "alice"), (keyring, "bob"), (keyring, "alice"):
        with use_token(signer.mint("c1", user_id=user_id)):
            await queue.publish(calls[0], f"from {user_id}")
    await drain(queue, keyring)
    unknown_key, not_his = sorted(await queue.dead_letters(), key=lambda letter: letter.owner.user_id)
    assert ("not in this keyring" in unknown_key.reason, "no tool call" in not_his.reason) == (True, True)

    assert (await queue.retry(unknown_key.id), await queue.discard(not_his.id, "other")) == (1, 1)
    await drain(queue, rotated)
    assert [one.payload for one in (await conversation.tool_calls())[0].attempts] == ["from alice"] * 2
    assert await queue.dead_letters() == []


async def test_an_event_that_kills_its_workers_is_buried_alone(queue, conversation, calls, keyring, as_alice):
    with as_alice():
        fatal = await queue.publish(calls[0], "fatal")
        await queue.publish(calls[1], "innocent")
    for _ in range(5):
        await queue._streams[None].take(10, 0)
    await drain(queue, keyring, reclaim_after=0.01)
    assert [letter.id for letter in await queue.dead_letters()] == [fatal]
    assert [bool(call.result) for call in await conversation.tool_calls()] == [False, True, False]


async def test_an_outage_makes_no_dead_letter(queue, conversation, calls, keyring, as_alice, monkeypatch):
    failures, record = iter(range(8)), worker.envelopes.record

    async def flaky(*arguments):
        if next(failures, None) is not None:
            raise worker.StoreUnavailable
        await record(*arguments)

    monkeypatch.setattr(worker.envelopes, "record", flaky)
    monkeypatch.setattr(worker, "_AFTER_FAILURE", 0)
    with as_alice():
        await queue.publish(calls[0], "patient")
    await drain(queue, keyring, reclaim_after=0.01)
    assert (await conversation.tool_calls())[0].result.payload == "patient"


async def test_an_event_whose_shard_is_down_starves_no_other(
    queue, conversation, calls, keyring, as_alice, monkeypatch
):
    has_failed, record = asyncio.Event(), worker.envelopes.record

    async def partly_down(site, address, *arguments):
        if address.user_id == "bob":
            has_failed.set()
            raise worker.StoreUnavailable
        await record(site, address, *arguments)

    monkeypatch.setattr(worker.envelopes, "record", partly_down)
    monkeypatch.setattr(worker, "_AFTER_FAILURE", 0.02)
    with as_alice(user_id="bob"):
        await queue.publish(calls[0], "stuck")
    async with working(queue, keyring, reclaim_after=0.01):
        await has_failed.wait()
        with as_alice():
            await queue.publish(calls[0], "x")
        assert (await conversation.wait_for_results(calls[0], timeout=60))[0].result


async def test_an_unforeseen_error_does_not_end_the_worker(queue, calls, keyring, as_alice, monkeypatch, caplog):
    monkeypatch.setattr(worker, "_AFTER_FAILURE", 0)
    stream = queue._streams[None]
    monkeypatch.setattr(stream, "take", Mock(side_effect=chain([KeyError("odd")], repeat(DEFAULT)), wraps=stream.take))
    with as_alice():
        await queue.publish(calls[0], "x")
    await drain(queue, keyring)
    assert "KeyError: 'odd'" in caplog.text


@pytest.mark.parametrize("limit", [{"max_events": 2}, {"max_bytes": 2500}])
async def test_a_full_backlog_refuses_and_empties_to_nothing(store, calls, keyring, as_alice, raw_redis, limit):
    queue, accepted = ResultQueue(store, **limit), 0
    with as_alice():
        with suppress(BacklogFull):
            while accepted < 9:
                accepted += bool(await queue.publish(calls[0], "x"))
        assert await queue.backlog() == accepted in (2, 3)
        await drain(queue, keyring)
        assert raw_redis.get("ctxwire:1:{0}:results-size") == b"0"
        await queue.publish(calls[0], "x")


async def test_a_lost_reply_or_a_repeated_key_records_once(redis_server, conversation, calls, keyring, as_alice):
    async with lossy_proxy(redis_server.port) as (port, markers), Store.from_url(f"redis://127.0.0.1:{port}") as store:
        queue = ResultQueue(store)
        with as_alice():
            for _ in range(2):
                await queue.publish(calls[0], "keyed", key="k")
            markers.append(b"EVALSHA")
            await queue.publish(calls[1], "once")
        await drain(queue, keyring)
    assert [len(call.attempts) for call in await conversation.tool_calls()] == [1, 1, 0]


async def test_redaction_and_erasure_reach_the_queue(open_store, calls, keyring, as_alice, raw_redis, monkeypatch):
    async def is_gone():
        return not raw_redis.exists("ctxwire:1:{0}:results-bodies")

    async with open_store(redactor=Redactor()) as store:
        queue = ResultQueue(store)
        with as_alice():
            await queue.publish(calls[0], "mail a@example.com", metadata={"to": "a@example.com"})
        [body] = raw_redis.hvals("ctxwire:1:{0}:results-bodies")
        assert (b"mail " in body, b"example.com" in body) == (True, False)
        await store.erase_user(user_id="alice")
        monkeypatch.setattr(worker, "_PRUNE_EVERY", 0)
        async with working(queue, keyring):
            await eventually(is_gone)


async def test_what_is_wrong_at_once_is_told_to_the_publisher(queue, calls, as_alice):
    with pytest.raises(NoContext):
        await queue.publish(calls[0], "x")
    with as_alice(), pytest.raises(InvalidInput, match="names no tool call"):
        await queue.publish("call_1", "x")
    with pytest.raises(InvalidConfig, match="Redis"):
        ResultQueue(temporary_store())


async def test_a_worker_killed_amid_1000_events_leaves_each_recorded_once(store, queue, keyring, secret, redis_url):
    conversations = [store.conversation(f"c{number}", user_id="alice") for number in range(50)]
    for conversation in conversations:
        done = await conversation.append(calling(*map(str, range(20))))
        with use_token(keyring.mint(conversation.id, user_id="alice")):
            await asyncio.gather(*(queue.publish(call, f"{conversation.id} {call.id}") for call in done.tool_calls))

    command = [sys.executable, "-m", "ctxwire", "worker", "--store", redis_url]
    with subprocess.Popen(command, env=os.environ | {"CTXWIRE_KEYS": f"k1:hs256:{secret}"}) as worker:
        try:
            async with asyncio.timeout(60):
                while await queue.backlog() > 600:
                    pass
        finally:
            worker.kill()
    assert await queue.backlog() > 0
    await drain(queue, keyring, reclaim_after=0.2)
    for conversation in conversations:
        attempts = [[one.payload for one in call.attempts] for call in await conversation.tool_calls()]
        assert attempts == [[f"{conversation.id} {number}"] for number in range(20)]
    assert await queue.dead_letters() == []


async def test_a_worker_that_dies_between_recording_and_acknowledging_leaves_one_copy(
    queue, conversation, calls, keyring, as_alice, monkeypatch
):
    async def dying(*_):
        await asyncio.Event().wait()

    with as_alice():
        await queue.publish(calls[0], "once")
    with monkeypatch.context() as patch:
        patch.setattr(queue._streams[None], "settle", dying)
        async with working(queue, keyring):
            await conversation.wait_for_results(calls[0], timeout=60)
    await drain(queue, keyring, reclaim_after=0.01)
    assert len((await conversation.tool_calls())[0].attempts) == 1


async def test_the_command_lists_and_discards_dead_letters(queue, keyring, as_alice, redis_url):
    async def command(*options):
        arguments = ["dead-letters", "--store", redis_url, *options]
        return (await asyncio.to_thread(CliRunner().invoke, app, arguments)).output

    with as_alice():
        event_id = await queue.publish("1.unknown.0", "x")
    await drain(queue, keyring)
    assert re.fullmatch(f"{event_id} .* 'alice' c1: 'This conversation has no tool call .*\n", await command())
    assert [await command(*options) for options in (["--retry", "other"], ["--discard"], [])] == [
        "Queued 0.\n",
        "Deleted 1.\n",
        "",
    ]


@pytest.mark.parametrize("whose", ["conversation", "user"])
@pytest.mark.parametrize("list_is_evicted", [False, True])
async def test_an_erasure_takes_its_events_and_dead_letters_and_no_others(
    queue, store, conversation, calls, as_alice, keyring, raw_redis, whose, list_is_evicted
):
    with as_alice(audience="another"):
        await queue.publish(calls[0], "a dead secret")
    await drain(queue, keyring)
    with as_alice():
        await queue.publish(calls[1], "a waiting secret")
    with as_alice(user_id="alice2"):
        await queue.publish(calls[2], "kept")
    assert len(await queue.dead_letters()) == 1
    if list_is_evicted:
        raw_redis.delete(*raw_redis.keys("*:results-owners"))

    await (conversation.erase() if whose == "conversation" else store.erase_user(user_id="alice"))
    [body] = raw_redis.hvals(*raw_redis.keys("*:results-bodies"))
    assert b"kept" in body
    assert int(raw_redis.get(*raw_redis.keys("*:results-size"))) == len(body)
    assert (await queue.backlog(), await queue.dead_letters()) == (1, [])


async def test_a_token_from_before_an_erasure_cannot_publish(queue, conversation, calls, as_alice, raw_redis):
    with as_alice():
        await conversation.erase()
        with pytest.raises(ConversationNotFound):
            await queue.publish(calls[0], "secret")
    assert (await queue.backlog(), raw_redis.keys("*:results-bodies")) == (0, [])
