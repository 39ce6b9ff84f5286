import asyncio
import json

import pytest

from ctxwire import Budget
from tests.integrations.agents.drivers import look_up, sdk_model
from tests.support.chat import assistant, calling, result, user


def call(name, call_id="call_a", **arguments):
    return {"text": None, "calls": [(call_id, name, json.dumps(arguments))]}


@pytest.fixture
def sdk():
    import agents

    return agents


@pytest.fixture
def run(sdk, chat):
    from ctxwire.integrations.openai_agents import AgentsSession, run_config

    async def run(agent, given, *, stream=False, conversation=chat, budget=2000, limit=None):
        session = AgentsSession(conversation, session_settings={"limit": limit})
        options = {"session": session, "run_config": run_config(budget=budget)}
        if not stream:
            return await sdk.Runner.run(agent, given, **options)
        streamed = sdk.Runner.run_streamed(agent, given, **options)
        async for _ in streamed.stream_events():
            pass
        return streamed

    return run


@pytest.mark.parametrize("stream", [False, True])
async def test_after_a_hand_off_the_next_agent_has_its_own_instructions(sdk, run, chat, provider, stream):
    billing = sdk.Agent("billing", instructions="You bill.", model=sdk_model("responses"))
    front = sdk.Agent("front", tools=[sdk.function_tool(look_up)], handoffs=[billing], model=sdk_model("responses"))
    provider.script = [call("look_up"), call("transfer_to_billing", "call_b"), {"text": "Paid."}]
    assert (await run(front, "Is it paid?", stream=stream, budget=Budget(3000))).final_output == "Paid."
    assert (provider.request["instructions"], len(json.dumps(provider.request)) < 14_000) == ("You bill.", True)
    assert [message.role for message in await chat.messages()] == ["user", *["assistant", "tool"] * 2, "assistant"]
    assert [snapshot.tokens["tools"] > 0 for snapshot in await chat.snapshots()] == [True, True, False]


async def test_what_a_hand_offs_filter_removes_stays_out_of_the_prompt(sdk, run, chat, provider):
    from agents.extensions.handoff_filters import remove_all_tools

    from ctxwire.integrations.openai_agents import conversation_tools

    await chat.append(user("Who am I?"), calling("x"), result("x", "a private record"), assistant("Alice."))
    billing = sdk.Agent("billing", tools=conversation_tools(), model=sdk_model("responses"))
    front = sdk.Agent("front", handoffs=[sdk.handoff(billing, input_filter=remove_all_tools)], model=billing.model)
    provider.script = [call("transfer_to_billing"), call("search_history", "call_b", query="record")]
    await run(front, "Is it paid?")
    assert ["private record" in json.dumps(request) for request in provider.requests] == [True, False, False]
    assert ("Alice." in json.dumps(provider.request), len(await chat.snapshots())) == (True, 3)


async def test_a_sessions_limit_holds(sdk, run, chat, provider):
    await chat.append(user("one"), assistant("two"), user("three"), assistant("four"))
    await run(sdk.Agent("a", model=sdk_model("chat")), "five", limit=2)
    assert [word in str(provider.said) for word in ("two", "three", "five")] == [False, True, True]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_run_that_waits_for_approval_resumes_elsewhere(sdk, run, chat, provider, stream):
    agent = sdk.Agent("a", tools=[sdk.function_tool(look_up, needs_approval=True)], model=sdk_model("responses"))
    provider.script = [call("look_up"), {"text": "Done."}]
    # A task of its own, so that the second half inherits nothing.
    paused = await asyncio.create_task(run(agent, "List them.", stream=stream))
    await chat.set_state("goal", "Ship by Friday")
    state = await sdk.RunState.from_json(agent, paused.to_state().to_json())
    state.approve(state.get_interruptions()[0])
    assert (await run(agent, state, stream=stream)).final_output == "Done."
    assert [message.role for message in await chat.messages()] == ["user", "assistant", "tool", "assistant"]
    assert ("Ship by Friday" in json.dumps(provider.request), len(await chat.snapshots())) == (True, 2)


async def test_what_a_service_writes_during_a_run_reaches_the_next_call(sdk, run, chat, provider):
    @sdk.function_tool
    async def ask_stock() -> str:
        await chat.append({"role": "system", "content": "Stock is low."})
        return "asked"

    provider.script = [call("ask_stock")]
    await run(sdk.Agent("a", tools=[ask_stock], model=sdk_model("responses")), "Any left?")
    assert "Stock is low." in json.dumps(provider.request)


async def test_an_agent_that_runs_as_a_tool_gets_only_its_own_input(sdk, run, chat, provider):
    inner = sdk.Agent("inner", tools=[sdk.function_tool(look_up)], model=sdk_model("responses"))
    outer = sdk.Agent("outer", tools=[inner.as_tool("count", "Counts.")], model=inner.model)
    provider.script = [call("count", input="Count orders"), call("look_up", "call_b"), {"text": "1500"}]
    await run(outer, "A secret question")
    of_inner = json.dumps(provider.requests[2])
    assert ["secret" in of_inner, "Count orders" in of_inner, len(of_inner) < 14_000] == [False, True, True]
    assert [message.text for message in await chat.messages()] == ["A secret question", "", "1500", "A4"]


async def test_runs_at_once_keep_to_their_own_conversations(sdk, run, chat, provider):
    agent = sdk.Agent("a", model=sdk_model("chat"))
    children = [chat.child(f"n{number}") for number in range(4)]
    await asyncio.gather(*(run(agent, each.id, conversation=each, stream=True) for each in children))
    assert sorted(request["messages"][0]["content"] for request in provider.requests) == [each.id for each in children]
    assert [len(await each.snapshots()) for each in children] == [1] * 4


@pytest.mark.parametrize(
    "call_ids", [("a", "b", "c"), ("call_0",) * 3, ("a" * 99, "b" * 99, "c"), ("a" * 99, "b", "c")]
)
async def test_each_call_gets_its_own_signature_back(sdk, call_ids):
    from agents.run import CallModelData, ModelInputData

    from ctxwire.integrations.openai_agents import run_config

    given = [user("Look three times.")]
    for number, call_id in enumerate(call_ids):
        asked = {"type": "function_call", "call_id": call_id, "name": "look_up", "arguments": f'{{"n":{number // 2}}}'}
        given.append(asked | {"provider_data": {"thought_signature": f"seal {number}"}})
        given.append({"type": "function_call_output", "call_id": call_id, "output": "found"})
    call = CallModelData(ModelInputData(given, None), sdk.Agent("front", model="gemini-3-pro"), None)
    fitted = await run_config(budget=2000).call_model_input_filter(call)
    seals = [item["provider_data"]["thought_signature"] for item in fitted.input if "arguments" in item]
    assert seals == ["seal 0", "seal 1", "seal 2"]
