"""One service writes to the conversation, and the next reads it. Neither names it."""

import asyncio
import secrets

import httpx
from fastapi import FastAPI
from starlette.requests import HTTPConnection

from ctxwire import ContextMiddleware, GatewayMiddleware, Identity, Keyring, Store, current_conversation, propagate

keyring = Keyring({"k1": secrets.token_urlsafe(32)})  # In production: Keyring.from_env()
store = Store.from_url("sqlite://")  # In production: "redis://…"


async def identify(connection: HTTPConnection) -> Identity | None:
    return Identity("alice") if connection.headers.get("authorization") == "Bearer alices-key" else None


edge, counter = FastAPI(), FastAPI()
edge.add_middleware(GatewayMiddleware, keyring=keyring, identify=identify, store=store)
counter.add_middleware(ContextMiddleware, keyring=keyring, store=store)
# ASGITransport stands in for the network, so that the example is one process.
client = propagate(httpx.AsyncClient(transport=httpx.ASGITransport(counter)), allow=["http://counter"])


@edge.post("/say")
async def say(text: str) -> str:
    await current_conversation().append({"role": "user", "content": text})
    return f"{(await client.get('http://counter/count')).text} so far"


@counter.get("/count")
async def count() -> int:
    return len(await current_conversation().messages())


async def main() -> None:
    headers = {"authorization": "Bearer alices-key", "x-conversation-id": "conv_1"}
    async with httpx.AsyncClient(transport=httpx.ASGITransport(edge), headers=headers) as browser:
        await browser.post("http://edge/say?text=Hello")
        print((await browser.post("http://edge/say?text=Again")).json())  # prints: 2 so far


asyncio.run(main())
