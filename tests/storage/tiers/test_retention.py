import pytest

from ctxwire import InvalidInput
from ctxwire.testing import temporary_store
from tests.support.archives import count_rows, run_sql, stalled
from tests.support.chat import alice, contents, fill, user


async def kept(store):
    return sorted(item.conversation_id for item in (await store.conversations()).items)


async def test_each_class_is_kept_for_its_time(store, clock):
    for name, retention in {"none": 0, "week": 7, "forever": "forever", "default": None}.items():
        await alice(store, name).append(user("a"))
        if retention is not None:
            await alice(store, name).set_retention(retention)
        assert (await alice(store, name).header()).retention == retention
    await store.flush()
    for days, deleted, left in (
        (0, 0, "default forever none week"),
        (6, 1, "default forever week"),
        (2, 1, "default forever"),
    ):
        clock.advance(hours=24 * days)
        assert (await store.sweep(), await kept(store)) == (deleted, left.split())
    clock.advance(hours=24 * 10_000)
    assert await store.sweep() == 0


async def test_a_rule_keeps_complaints(open_store, clock, server, caplog):
    async def rule(conversation):
        [text] = await contents(conversation, first=1)
        return {"I complain": "forever", "thanks": 30, "forgot to return": None}[text]

    async with open_store(retention=rule) as store, open_store() as without_rule:
        for name, text in enumerate(["I complain", "thanks", "forgot to return", "raises", "thanks"]):
            await alice(store, str(name)).append(user(text))
        await alice(store, "4").set_retention(60)
        await store.flush()
        server.call("FLUSHALL")
        clock.advance(hours=24 * 31)
        assert await without_rule.sweep() == 0
        assert (await store.sweep(), await kept(store)) == (1, ["0", "2", "3", "4"])
    assert caplog.text.count("rule failed") == 2
    assert not server.call("KEYS", "*:head")


async def test_a_sweep_leaves_only_anonymous_counts(store, clock, archive):
    for name in "c1", "c2":
        await fill(alice(store, name))
    header = await alice(store).header()
    await store.flush()
    clock.advance(hours=24 * 91)
    assert await store.sweep() == 2
    assert count_rows(archive) == {"swept": 1}
    [(_, *counts)] = run_sql(archive, "SELECT * FROM ctxwire_swept")
    assert counts == [2, 2 * header.version, 2 * header.turn_count, 2 * header.tokens_used]
    assert await contents(alice(store)) == []


async def test_one_that_is_still_read_or_just_coming_back_is_not_swept(open_store, clock):
    async with open_store(retention=0) as store:
        await alice(store).append(user("a"))
        await store.flush()
        for _ in range(2):
            clock.advance(hours=20)
            await alice(store).messages()
            assert await store.sweep() == 0

        clock.advance(hours=25)
        async with stalled(store._tenants.tiers[0], "retention_rule", store.sweep()) as sweeping:
            await alice(store).append(user("b"))
        assert sweeping.result() == 0
        await store.flush()
        assert await contents(alice(store)) == ["a", "b"]


@pytest.mark.parametrize("wrong", [None, -1, 1.5, True, "30", 10**9])
async def test_a_wrong_retention_is_refused(wrong):
    with pytest.raises(InvalidInput, match="whole days"):
        await alice(temporary_store()).set_retention(wrong)


async def test_a_review_applies_a_stricter_rule_to_what_was_judged_before(open_store, clock):
    async with open_store(retention="forever") as before, open_store(retention=30) as store:
        for name in "old", "own":
            await alice(before, name).append(user("a"))
        await alice(before, "own").set_retention(365)
        await before.flush()
        clock.advance(hours=24 * 100)
        assert [await before.sweep(), await store.sweep(), await store.sweep(review=True)] == [0, 0, 1]
        assert await kept(store) == ["own"]
