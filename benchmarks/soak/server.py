"""python -m benchmarks.soak.server PORT STORE ARCHIVE [MODEL_URL]: the gateway, or with no model the context server.

It also says at /probe how many tasks and threads it has, which cannot be seen from outside.
"""

import asyncio
import sys
import threading

from starlette.responses import JSONResponse

from benchmarks.processes import KEY
from ctxwire import Keyring, Store, create_context_server, create_gateway
from ctxwire.asgi.server import run_server

# Short, so that conversations also leave Redis within the run.
TTL = 60

port, url, archive, *model = sys.argv[1:]
store = Store.from_url(url, archive=archive, ttl=TTL)
if model:
    callers = {"api_keys": [{"key": KEY, "user_id": "benchmark"}]}
    # Waiting the usual two seconds for each busy turn would leave time for few conversations.
    upstream = {"base_url": f"{model[0]}/v1", "context_window": 8192, "turn_wait": 0.05}
    app = create_gateway({"auth": callers, "model": upstream}, store=store)
else:
    app = create_context_server(store, keyring=Keyring.from_env())


async def probed(scope, receive, send):
    answer = app
    if scope.get("path") == "/probe":
        answer = JSONResponse({"tasks": len(asyncio.all_tasks()), "threads": threading.active_count()})
    await answer(scope, receive, send)


run_server("under soak", probed, f"127.0.0.1:{port}")
