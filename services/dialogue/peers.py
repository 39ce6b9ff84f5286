"""The services that dialogue calls. No call names the conversation: the client carries it."""

import asyncio
import os

import httpx

from ctxwire import AsyncPropagatingTransport

PEERS = RETRIEVAL, PROFILE, ORDERS, INFERENCE = [
    os.environ[f"{name}_URL"] for name in ("RETRIEVAL", "PROFILE", "ORDERS", "INFERENCE")
]
client = httpx.AsyncClient(transport=AsyncPropagatingTransport(allow=PEERS), timeout=300)


async def call(url: str, body: object = None) -> httpx.Response:
    return (await client.post(url, json=body)).raise_for_status()


async def gather_context(question: str) -> list[str]:
    """Has the profile and the matching documents loaded. Returns the documents' ids."""
    found, _ = await asyncio.gather(call(f"{RETRIEVAL}/search", {"query": question}), call(f"{PROFILE}/profile"))
    return [document["id"] for document in found.json()["documents"]]
