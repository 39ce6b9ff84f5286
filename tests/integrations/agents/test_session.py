import asyncio
import importlib
import typing

import pytest
from openai import AsyncOpenAI
from openai.types.responses import ResponseInputItemParam

from ctxwire import Redactor
from ctxwire.integrations.openai_agents import AgentsSession
from ctxwire.testing import temporary_store
from tests.proxy.support import Model
from tests.support.chat import assert_valid, assistant, calling, result, user
from tests.support.servers import serve

ITEMS = [
    user("Where is it?"),
    {"role": "user", "type": "message", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AA"}]},
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAA13812345678=="},
    {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "look_up", "arguments": "{}"},
    {"type": "function_call", "call_id": "b", "name": "look_up", "arguments": "{", "status": "completed"},
    {"type": "function_call_output", "call_id": "a", "output": "shipped " * 500},
    {"type": "function_call_output", "call_id": "b", "output": [{"type": "input_text", "text": "两个"}]},
    {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "On its way."}]},
    {"id": "a reference"},
]


@pytest.fixture
def agents():
    """The SDK. It takes seconds to import, which at collection every process would spend."""
    return importlib.import_module("agents")


async def test_every_kind_of_item_comes_back_as_given_also_from_an_export(store, conversation, open_store, agents):
    shapes = typing.get_args(ResponseInputItemParam)
    kinds = [typing.get_args(typing.get_type_hints(shape)["type"])[0] for shape in shapes]
    items = [*ITEMS, *({"type": kind, "id": "x", "n": 2**70} for kind in kinds if isinstance(kind, str))]
    assert len(items) > len(ITEMS) + 20
    await AgentsSession(conversation).add_items(items)
    async with open_store() as other, temporary_store() as imported:
        await imported.import_lines([line async for line in store.export_lines()])
        for session in (AgentsSession(one.conversation("c1", user_id="alice")) for one in (other, imported)):
            assert isinstance(session, agents.Session)
            assert [await session.get_items(limit) for limit in (3, None, 0)] == [items[-3:], items, []]


@pytest.fixture
async def alone():
    async with temporary_store(redactor=Redactor()) as store:
        yield store.conversation("c1", user_id="alice")


async def test_other_services_see_a_valid_chat_and_redaction_spares_what_is_sealed(alone, agents):
    session = AgentsSession(alone, session_settings=agents.SessionSettings(limit=len(ITEMS)))
    await session.add_items([{"type": "web_search_call", "action": {"query": "a@example.com"}}, *ITEMS])
    prompt = await alone.assemble(budget=4000)
    assert_valid(prompt.messages)
    assert [message["content"] for message in prompt.messages[-2:]] == ["两个", "On its way."]
    assert (await session.get_items(), "example.com" in str(await session.get_items(99))) == (ITEMS, False)


async def test_it_sees_what_other_services_wrote_and_pops_it_item_by_item(alone):
    await alone.append(user("go"), calling("a", "b"), result("a", "done"))
    session = AgentsSession(alone)
    items = await session.get_items()
    assert [item.get("type") for item in items] == [None, "function_call", "function_call", "function_call_output"]
    assert [await session.pop_item() for _ in range(5)] == [*reversed(items), None]


async def test_popping_and_clearing_are_entries_and_no_item_is_popped_twice(conversation):
    session = AgentsSession(conversation)
    await session.clear_session()
    await session.add_items(ITEMS)
    popped = await asyncio.gather(*(session.pop_item() for _ in range(3)))
    assert (sorted(map(ITEMS.index, popped)), await session.get_items()) == ([6, 7, 8], ITEMS[:6])
    await session.clear_session()
    assert (await session.get_items(), await conversation.version()) == ([], len(ITEMS) + 4)
    assert "On its way." in str((await conversation.assemble(budget=4000, version=len(ITEMS))).messages)


async def test_the_sdks_runner_remembers_a_tool_call(alone, agents):
    @agents.function_tool
    def look_up() -> str:
        return "shipped"

    model = Model()
    model.script = [calling("a"), assistant("It has shipped."), assistant("Yes.")]
    with serve(model.app) as url:
        async with AsyncOpenAI(base_url=f"{url}/v1", api_key="unused") as client:
            agent = agents.Agent("helper", tools=[look_up], model=agents.OpenAIChatCompletionsModel("m", client))
            for question in "Where is it?", "Really?":
                await agents.Runner.run(agent, question, session=AgentsSession(alone))
    said = ["Where is it?", None, "shipped", "It has shipped.", "Really?"]
    assert [message.get("content") for message in model.prompt] == said
    assert [message.text or None for message in await alone.messages()] == [*said, "Yes."]
