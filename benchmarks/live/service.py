"""A model that streams, and a service that passes its answer on: python -m benchmarks.live.service PORT STORE MODEL"""

import asyncio
import json
import sys
from contextlib import asynccontextmanager

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from ctxwire import Store
from ctxwire.formats.answers.draft import Draft

CHUNK = {"id": "a", "model": "m", "choices": [{"index": 0, "delta": {"content": "word "}, "finish_reason": None}]}
WORDS = 100


@asynccontextmanager
async def unfollowable(conversation):
    """Joins and stores an answer as `reply()` does, but nobody can follow it or stop it."""
    draft = Draft()
    yield draft
    await conversation.append(draft.finish(broke_off=False))


WAYS = {"plain": unfollowable, "live": lambda conversation: conversation.reply()}


def app_for(store_url, model_url):
    store = Store.from_url(store_url)
    client = httpx.AsyncClient(trust_env=False, timeout=60)

    async def model(request):
        async def body():
            for _ in range(WORDS):
                yield json.dumps(CHUNK) + "\n"
                await asyncio.sleep(float(request.query_params["pause"]))

        return StreamingResponse(body())

    async def chat(request):
        conversation = store.conversation(request.path_params["id"], user_id="u")

        async def body():
            async with (
                client.stream("GET", f"{model_url}/model", params=request.query_params) as answer,
                WAYS[request.path_params["way"]](conversation) as reply,
            ):
                async for line in answer.aiter_lines():
                    reply.add(json.loads(line))
                    yield f"data: {line}\n\n"

        return StreamingResponse(body())

    return Starlette(routes=[Route("/model", model), Route("/{way}/{id}", chat)])


if __name__ == "__main__":
    uvicorn.run(app_for(*sys.argv[2:]), port=int(sys.argv[1]), log_level="warning", timeout_keep_alive=60)
