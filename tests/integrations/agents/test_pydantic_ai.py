import json

import pytest

from tests.integrations.agents.drivers import look_up, pydantic_model
from tests.support.chat import assistant, user


@pytest.fixture
def agent_with(chat):
    from pydantic_ai import Agent

    from ctxwire.integrations.pydantic_ai import ConversationCapability

    def build(api="chat", **options):
        capabilities = [ConversationCapability(budget=2000, conversation=chat)]
        return Agent(pydantic_model(api), capabilities=capabilities, **options)

    return build


async def test_a_history_that_is_passed_again_is_not_doubled(agent_with, chat, provider):
    async with agent_with(system_prompt="Be brief.") as agent:
        first = await agent.run("one")
        await chat.append(user("between"), assistant("elsewhere"))
        second = await agent.run("two", message_history=first.all_messages())
    assert provider.said == ["Be brief.", "one", "A1", "between", "elsewhere", "two"]
    assert [message.text for message in await chat.messages()] == ["one", "A1", "between", "elsewhere", "two", "A2"]
    assert len(second.all_messages()) == 4


async def test_a_stored_system_message_joins_the_agents_instructions(agent_with, chat, provider):
    await chat.append({"role": "system", "content": "A stored rule."})
    async with agent_with("anthropic", instructions="Be brief.") as agent:
        await agent.run("one")
    assert [json.dumps(provider.request).count(rule) for rule in ("Be brief.", "A stored rule.")] == [1, 1]


async def test_a_streamed_text_is_stored_when_it_ends(agent_with, chat, provider):
    async with agent_with() as agent, agent.run_stream("Hi") as run:
        assert "".join([piece async for piece in run.stream_text(delta=True, debounce_by=None)]) == "A1"
    assert [message.text for message in await chat.messages()] == ["Hi", "A1"]


async def test_a_run_that_waits_for_approval_resumes_from_json(agent_with, chat, provider):
    from pydantic_ai import DeferredToolRequests, DeferredToolResults, ModelMessagesTypeAdapter, Tool

    def refund() -> str:
        return "refunded"

    provider.script = [{"calls": [("call_a", "refund", "{}"), ("call_b", "look_up", "{}")]}]
    tools = [Tool(refund, requires_approval=True), look_up]
    async with agent_with(tools=tools, output_type=[str, DeferredToolRequests]) as agent:
        paused = await agent.run("Refund")
        history = ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
        await agent.run(message_history=history, deferred_tool_results=DeferredToolResults(approvals={"call_a": True}))
    assert [message.role for message in await chat.messages()] == ["user", "assistant", "tool", "tool", "assistant"]
    assert ("refunded" in json.dumps(provider.request), len(json.dumps(provider.request)) < 14_000) == (True, True)


async def test_structured_output_is_retried_and_leaves_a_valid_conversation(agent_with, chat, provider):
    provider.script = [
        {"text": None, "calls": [("call_a", "final_result", '{"response": "many"}')]},
        {"text": None, "calls": [("call_b", "final_result", '{"response": 3}')]},
    ]
    async with agent_with(output_type=int) as agent:
        assert (await agent.run("How many?")).output == 3
    assert [call.result.status for call in await chat.tool_calls()] == ["error", "success"]
    async with agent_with() as next_agent:
        assert (await next_agent.run("Thanks")).output == "A3"


async def test_claude_gets_its_thinking_back_after_a_tool_that_adds_content(agent_with, provider):
    from pydantic_ai import ToolReturn

    def show() -> ToolReturn:
        return ToolReturn("shown", content=["A caption."])

    provider.script = [{"reasoning": "Hm.", "calls": [("call_a", "show", "{}")]}]
    async with agent_with("anthropic", tools=[show]) as agent:
        await agent.run("Show it")
    assert "seal1" in json.dumps(provider.request)


async def test_what_was_said_before_the_reader_left_is_stored(agent_with, chat, provider):
    provider.script = [{"text": "one two three four", "halts": True}]
    async with agent_with() as agent, agent.run_stream("Hi") as run:
        async for _ in run.stream_text(debounce_by=None):
            break
    provider.go_on.set()
    assert [(message.role, message.is_incomplete) for message in await chat.messages()] == [
        ("user", False),
        ("assistant", True),
    ]
