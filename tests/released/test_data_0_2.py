"""What release 0.2.0 stored must open in every later one. make_data.py tells the story that it holds."""

import json
from pathlib import Path

import httpx
import pytest

from ctxwire import Document, Remembered, ResultQueue
from ctxwire.integrations.openai_agents import AgentsSession
from tests.conversation.queue.test_result_queue import drain
from tests.proxy.chat.provider import Provider
from tests.proxy.support import ALICE, gateway
from tests.released.dumps import KEYRING, OWNER, as_json
from tests.released.test_data import MESSAGES, ORDERS, ORDERS_ID, STORES, values
from tests.support.chat import assistant, text_in, user
from tests.support.formats import THINKING, function_call, function_output, reasoning_item, text, tool_result, tool_use
from tests.support.servers import serve

DATA = Path(__file__).parent / "data" / "0.2.0"
USER = {"user_id": OWNER["user_id"], "tenant_id": OWNER["tenant_id"]}
LOCKER = Remembered(conversation_id="long", scenario_id="returns", version=1, start=0, end=18)


@pytest.fixture
def data():
    return DATA


def saved(name):
    return (DATA / name).read_text("utf-8")


@pytest.mark.parametrize("form", [*STORES, "export"])
async def test_the_messages_of_each_format_are_read_whole(opened, form):
    # The PDF's bytes depend on the library that wrote it.
    _, receipt, *_ = json.loads(saved("renderings.json"))["chat"]
    assert receipt["content"][0] == text("Here is my receipt.")
    async with opened(form) as store:
        first = store.conversation("c1", **OWNER)
        assert {message.version: message.to_openai() for message in await first.messages()} == MESSAGES
        assert await first.artifact(ORDERS_ID) == ORDERS
        assert await first.documents() == [Document("policy", "Refunds take five days.", {"page": 2}, kind="live")]
        assert values(await first.summary(), "version goal") == (18, "a refund")

        mixed = store.conversation("mixed", **OWNER)
        messages = await mixed.messages()
        assert [(message.format, message.body) for message in messages] == [
            ("chat", receipt),
            ("anthropic", assistant([THINKING, tool_use("toolu_1", order="A7")])),
            ("anthropic", user([tool_result("toolu_1", "paid")])),
            ("responses", reasoning_item(1)),
            ("responses", function_call("call_1", order="A7")),
            ("responses", function_output("call_1", "shipped")),
            ("chat", assistant("It was")),
            ("chat", user("Which is my locker?")),
        ]
        assert messages[1].metadata["usage"] == {"input_tokens": 2_000, "output_tokens": 9}
        assert messages[6].metadata == {"stopped": True, "incomplete": True}
        assert [(call.id, call.result.text) for call in await mixed.tool_calls()] == [
            ("toolu_1", "paid"),
            ("call_1", "shipped"),
        ]
        without_data, *_ = await mixed.messages(attachments=False)
        assert without_data.content[1]["file"] == {"filename": "a.pdf", "file_data": ""}

        assert await AgentsSession(store.conversation("agent", **OWNER)).get_items() == [
            user("My locker was 9000."),
            reasoning_item(2),
            function_call("call_2"),
            function_output("call_2", "9000"),
            {"type": "item_reference", "id": "x"},
        ]


@pytest.mark.parametrize("form", [*STORES, "export"])
async def test_titles_labels_children_and_stops_still_hold(opened, form):
    async def answer():
        pytest.fail("A question whose answer was stopped is not answered again.")

    async with opened(form) as store:
        listed = {one.conversation_id: one.title for one in (await store.conversations(**USER)).items}
        assert set(listed) == {"c1", "c2", "long", "mixed", "agent", "stopped"}
        assert listed["long"] == "My locker is 8421."
        [urgent] = (await store.conversations(**USER, label="urgent")).items
        assert (urgent.title, list(urgent.labels)) == ("Order A7", ["urgent"])
        assert not (await store.conversations(**USER, label="withdrawn")).items

        repeat = await store.conversation("stopped", **OWNER).respond(user("Well?"), answer, key="k3")
        assert (repeat.replayed, await repeat.message()) == (True, None)

        parent = store.conversation("mixed", **OWNER)
        assert [message.text for message in await parent.child("research").messages()] == ["Find the refund rules."]
        await parent.erase()
        assert await parent.child("research").messages() == []


@pytest.mark.parametrize("form", STORES)
async def test_a_recorded_prompt_is_replayed_byte_for_byte_in_each_format(opened, form):
    async with opened(form) as store:
        shortened = await store.conversation("c1", **OWNER).replay(30)
        assert as_json(shortened.messages) == saved("prompt.json")

        prompt = await store.conversation("mixed", **OWNER).replay(8)
        renderings = {"chat": prompt.messages, "anthropic": prompt.to_anthropic(), "responses": prompt.to_responses()}
        assert as_json(renderings) == saved("renderings.json")
        assert prompt.hash == prompt.snapshot.hash
        assert LOCKER in prompt.snapshot.memory


@pytest.mark.parametrize("form", [*STORES, "export"])
async def test_recall_and_memory_go_on_from_what_was_indexed(opened, form):
    """A later release may make the indexes again, so only what they find is checked."""
    async with opened(form) as store:
        new = store.conversation("new", **OWNER)
        await new.append(user("Which is my locker?"))
        prompt = await new.assemble(budget=2_000, memory=True)
        assert LOCKER in prompt.snapshot.memory
        # The agent's conversation is kept out of memory.
        assert "9000" not in text_in(prompt)

        long = store.conversation("long", **OWNER)
        await long.append(user("Which is my locker?"))
        assert (await long.assemble(budget=300)).snapshot.decision(1).reason == "recalled"


@pytest.mark.parametrize("form", [*STORES, "export"])
async def test_the_gateway_returns_a_stored_response_and_continues_it(opened, form):
    response = json.loads(saved("responses.json"))[form]
    provider = Provider()
    async with opened(form) as store:
        with serve(provider.app) as model_url:
            config = {"model": {"base_url": f"{model_url}/v1", "context_window": 8192}}
            with gateway(config, store=store) as url:
                async with httpx.AsyncClient(base_url=url, headers=ALICE, trust_env=False, timeout=30) as client:
                    assert (await client.get(f"/v1/responses/{response['id']}")).json() == response
                    request = {"model": "m", "input": "Three.", "previous_response_id": response["id"]}
                    (await client.post("/v1/responses", json=request)).raise_for_status()
    assert provider.said == ["One.", "A1", "Two.", "A2", "Three."]


async def test_postgres_has_all_once_redis_is_lost(opened, raw_redis):
    async with opened("postgres archive") as store:
        before = [line async for line in store.export_lines()]
        await store.flush()
        raw_redis.flushall()
        assert sorted([line async for line in store.export_lines()]) == sorted(before)
        assert len(before) == len(saved("export.jsonl").splitlines())
        prompt = await store.conversation("mixed", **OWNER).replay(8)
        assert prompt.messages == json.loads(saved("renderings.json"))["chat"]


async def test_a_waiting_event_is_recorded_and_an_erasure_finds_the_dead_one(opened):
    async with opened("redis") as store:
        queue = ResultQueue(store)
        await drain(queue, KEYRING)
        [recorded] = await store.conversation("c1", **OWNER).messages(after=31)
        assert recorded.content == '{"total":7}'
        assert len(await queue.dead_letters()) == 1
        await store.erase_user(**USER)
        assert (await queue.dead_letters(), (await store.conversations(**USER)).items) == ([], [])
