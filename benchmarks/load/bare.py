"""The floor: python -m benchmarks.load.bare PORT REDIS_URL. One RPUSH for each request, and nothing else."""

import sys

import uvicorn
from redis.asyncio import Redis
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

port, url = sys.argv[1:]
redis = Redis.from_url(url)


async def append(request: Request) -> JSONResponse:
    return JSONResponse({"version": await redis.rpush(request.headers["x-conversation-id"], await request.body())})


app = Starlette(routes=[Route("/v1/conversation/messages", append, methods=["POST"])])
uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="warning", access_log=False, proxy_headers=False)
