import asyncio
import json

import pytest

from tests.integrations.agents.drivers import langchain_model, look_up
from tests.support.chat import assistant, user

THREAD = {"configurable": {"thread_id": "t"}}


@pytest.fixture
def agent_with(chat):
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver

    from ctxwire.integrations.langchain import ConversationMiddleware

    saver = InMemorySaver()

    def build(*tools, before=(), after=()):
        middleware = [*before, ConversationMiddleware(budget=2000, conversation=chat), *after]
        return create_agent(langchain_model("chat"), tools, middleware=middleware, checkpointer=saver)

    return build


async def test_a_checkpointer_and_the_conversation_double_no_message(agent_with, chat, provider):
    await agent_with().ainvoke({"messages": [user("one")]}, THREAD)
    await chat.append(user("between"), assistant("elsewhere"))
    state = await asyncio.to_thread(agent_with().invoke, {"messages": [user("two")]}, THREAD)
    assert provider.said == ["one", "A1", "between", "elsewhere", "two"]
    assert [message.text for message in await chat.messages()] == [*provider.said, "A2"]
    assert [message.text for message in state["messages"]] == ["one", "A1", "two", "A2"]


async def test_a_resumed_run_stores_the_call_as_a_human_has_edited_it(agent_with, chat, provider):
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langgraph.types import Command

    def refund(amount: int) -> str:
        """Refunds."""
        return f"refunded {amount}"

    provider.script = [{"calls": [("call_a", "refund", '{"amount": 900}'), ("call_b", "look_up", "{}")]}]
    approval = [HumanInTheLoopMiddleware({"refund": True})]
    assert (await agent_with(refund, look_up, after=approval).ainvoke({"messages": "Refund"}, THREAD))["__interrupt__"]
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"amount": 9}}}
    await agent_with(refund, look_up, after=approval).ainvoke(Command(resume={"decisions": [edit]}), THREAD)
    assert [message.role for message in await chat.messages()] == ["user", "assistant", "tool", "tool", "assistant"]
    assert "refunded 9" in json.dumps(provider.request)


async def test_a_failed_tool_and_a_tool_that_returns_data_are_stored_as_such(agent_with, chat, provider):
    def rows() -> list:
        """Returns rows."""
        return [{"type": "order", "id": 7}]

    provider.script = [{"calls": [("call_a", "rows", "{}"), ("call_b", "missing", "{}")]}]
    await agent_with(rows).ainvoke({"messages": "Go"}, THREAD)
    assert [call.result.status for call in await chat.tool_calls()] == ["success", "error"]
    assert '"order"' in provider.request["messages"][2]["content"]


async def test_a_message_that_a_middleware_adds_is_sent_and_not_stored(agent_with, chat, provider):
    from langchain.agents.middleware import wrap_model_call
    from langchain_core.messages import HumanMessage

    @wrap_model_call
    async def remind(request, handler):
        return await handler(request.override(messages=[*request.messages, HumanMessage("Be kind.")]))

    await agent_with(before=[remind]).ainvoke({"messages": "Hi"}, THREAD)
    assert (provider.said, [message.text for message in await chat.messages()]) == (["Hi\n\nBe kind."], ["Hi", "A1"])


async def test_agents_that_hand_a_graphs_messages_on_store_each_once(chat, provider):
    from langchain.agents import create_agent
    from langgraph.graph import START, MessagesState, StateGraph

    from ctxwire.integrations.langchain import ConversationMiddleware

    graph = StateGraph(MessagesState).add_edge(START, "front").add_edge("front", "billing")
    for name in "front", "billing":
        middleware = [ConversationMiddleware(budget=2000, conversation=chat)]
        graph.add_node(name, create_agent(langchain_model("chat"), system_prompt=name, middleware=middleware))
    await graph.compile().ainvoke({"messages": "Hi"})
    assert [message.text for message in await chat.messages()] == ["Hi", "A1", "A2"]
    assert provider.said == ["billing", "Hi", "A1"]


async def test_an_answer_that_a_guardrail_replaces_is_in_no_later_prompt(agent_with, chat, provider):
    from langchain.agents.middleware import after_agent
    from langchain_core.messages import AIMessage

    @after_agent
    def guard(state, runtime):
        return {"messages": [AIMessage("I cannot say.", id=state["messages"][-1].id)]}

    await agent_with(before=[guard]).ainvoke({"messages": "one"}, THREAD)
    await agent_with(after=[guard]).ainvoke({"messages": "two"}, THREAD)
    assert provider.said == ["one", "I cannot say.", "two"]
    assert [message.text for message in await chat.messages()] == [*provider.said, "I cannot say."]


async def test_a_nodes_structured_output_is_stored_as_json(chat, provider):
    from pydantic import BaseModel

    from ctxwire.integrations.langchain import with_conversation

    class Count(BaseModel):
        orders: int

    provider.script = [{"text": '{"orders": 3}'}]
    model = with_conversation(langchain_model("chat").with_structured_output(Count), budget=2000, conversation=chat)
    assert await model.ainvoke("How many?") == Count(orders=3)
    assert [message.text for message in await chat.messages()] == ["How many?", '{"orders":3}']
