import asyncio

import httpx2
import pytest

from ctxwire import ContextMiddleware, current_token, propagate, use_token
from tests.support.servers import serve


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_calls_that_share_an_mcp_session_each_have_their_own_context(keyring, mode):
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client
    from mcp.server import MCPServer

    tools = MCPServer("test", log_level="WARNING")
    both_running = asyncio.Barrier(2)

    @tools.tool()
    async def whose() -> str:
        await both_running.wait()
        return current_token().user_id

    async def call_as(user_id):
        with use_token(keyring.mint("c1", user_id=user_id)):
            return (await client.call_tool("whose")).content[0].text

    app = ContextMiddleware(tools.streamable_http_app(), keyring=keyring)
    with serve(app) as url, use_token(keyring.mint("c1", user_id="opener")):
        async with (
            propagate(httpx2.AsyncClient(), allow=[url]) as http,
            Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode) as client,
        ):
            assert await asyncio.gather(call_as("alice"), call_as("bob")) == ["alice", "bob"]
