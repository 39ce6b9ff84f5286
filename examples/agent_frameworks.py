"""An Agents SDK service, a LangChain service and a plain Anthropic service take turns in one conversation.

Set OPENAI_API_KEY and ANTHROPIC_API_KEY. It needs openai-agents, langchain, langchain-openai and anthropic.
"""

import asyncio
import json
import secrets

import httpx
from agents import Agent, Runner, function_tool
from anthropic import AsyncAnthropic
from fastapi import FastAPI
from langchain.agents import create_agent

from ctxwire import ContextMiddleware, Keyring, Store, current_conversation, propagate, use_token
from ctxwire.integrations.langchain import ConversationMiddleware
from ctxwire.integrations.openai_agents import AgentsSession, conversation_tools, run_config

keyring = Keyring({"k1": secrets.token_urlsafe(32)})  # In production: Keyring.from_env()
store = Store.from_url("sqlite://")  # In production: "redis://…"

orders, billing, review = FastAPI(), FastAPI(), FastAPI()
for app in orders, billing, review:
    app.add_middleware(ContextMiddleware, keyring=keyring, store=store)


@function_tool
def list_orders() -> str:
    """Lists all of the user's orders."""
    return json.dumps([{"id": f"A{number:05d}", "total": f"{7 * number}.50"} for number in range(3_000)])


@orders.post("/")
async def with_agents_sdk(text: str) -> str:
    agent = Agent("orders", model="gpt-4o", tools=[list_orders, *conversation_tools()])
    run = await Runner.run(agent, text, session=AgentsSession(), run_config=run_config(budget=4_000))
    return str(run.final_output)


@billing.post("/")
async def with_langchain(text: str) -> str:
    agent = create_agent("openai:gpt-4o-mini", middleware=[ConversationMiddleware(budget=2_000)])
    state = await agent.ainvoke({"messages": [{"role": "user", "content": text}]})
    return str(state["messages"][-1].text)


@review.post("/")
async def with_anthropic(text: str) -> str:
    conversation = current_conversation()
    await conversation.append({"role": "user", "content": text})
    model = "claude-sonnet-5"
    prompt = await conversation.assemble(budget=1_000, model=model)
    async with AsyncAnthropic() as anthropic:
        answer = await anthropic.messages.create(model=model, max_tokens=500, **prompt.to_anthropic())
    await conversation.append(answer)
    return "".join(block.text for block in answer.content if block.type == "text")


async def main() -> None:
    questions = [
        (orders, "Which is my largest order?"),
        (billing, "What did order A00777 cost?"),
        (review, "Sum up what I have been told."),
        (orders, "Thank you."),
    ]
    async with store:
        # This stands in for the gateway, and ASGITransport for the network.
        with use_token(keyring.mint("conv_1", user_id="alice"), store=store):
            for service, text in questions:
                client = propagate(httpx.AsyncClient(transport=httpx.ASGITransport(service)), allow=["http://service"])
                async with client:
                    print((await client.post("http://service/", params={"text": text})).json())
        for snapshot in await store.conversation("conv_1", user_id="alice").snapshots():
            print(f"{sum(snapshot.tokens.values())} of {snapshot.budget} tokens")


if __name__ == "__main__":
    asyncio.run(main())
