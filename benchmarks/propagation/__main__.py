"""scripts/benchmark propagation"""

import asyncio

from benchmarks import report
from benchmarks.processes import module
from benchmarks.propagation import middleware, transport

report.setting("ctxwire", "opentelemetry-api", "asgi-correlation-id", "starlette-context", "pyjwt", "httpx")
asyncio.run(middleware.run())
with module("gateway.upstream") as upstream:
    asyncio.run(transport.run(upstream.url))
