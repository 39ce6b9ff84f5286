"""Streams text from an OpenAI-compatible endpoint."""

import json
import os
from collections.abc import AsyncIterator

import httpx
from starlette.background import BackgroundTask
from starlette.responses import StreamingResponse

from ctxwire import Prompt, Settings
from services.plumbing import open_stream

# A plain client: the model's provider has no use for a context token.
api_key = os.environ.get("MODEL_API_KEY")
client = httpx.AsyncClient(headers={"authorization": f"Bearer {api_key}"} if api_key else {}, timeout=300)


async def stream_from_model(base_url: str, prompt: Prompt, settings: Settings) -> StreamingResponse:
    options = {name: getattr(settings, name) for name in ("model", "temperature", "max_tokens", "top_p")}
    body = {name: value for name, value in options.items() if value is not None}
    events = await open_stream(
        client, f"{base_url.rstrip('/')}/chat/completions", {**body, "messages": prompt.messages, "stream": True}
    )
    return StreamingResponse(text_of(events), media_type="text/plain", background=BackgroundTask(events.aclose))


async def text_of(events: httpx.Response) -> AsyncIterator[str]:
    finished = False
    try:
        async for line in event_lines(events):
            if not line.startswith(b"data:"):
                continue
            if (data := line.removeprefix(b"data:").strip()) == b"[DONE]":
                return
            chunk = json.loads(data)
            if chunk.get("error"):
                raise RuntimeError(f"The model failed: {chunk['error']}")
            for choice in chunk.get("choices") or ():
                finished = finished or bool(choice.get("finish_reason"))
                if text := (choice.get("delta") or {}).get("content"):
                    yield text
    finally:
        await events.aclose()
    if not finished:
        # Breaking this response off too is how the caller learns that the answer is incomplete.
        raise RuntimeError("The model's stream ended early.")


async def event_lines(events: httpx.Response) -> AsyncIterator[bytes]:
    # Not aiter_lines(), which also splits at the Unicode line separators that a JSON string may hold.
    rest = b""
    async for data in events.aiter_bytes():
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            yield line
    yield rest
