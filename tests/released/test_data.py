"""What release 0.1.0 stored must open in every later one. It holds the story of c1 and c2 in make_data.py."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from ctxwire import (
    ConversationClosed,
    Document,
    Entity,
    IdempotencyConflict,
    Identity,
    ResultQueue,
    Settings,
    Summary,
)
from ctxwire.integrations.openai_agents import AgentsSession
from tests.conversation.queue.test_result_queue import drain
from tests.released.dumps import KEYRING, NOW, OWNER
from tests.support.chat import assistant, calling, result, user
from tests.support.keys import conversation_keys

DATA = Path(__file__).parent / "data" / "0.1.0"
STORES = ["redis", "sqlite", "sqlite archive", "postgres archive"]
MADE_AT = datetime(2025, 1, 1, tzinfo=UTC)

QUESTION = user("My kettle leaks. 水壶漏水。") | {"vendor": {"weight": 1e-7, "id": 2**70}}
ORDERS = "[" + ",".join(f'{{"id":"A{n}","total":{n}}}' for n in range(200)) + "]"
ORDERS_ID, PHOTO_ID = "z54rymqbhhxrggmu2mmz5src", "hckt7zqlxn5k3peybfge7ipb"
MESSAGES = {
    1: QUESTION,
    4: calling("a", "b", "c"),
    5: result("a", "timed out"),
    6: result("a", ORDERS),
    7: result("b", f"[Binary content, not shown: image/png, 6 bytes]\n[the original is artifact {PHOTO_ID}]"),
    8: result("c", "sunny"),
    9: assistant("We are sorry. " * 100),
    **{10 + 2 * n: user(f"Remark {n}.") for n in range(4)},
    **{11 + 2 * n: assistant(f"Remark {n}.") for n in range(4)},
    30: user("What was the total of A7?"),
    31: calling("d"),
}


def saved(name):
    return (DATA / name).read_text("utf-8")


@pytest.fixture
def data():
    return DATA


def values(thing, names):
    return tuple(getattr(thing, name) for name in names.split())


@pytest.mark.parametrize("form", [*STORES, "export"])
async def test_the_log_is_read_whole(opened, form):
    async with opened(form) as store:
        conversation = store.conversation("c1", **OWNER)
        messages = {message.version: message for message in await conversation.messages()}
        assert {version: message.to_openai() for version, message in messages.items()} == MESSAGES
        # An import counts again, and a field that no prompt sends then costs nothing.
        assert values(messages[1], "at metadata service request_id tokens") == (
            datetime(2024, 5, 6, tzinfo=UTC), {"intent": "refund"}, "support", "r1", 14 if form == "export" else 37
        )  # fmt: skip
        assert values(messages[9], "at actor_id tokens") == (MADE_AT, "bob", 405)

        results = [[one.version for one in call.attempts] for call in await conversation.tool_calls()]
        assert results == [[5, 6], [7], [8], []]
        assert messages[5].status == "error"
        details = [values(messages[at], "status duration content_type artifact_id transient") for at in (6, 7, 8)]
        assert details == [
            ("success", 0.5, "application/json", ORDERS_ID, False),
            ("success", None, "image/png", PHOTO_ID, False),
            ("success", None, None, None, True),
        ]
        assert await conversation.artifact(ORDERS_ID) == ORDERS
        assert await conversation.artifact(PHOTO_ID) == b"\x89PNG\x00\xff"
        assert await conversation.summary() == Summary(
            version=18,
            first=1,
            last=11,
            text="goal: a refund\nconfirmed: it leaks\nopen: the address\nobjects: order A7",
            goal="a refund",
            confirmed=["it leaks"],
            open=["the address"],
            objects=["order A7"],
        )


@pytest.mark.parametrize("form", [*STORES, "export"])
async def test_the_header_and_the_fields_are_read_whole(opened, form):
    async with opened(form) as store:
        conversation = store.conversation("c1", **OWNER)
        header = await conversation.header()
        assert values(header, "owner version status retention created_at turn_count tokens_used") == (
            Identity(**OWNER), 31, "active", 90, MADE_AT, 6, 2492 if form == "export" else 2515
        )  # fmt: skip
        assert header.settings == Settings(prompt_id="support", prompt_version=3, model="gpt-4o", temperature=0.2)
        # An import ends what is short-lived, as a suspension does.
        assert header.state == {"goal": "a refund"} | ({} if form == "export" else {"step": 2})
        assert values(header, "preferences profile") == ({"language": "zh"}, {"tier": "gold"})
        assert await conversation.documents() == [
            Document("policy", "Refunds take five days.", {"page": 2}, kind="live")
        ]
        assert Entity("order", "A7", expires_at=datetime(2025, 2, 1, tzinfo=UTC)) in await conversation.entities()
        assert (await conversation.assemble(budget=400)).snapshot.decision(1).reason == "pinned"
        listed = await store.conversations(user_id=OWNER["user_id"], tenant_id="acme")
        assert {one.conversation_id: one.status for one in listed.items} == {"c1": "active", "c2": "closed"}


@pytest.mark.parametrize("form", STORES)
async def test_a_recorded_prompt_is_replayed_byte_for_byte(opened, form):
    async with opened(form) as store:
        conversation = store.conversation("c1", **OWNER)
        prompt = await conversation.replay(30)
        assert json.dumps(prompt.messages, ensure_ascii=False, indent=1) + "\n" == saved("prompt.json")
        assert prompt.hash == prompt.snapshot.hash == "e436470ef7eacd6e123cebb6ca232e2d"
        assert values(prompt.snapshot, "at policy budget limit truncated") == (MADE_AT, "default", 900, 800, True)
        assert (await conversation.replay(30, budget=400)).messages[0]["content"] == "Be brief. " * 30


@pytest.mark.parametrize("form", [*STORES, "export"])
async def test_keys_are_found_and_writing_goes_on(opened, form, request):
    async with opened(form) as store:
        conversation = store.conversation("c1", **OWNER)
        again = await conversation.append(QUESTION, key="k1", metadata={"intent": "refund"})
        assert values(again, "version replayed") == (1, True)
        first, *_, last = await conversation.tool_calls()
        assert values(await conversation.add_tool_result(first, ORDERS, key="k2"), "version replayed") == (6, True)
        with pytest.raises(IdempotencyConflict):
            await conversation.append(user("other"), key="k1")
        with pytest.raises(ConversationClosed):
            await store.conversation("c2", **OWNER).append(user("more"))

        await conversation.add_tool_result(last, "7")
        await conversation.append(assistant("It was 7."), expect_version=32)
        await conversation.update_state("goal", str.upper)
        if "archive" in form:
            await store.flush()
            request.getfixturevalue("raw_redis").flushall()
        written = [message.to_openai() for message in await conversation.messages(after=30)]
        assert written == [calling("d"), result("d", "7"), assistant("It was 7.")]
        assert (await conversation.state())["goal"] == "A REFUND"


async def test_the_items_of_agent_frameworks_come_back(opened):
    from ctxwire.integrations.langchain import ChatMessageHistory

    async with opened("sqlite") as store:
        conversation = store.conversation("c2", **OWNER)
        items = await AgentsSession(conversation).get_items()
        assert items == [user("Hello"), {"type": "reasoning", "id": "rs_1", "summary": []}, assistant("Goodbye")]
        _, answer = await ChatMessageHistory(conversation).aget_messages()
        assert values(answer, "type content id") == ("ai", "Goodbye", "lc_1")


async def test_a_waiting_event_is_recorded_and_a_dead_one_is_kept(opened, raw_redis):
    async with opened("redis") as store:
        await drain(queue := ResultQueue(store), KEYRING)
        [recorded] = await store.conversation("c1", **OWNER).messages(after=31)
        assert values(recorded, "content content_type duration metadata service request_id") == (
            '{"total":7}', "application/json", 1.5, {"cached": True}, "support", "r2"
        )  # fmt: skip
        [dead] = await queue.dead_letters()
        assert values(dead, "id conversation_id owner published_at reason") == (
            "1caaa402cbb4e3fd88af5671",
            "c1",
            Identity(**OWNER),
            datetime(2025, 1, 1, 0, 0, 8, tzinfo=UTC),
            "This conversation has no tool call 99.none.0. It may have been rewound.",
        )
        assert await queue.discard(dead.id) == 1
        assert raw_redis.get("ctxwire:1:{0}:results-size") == b"0"


@pytest.mark.parametrize("form", ["redis", "sqlite"])
async def test_what_was_to_expire_after_a_day_is_kept_from_its_next_use(opened, form):
    now = NOW + 60
    async with opened(form, clock=lambda: now) as store:
        conversation = store.conversation("c2", **OWNER)
        before = await conversation.messages()
        now += 3650 * 86_400
        assert await conversation.messages() == before != []


@pytest.mark.parametrize(("options", "count"), [({}, 2), ({"ttl": 86_400}, 0)])
async def test_what_is_still_in_an_sqlite_file_ends_only_if_a_ttl_asks_for_it(opened, options, count):
    async with opened("sqlite", clock=lambda: NOW + 7 * 86_400, **options) as store:
        await store.conversation("new", user_id="bob").append(user("a"))
        assert len((await store.conversations(user_id=OWNER["user_id"], tenant_id="acme")).items) == count
        assert bool(await store.conversation("c2", **OWNER).messages()) == bool(count)


@pytest.mark.parametrize("form", ["redis", "postgres archive"])
async def test_a_part_that_was_evicted_before_the_upgrade_is_noticed(opened, form, raw_redis):
    async with opened(form) as store:
        raw_redis.delete(*raw_redis.keys("*:fields"))
        assert (await store.conversation("c1", **OWNER).state())["goal"] == "a refund"


async def test_erasing_a_user_finds_their_conversations_and_events(opened, raw_redis, redis_server):
    async with opened("redis") as store:
        assert await store.erase_user(user_id=OWNER["user_id"], tenant_id="acme") == 2
        assert (await ResultQueue(store).backlog(), await ResultQueue(store).dead_letters()) == (0, [])
    assert conversation_keys(redis_server) == raw_redis.keys("*:results-bodies") == []
