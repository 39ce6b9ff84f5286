"""An MCP tool reads the conversation of whoever calls it. No argument of the tool names it."""

import asyncio
import secrets
import socket

import httpx2
import uvicorn
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server import MCPServer

from ctxwire import ContextMiddleware, Keyring, Store, current_conversation, propagate, use_token

keyring = Keyring({"k1": secrets.token_urlsafe(32)})  # In production: Keyring.from_env()
store = Store.from_url("sqlite://")  # In production: "redis://…"

tools = MCPServer("orders", log_level="WARNING")


async def last_question() -> str:
    """Returns what the user said last."""
    messages = await current_conversation().messages()
    return messages[-1].text


tools.add_tool(last_question)
app = ContextMiddleware(tools.streamable_http_app(), keyring=keyring, store=store)


async def ask(origin: str, user_id: str, question: str) -> str:
    # In a service, ContextMiddleware has made the token current already.
    with use_token(keyring.mint("conv_1", user_id=user_id), store=store):
        await current_conversation().append({"role": "user", "content": question})
        async with (
            propagate(httpx2.AsyncClient(), allow=[origin]) as http,
            Client(streamable_http_client(f"{origin}/mcp", http_client=http)) as client,
        ):
            result = await client.call_tool("last_question")
    return str(result.content[0].text)


async def main() -> None:
    # The server runs in this process only to keep the example in one file.
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(server.serve([listener]))
        print(await ask(origin, "alice", "Where is my parcel?"))  # prints: Where is my parcel?
        print(await ask(origin, "bob", "Can I pay later?"))  # prints: Can I pay later?
        server.should_exit = True
        await serving
    await store.close()


asyncio.run(main())
