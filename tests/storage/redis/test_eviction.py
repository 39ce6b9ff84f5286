"""Redis may evict any key. What is left never reads as data."""

import pytest

from ctxwire import ConversationDamaged, Store
from tests.support.chat import alice, contents, everything, fill, user
from tests.support.deployments import RedisServer
from tests.support.keys import conversation_keys, evict_keys

PARTS = ["head", "log", "keyed", "fields", "artifacts", "recent"]


@pytest.fixture
def urls(redis_url):
    return {"url": redis_url}


@pytest.fixture
def evict(raw_redis):
    def delete(*parts):
        for part in parts:
            assert raw_redis.delete(*raw_redis.keys(f"*:{part}"))

    return delete


async def assert_whole(store, before):
    assert await everything(alice(store)) == before
    assert (await alice(store).append(user("first, 你好\u2028"), key="k", metadata={"intent": "refund"})).replayed
    assert await alice(store).update_state("goal\0", str.upper) == "REFUND"


@pytest.mark.parametrize("length", [0, 1200], ids=["short", "trimmed"])
@pytest.mark.parametrize("part", PARTS)
async def test_with_an_archive_any_part_is_restored(open_store, sqlite_url, evict, part, length):
    async with open_store(archive=sqlite_url) as store:
        for _ in range(length // 600):
            await alice(store).append(*[user("chatter")] * 600)
        await fill(alice(store))
        before = await everything(alice(store))
    evict(part)
    async with open_store(archive=sqlite_url) as store:
        await assert_whole(store, before)


@pytest.mark.parametrize("part", ["keyed", "fields", "recent"])
async def test_with_no_archive_what_follows_from_the_log_is_made_again(open_store, conversation, evict, part):
    await fill(conversation)
    before = await everything(conversation)
    evict(part)
    async with open_store() as store:
        await assert_whole(store, before)


@pytest.mark.parametrize("parts", [["head"], ["log"], ["artifacts"], PARTS], ids=["head", "log", "artifacts", "all"])
async def test_with_no_archive_another_loss_is_an_error_for_that_one_alone(store, conversation, evict, parts):
    await fill(conversation)
    evict(*parts)
    await alice(store, "c2").append(user("sound"))
    for call in conversation.messages, conversation.state, lambda: conversation.append(user("b")):
        with pytest.raises(ConversationDamaged, match="lost a part"):
            await call()
    assert await contents(alice(store, "c2")) == ["sound"]
    assert "c2" in [item.conversation_id for item in (await store.conversations(user_id="alice")).items]

    await store.erase_user(user_id="alice")
    assert (await conversation.append(user("anew"))).version == 1
    assert await conversation.state() == {}


@pytest.mark.parametrize("whose", [{}, {"user_id": "alice"}], ids=["all", "user"])
@pytest.mark.parametrize(
    ("parts", "named"),
    [(["log"], "c1"), (["head"], "id is lost"), (["head", "log", "recent", "directory"], "id is lost")],
)
async def test_an_export_gives_all_sound_conversations_and_then_fails(store, conversation, evict, whose, parts, named):
    await conversation.append(user("a"))
    evict(*parts)
    await alice(store, "c2").append(user("sound"))
    lines = store.export_lines(**whose)
    assert "sound" in await anext(lines)
    with pytest.raises(ConversationDamaged, match=named):
        await anext(lines)
    await store.erase_user(user_id="alice")
    assert await conversation.version() == 0


async def test_lost_prompts_are_an_error_and_not_an_empty_record(conversation, evict):
    await conversation.append(user("a"))
    await conversation.assemble(budget=100)
    evict("prompts")
    with pytest.raises(ConversationDamaged):
        await conversation.snapshots()
    assert await contents(conversation) == ["a"]


async def test_a_retry_with_no_key_is_known_after_its_record_was_evicted(store, conversation, evict, monkeypatch):
    backend = store._tenants.routed[None].logs.backend
    write = backend.write

    async def write_twice(*arguments):
        await write(*arguments)
        evict("recent")
        return await write(*arguments)

    monkeypatch.setattr(backend, "write", write_twice)
    await conversation.append(user("once"))
    assert await contents(conversation) == ["once"]


async def test_writes_that_wait_for_the_archive_outlast_the_loss_of_a_part(open_store, sqlite_url, evict):
    async with open_store(archive=sqlite_url, write_through=False, archiver=False) as store:
        await alice(store).append(*[user("chatter")] * 1100)
        await store.flush()
        await alice(store).set_state("count", 1)
        evict("fields")
        assert await alice(store).state() == {"count": 1}


async def test_a_write_whose_artifact_was_evicted_is_not_archived_without_it(open_store, sqlite_url, evict):
    async with open_store(archive=sqlite_url, write_through=False, archiver=False) as store:
        await fill(alice(store))
        evict("artifacts")
        await store.flush()
        assert await contents(alice(store)) == ["first, 你好\u2028", None]


async def test_a_full_server_that_evicts_loses_nothing_with_an_archive(tmp_path, sqlite_url):
    with RedisServer(tmp_path, "--maxmemory-policy", "allkeys-random") as server:
        async with Store.from_url(server.url, archive=sqlite_url, timeout=30) as store:
            for step in range(4):
                for n in range(15):
                    await alice(store, f"c{n}").append(user(f"{step} " * 200), key=str(step))
                    await alice(store, f"c{n}").update_state("count", lambda count: count + 1, default=0)
                evict_keys(server, 20)
            assert len(conversation_keys(server)) < 15 * 5
            for n in range(15):
                assert await contents(alice(store, f"c{n}")) == [f"{step} " * 200 for step in range(4)]
                assert await alice(store, f"c{n}").state() == {"count": 4}
                assert (await alice(store, f"c{n}").append(user("0 " * 200), key="0")).replayed
