"""One conversation each, with what real callers do wrong: leaving a stream, sending twice, not ending a turn."""

import asyncio
import secrets
from collections import Counter

import aiohttp

from benchmarks.processes import KEY, Server
from ctxwire import Keyring
from tests.support.chat import calling, orders, user

TURNS = 5
_KEYRING = Keyring({"k1": KEY})
_ORDERS = orders(100)


def _question() -> dict[str, str]:
    return user(f"Where is my order {secrets.token_hex(4)}? I was told on Monday that it would be here by now.")


async def chat(session: aiohttp.ClientSession, gateway: Server, done: Counter[str]) -> None:
    headers = {"authorization": f"Bearer {KEY}", "x-conversation-id": secrets.token_hex(8)}

    def ask(**options: object):
        body = {"model": "m", "messages": [_question()], **options}
        return session.post(f"{gateway.url}/v1/chat/completions", json=body, headers=headers)

    for _ in range(TURNS):
        async with ask() as answer:
            assert b"left the depot" in await answer.read(), answer.status
    async with ask(stream=True) as stream:
        await stream.content.readuntil(b"word ")
        async with ask() as second:
            assert second.status == 409, second.status
        stream.close()
    done.update(chats=1, requests=TURNS + 2)


async def use_tools(session: aiohttp.ClientSession, server: Server, done: Counter[str]) -> None:
    headers = _KEYRING.mint(secrets.token_hex(8), user_id=secrets.token_hex(4)).headers

    async def call(method: str, path: str, body: object = None):
        url = f"{server.url}/v1/conversation/{path}"
        async with session.request(method, url, json=body, headers=headers, raise_for_status=True) as answer:
            done["requests"] += 1
            return await answer.json()

    headers["x-ai-context-turn"] = (await call("POST", "turn"))["turn"]
    first, second = (await call("POST", "messages", {"messages": [_question(), calling("a", "b")]}))["tool_calls"]
    await asyncio.gather(
        call("POST", "tool-results", {"call": first["ref"], "result": _ORDERS}),
        call("POST", "tool-events", {"call": second["ref"], "result": "queued"}),
    )
    await call("GET", "tool-calls?wait=20")
    await call("POST", "assemble", {"budget": 1000})
    if done["tools"] % 10:
        await call("DELETE", "turn")
    done["tools"] += 1
