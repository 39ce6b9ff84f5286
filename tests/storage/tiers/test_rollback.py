"""One tier goes back in time, and the other has moved on."""

import pytest

from ctxwire import IdempotencyConflict, StoreUnavailable
from tests.support.archives import count_rows, late_archiver, run_sql
from tests.support.chat import alice, assistant, calling, contents, user


def restart(server):
    server.kill()
    server.start()


async def test_an_old_snapshot_is_caught_up_before_anyone_reads_it(store, conversation, server):
    await conversation.append(user("a"))
    await store.flush()
    server.call("SAVE")
    await conversation.append(user("b"), key="b")
    await store.flush()
    restart(server)
    assert server.call("KEYS", "*:head")
    assert await contents(conversation) == ["a", "b"]
    assert (await conversation.append(user("b"), key="b")).replayed


async def test_where_the_tiers_diverge_the_archive_wins_and_the_rest_follows(open_store, store, conversation, server):
    await conversation.append(user("a"))
    await store.flush()
    await conversation.append(user("lost"))
    await conversation.append(user("retried"), key="r")
    await conversation.append(user("one use"), key="reused")
    await conversation.set_state("only_lost", 1)
    async with open_store() as slow, late_archiver(slow):
        restart(server)
        await conversation.append(user("retried"), key="r")
        await conversation.append(user("another use"), key="reused")
        [call] = (await conversation.append(calling("c"))).tool_calls
        await conversation.append(assistant("withdrawn"))
        await conversation.append(assistant("kept"), rewind_to=4)
        await conversation.set_state("only_new", 2)
        assert await contents(conversation) == ["a", "retried", "another use", None, "kept"]
    await store.flush()

    assert await contents(conversation) == ["a", "lost", "retried", "one use", "another use", None, "kept"]
    assert await conversation.state() == {"only_lost": 1, "only_new": 2}
    with pytest.raises(IdempotencyConflict):
        await conversation.append(user("another use"), key="reused")
    await conversation.add_tool_result(call, "found")
    assert (await conversation.tool_calls())[0].result.content == "found"


async def test_a_conversation_that_was_begun_twice_becomes_one(open_store, store, conversation, server):
    await conversation.append(user("first"))
    async with open_store() as slow, late_archiver(slow):
        restart(server)
        await conversation.append(user("second"))
    await store.flush()
    assert await contents(conversation) == ["first", "second"]


async def test_a_retry_with_no_key_is_known_after_a_restore(store, conversation, server, monkeypatch):
    backend = store._tenants.tiers[0]
    write = backend.write

    async def write_twice(*arguments):
        await write(*arguments)
        await store.flush()
        restart(server)
        return await write(*arguments)

    monkeypatch.setattr(backend, "write", write_twice)
    await conversation.append(user("once"))
    assert await contents(conversation) == ["once"]


async def test_an_archive_that_lost_its_end_gets_it_again(store, conversation, server, archive):
    await conversation.append(user("a"), user("b"))
    await store.flush()
    for table in "entries", "conversations":
        run_sql(archive, f"DELETE FROM ctxwire_{table}")
    await conversation.append(user("c"))
    await store.flush()
    server.call("FLUSHALL")
    assert await contents(conversation) == ["a", "b", "c"]


async def test_an_archive_that_lost_a_start_is_named_and_holds_up_no_other(store, conversation, server, archive):
    await conversation.append(user("trimmed"))
    await conversation.append(*[user("a")] * 1000)
    await store.flush()
    for table in "entries", "conversations":
        run_sql(archive, f"DELETE FROM ctxwire_{table}")
    await alice(store, "c2").append(user("b"))
    for call in conversation.messages, store.flush:
        with pytest.raises(StoreUnavailable, match=r"lacks the start.*user_id 'alice'"):
            await call()
    assert [item.conversation_id for item in (await store.conversations()).items] == ["c2"]
    assert [line async for line in store.export_lines(user_id="bob")] == []
    with pytest.raises(StoreUnavailable, match="lacks the start"):
        await anext(store.export_lines(user_id="alice"))
    assert count_rows(archive)["entries"] == 1
    assert len(server.call("KEYS", "*:log")) == 2
    assert await conversation.erase()
