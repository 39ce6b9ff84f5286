"""Knows its callers by API key, and relays their requests to the services. ctxwire does the rest."""

import hmac
import os
import tomllib
from pathlib import Path

import httpx
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from ctxwire import AsyncPropagatingTransport, GatewayMiddleware, Identity, Keyring, Store
from services.plumbing import unless_caller_leaves

config = tomllib.loads(Path(__file__).with_name("gateway.toml").read_text("utf-8"))
CALLERS = {
    f"Bearer {os.environ[caller['key_env']]}".encode(): Identity(caller["user_id"], caller["tenant_id"])
    for caller in config["auth"]["api_keys"]
}
UPSTREAMS = {route["prefix"]: os.environ[route["upstream_env"]] for route in config["routes"]}
RELAYED_HEADERS = ("content-type", "idempotency-key", "idempotent-replayed", "retry-after")

client = httpx.AsyncClient(transport=AsyncPropagatingTransport(allow=UPSTREAMS.values()), timeout=300)


async def identify(connection: HTTPConnection) -> Identity | None:
    given = connection.headers.get("authorization", "").encode()
    return next((identity for key, identity in CALLERS.items() if hmac.compare_digest(key, given)), None)


async def relay(request: Request) -> Response:
    # The middleware checks only the callers who name a conversation.
    if await identify(request) is None:
        raise HTTPException(401, headers={"www-authenticate": "Bearer"})
    path = request.scope["path"]
    upstream = UPSTREAMS.get("/" + path.split("/")[1])
    if upstream is None or not all(segment.isalnum() for segment in path.split("/")[1:]):
        raise HTTPException(404)

    outgoing = client.build_request(
        request.method,
        upstream + path,
        params=request.url.query,
        headers=[(name, value) for name, value in request.headers.raw if name.decode() in RELAYED_HEADERS],
        content=await request.body(),
    )
    try:
        answer = await unless_caller_leaves(request, client.send(outgoing, stream=True))
    except httpx.TransportError as error:
        raise HTTPException(502) from error
    headers = {name: value for name, value in answer.headers.items() if name in RELAYED_HEADERS}
    return StreamingResponse(
        answer.aiter_bytes(), answer.status_code, headers, background=BackgroundTask(answer.aclose)
    )


app = Starlette(
    routes=[Route("/healthz", PlainTextResponse("ok")), Route("/{path:path}", relay, methods=["GET", "POST"])]
)
app.add_middleware(
    GatewayMiddleware, keyring=Keyring.from_env(), identify=identify, store=Store.from_url(os.environ["STORE_URL"])
)
