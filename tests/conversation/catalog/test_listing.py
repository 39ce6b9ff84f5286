from datetime import UTC, datetime

import pytest

from ctxwire import InvalidInput, LimitExceeded
from ctxwire.testing import temporary_store
from tests.support.chat import alice, expiring, user


async def ids(store, **query):
    pages, cursor = [], None
    while True:
        page = await store.conversations(cursor=cursor, **query)
        pages.append("".join(item.conversation_id for item in page.items))
        if (cursor := page.cursor) is None:
            return pages


async def test_a_users_or_a_tenants_conversations_come_in_pages_newest_first(store, clock):
    for name, user_id in zip("abcdea", ["alice", "bob", "alice", "alice", "bob", "alice"], strict=True):
        if name == "d":
            middle = datetime.fromtimestamp(clock() - 0.5, UTC)
        await store.conversation(name, user_id=user_id).append(user("hi"))
        clock.advance(1)
    await alice(store, "z", tenant_id="acme", app_id="shop").append(user("hi"))

    assert await ids(store, limit=2) == ["ae", "dc", "b"]
    assert await ids(store, user_id="alice", limit=3) == ["adc"]
    assert await ids(store, changed_since=middle, limit=2) == ["ae", "d"]
    assert await ids(store, user_id="nobody") == [""]
    [item] = (await store.conversations(tenant_id="acme")).items
    assert (item.owner.app_id, item.status, item.version, item.turn_count) == ("shop", "active", 1, 1)


async def test_conversations_of_the_same_millisecond_are_each_listed_once(open_store):
    async with open_store(clock=lambda: 2e9) as store:
        for name in "abcde":
            await alice(store, name).append(user("hi"))
        assert sorted("".join(await ids(store, limit=2))) == list("abcde")


@expiring
async def test_only_an_archive_lists_what_has_expired(store, conversation, clock, urls):
    await conversation.append(user("hi"))
    clock.advance(hours=25)
    assert await ids(store) == ["c1" if urls["archive"] else ""]


@pytest.mark.parametrize(
    "query",
    [{"limit": 0}, {"limit": 1001}, {"cursor": "1' OR 1"}, {"changed_since": "2026-01-01"}, {"user_id": ""}],
    ids=str,
)
async def test_a_wrong_query_is_refused(query):
    with pytest.raises((InvalidInput, LimitExceeded), match=f"{next(iter(query))}"):
        await temporary_store().conversations(**query)
