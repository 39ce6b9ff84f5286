"""Runs the same agent in each framework. Each takes seconds to import, so only its own tests do that."""

import json

from tests.support.chat import orders

INSTRUCTIONS = "You answer for a shop."
BUDGET = 2000
MODELS = {"chat": "qwen", "responses": "gpt-5-x", "anthropic": "claude-x"}


def look_up() -> str:
    """Lists the user's orders."""
    return json.dumps(orders(1500))


def sdk_model(api):
    import agents
    from openai import AsyncOpenAI

    kind = agents.OpenAIResponsesModel if api == "responses" else agents.OpenAIChatCompletionsModel
    return kind(MODELS[api], AsyncOpenAI(max_retries=0))


async def with_agents_sdk(conversation, api, text, image=None, *, stream=False, **options):
    from agents import Agent, Runner, function_tool

    from ctxwire.integrations.openai_agents import AgentsSession, conversation_tools, run_config

    tools = [function_tool(look_up), *conversation_tools()]
    agent = Agent("shop", instructions=INSTRUCTIONS, tools=tools, model=sdk_model(api))
    if image:
        parts = [{"type": "input_text", "text": text}, {"type": "input_image", "image_url": image, "detail": "auto"}]
        text = [{"role": "user", "content": parts}]
    given = {"session": AgentsSession(conversation), "run_config": run_config(budget=BUDGET, **options)}
    if not stream:
        return (await Runner.run(agent, text, **given)).final_output
    run = Runner.run_streamed(agent, text, **given)
    events = [event.data async for event in run.stream_events() if event.type == "raw_response_event"]
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


def langchain_model(api):
    if api == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model=MODELS[api], max_tokens=100, max_retries=0)
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=MODELS[api], use_responses_api=api == "responses", max_retries=0)


async def in_graph(graph, text, image, stream):
    content = [{"type": "text", "text": text}, {"type": "image", "url": image}] if image else text
    given = {"messages": [{"role": "user", "content": content}]}
    if not stream:
        return (await graph.ainvoke(given))["messages"][-1].text
    chunks = [chunk async for chunk, _ in graph.astream(given, stream_mode="messages")]
    return "".join(chunk.text for chunk in chunks if chunk.type == "AIMessageChunk")


async def with_langchain(conversation, api, text, image=None, *, stream=False, **options):
    from langchain.agents import create_agent

    from ctxwire.integrations.langchain import ConversationMiddleware

    middleware = ConversationMiddleware(budget=BUDGET, conversation=conversation, **options)
    agent = create_agent(langchain_model(api), [look_up], system_prompt=INSTRUCTIONS, middleware=[middleware])
    return await in_graph(agent, text, image, stream)


async def with_langgraph(conversation, api, text, image=None, *, stream=False, **options):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    from ctxwire.integrations.langchain import conversation_tools, with_conversation

    tools = [look_up, *conversation_tools(conversation)]
    bound = langchain_model(api).bind_tools(tools)
    model = with_conversation(bound, budget=BUDGET, conversation=conversation, **options)

    async def answer(state):
        return {"messages": [await model.ainvoke([("system", INSTRUCTIONS), *state["messages"]])]}

    graph = StateGraph(MessagesState).add_node(answer).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "answer").add_conditional_edges("answer", tools_condition).add_edge("tools", "answer")
    return await in_graph(graph.compile(), text, image, stream)


def pydantic_model(api):
    provider = {"chat": "openai-chat", "responses": "openai-responses", "anthropic": "anthropic"}[api]
    return f"{provider}:{MODELS[api]}"


async def with_pydantic_ai(conversation, api, text, image=None, *, stream=False, **options):
    from pydantic_ai import Agent, BinaryContent

    from ctxwire.integrations.pydantic_ai import ConversationCapability

    capability = ConversationCapability(budget=BUDGET, conversation=conversation, **options)
    agent = Agent(pydantic_model(api), instructions=INSTRUCTIONS, tools=[look_up], capabilities=[capability])
    asked = [text, BinaryContent.from_data_uri(image)] if image else text
    async with agent:
        if not stream:
            return (await agent.run(asked)).output
        async with agent.run_stream_events(asked) as events:
            return [event async for event in events][-1].result.output


DRIVERS = {
    "agents": with_agents_sdk,
    "langchain": with_langchain,
    "langgraph": with_langgraph,
    "pydantic": with_pydantic_ai,
}
