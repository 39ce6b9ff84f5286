"""By default, an acknowledged write is in the archive."""

import asyncio
from functools import partial

import pytest

from ctxwire import ConversationNotFound, Document, Settings, Store, use_token
from tests.support.archives import count_rows, run_sql, stalled
from tests.support.chat import alice, contents, everything, fill, user
from tests.support.keys import conversation_keys
from tests.support.servers import eventually


@pytest.fixture
def open_store(server, archive, clock):
    return partial(Store.from_url, server.url, archive=archive, clock=clock, timeout=30)


def restart(server):
    """It comes back empty, or as of its last SAVE."""
    server.kill()
    server.start()


async def test_every_kind_of_write_outlasts_redis(open_store, store, conversation, server):
    await fill(conversation)
    await conversation.close()
    before = await everything(conversation)
    restart(server)
    async with open_store() as other:
        assert await everything(alice(other)) == before


async def test_the_archive_gets_the_same_rows_as_when_it_is_written_behind(open_store, archive):
    async def rows_of(conversation):
        await fill(conversation)
        await asyncio.gather(conversation.set_state("a", 1), conversation.append(user("b"), rewind_to=1))
        await behind.flush()
        own = f"WHERE conversation = '{conversation._log.name}' ORDER BY 1"
        counters = "version, size, turns, tokens, closed, retention, rewinds, archived, review_at - expires_at"
        return [
            run_sql(archive, f"SELECT {counters} FROM ctxwire_conversations WHERE name = '{conversation._log.name}'"),
            run_sql(archive, f"SELECT version, effects, length(body), size, key, digest FROM ctxwire_entries {own}"),
            run_sql(archive, f"SELECT name, version FROM ctxwire_fields {own}"),
            run_sql(archive, f"SELECT id, value FROM ctxwire_artifacts {own}"),
        ]

    async with open_store() as store, open_store(write_through=False) as behind:
        assert await rows_of(alice(store)) == await rows_of(alice(behind, "c2"))


async def test_writers_at_once_each_find_their_write_in_the_archive(open_store, store, archive, server):
    async def write(through, n):
        for step in range(5):
            conversation = alice(through, f"c{n % 3}")
            done = await conversation.append(user(f"{n}.{step}"), key=f"{n}.{step}")
            query = f"SELECT 1 FROM ctxwire_entries WHERE conversation = '{conversation._log.name}' AND version = "
            assert await asyncio.to_thread(run_sql, archive, f"{query}{done.version}")

    async with open_store() as other:
        await asyncio.gather(*(write(other if n % 2 else store, n) for n in range(12)))
    before = [await contents(alice(store, f"c{n}")) for n in range(3)]
    restart(server)
    assert [await contents(alice(store, f"c{n}")) for n in range(3)] == before
    assert count_rows(archive)["entries"] == 60
    assert (await alice(store, "c0").append(user("0.0"), key="0.0")).replayed


@pytest.mark.parametrize("archive", ["postgres"], indirect=True)
async def test_on_postgres_a_further_write_needs_no_archiver(open_store, server, monkeypatch):
    async def has_a_deadline():
        return all(server.call("TTL", key) > 0 for key in conversation_keys(server))

    async with open_store(archiver=False) as store:
        await alice(store).append(user("a"))
        monkeypatch.setattr(store._tenants.tiers[0].archiver, "now", None)
        await fill(alice(store))
        await eventually(has_a_deadline)


async def test_what_redis_lost_before_the_commit_is_stored_once(store, conversation, server, archive):
    await conversation.append(user("a"))
    async with stalled(store._tenants.tiers[0]._write_through, "archive", conversation.append(user("b"))) as writing:
        restart(server)
        await conversation.append(user("c"))
    assert writing.result().version == 3
    restart(server)
    assert await contents(conversation) == ["a", "c", "b"]


@pytest.mark.parametrize("has_snapshot", [False, True], ids=["restored", "checked"])
async def test_a_write_that_redis_lost_on_its_way_is_read_once_it_is_acknowledged(
    store, conversation, server, has_snapshot
):
    await conversation.append(user("a"))
    if has_snapshot:
        server.call("SAVE")
    async with stalled(store._tenants.tiers[0]._write_through, "archive", conversation.append(user("b"))):
        restart(server)
        assert await contents(conversation) == ["a"]
    assert await contents(conversation) == ["a", "b"]


async def test_a_write_that_an_erasure_overtakes_brings_nothing_back(store, conversation, server, archive, keyring):
    async def write():
        with use_token(token), pytest.raises(ConversationNotFound):
            await conversation.append(user("late"))

    token = keyring.mint("c1", user_id="alice")
    await conversation.append(user("a"))
    async with stalled(store._tenants.tiers[0]._write_through, "archive", write()):
        await store.erase_user(user_id="alice")
    assert "entries" not in count_rows(archive)

    # The archive remembers the erasure too.
    restart(server)
    await write()


async def test_an_archive_added_later_lets_redis_free_what_it_kept_for_good(open_store, server, clock):
    async with Store.from_url(server.url, clock=clock) as alone:
        await alice(alone).append(user("a"))
    async with open_store(retention=2) as store:
        await store._tenants.tiers[0].adopt()
        assert all(0 < server.call("TTL", key) <= 86_460 for key in conversation_keys(server))
        restart(server)
        assert await contents(alice(store, renew=False)) == ["a"]
        clock.advance(hours=49)
        assert await store.sweep() == 1


async def close(conversation):
    await conversation.close()


async def pin(conversation):
    await conversation.pin(Settings(model="gpt-4o"))


async def add_a_document(conversation):
    await conversation.add_documents(Document("policy", "30 days"))


@pytest.mark.parametrize("change", [close, pin, add_a_document])
async def test_a_retry_that_finds_nothing_to_change_still_waits_for_the_archive(open_store, server, change):
    async with open_store(archiver=False) as store:
        await alice(store).append(user("a"))
        # As a write leaves it that failed on its way to the archive.
        failed = open_store(write_through=False, archiver=False)
        await change(alice(failed))
        await change(alice(store))
        before = await everything(alice(store))
        restart(server)
        assert await everything(alice(store)) == before
        await failed.close()
