"""Calls each middleware directly, around an app that only checks the context and answers."""

import secrets
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from time import perf_counter

import jwt
from asgi_correlation_id import CorrelationIdMiddleware, correlation_id
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from opentelemetry import baggage, context, propagate
from starlette_context import context as starlette_context
from starlette_context.middleware import RawContextMiddleware
from starlette_context.plugins import CorrelationIdPlugin, RequestIdPlugin

from benchmarks import report
from benchmarks.processes import KEY
from benchmarks.timing import interleave
from ctxwire import ContextMiddleware, Keyring, current_token

BARE = "no middleware"
OURS = "ContextMiddleware, HS256"
OTEL = "OpenTelemetry, three baggage items"
OTEL_SIX = "OpenTelemetry, six baggage items"
REQUESTS_A_ROUND = 300
USUAL = {"host": "chat:8000", "accept": "*/*", "user-agent": "python-httpx", "content-type": "application/json"}
_claims = ContextVar("claims")


def application(read: Callable[[], object]):
    async def app(scope, receive, send):
        assert read()
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": b"ok"})

    return app


def with_opentelemetry(app):
    """The least that makes its context current. The real instrumentation does far more."""

    async def middleware(scope, receive, send):
        attached = context.attach(propagate.extract({name.decode(): text.decode() for name, text in scope["headers"]}))
        try:
            await app(scope, receive, send)
        finally:
            context.detach(attached)

    return middleware


def with_pyjwt(app):
    async def middleware(scope, receive, send):
        _claims.set(jwt.decode(dict(scope["headers"])[b"authorization"], KEY, ["HS256"]))
        await app(scope, receive, send)

    return middleware


def new_claims() -> dict[str, str]:
    ids = {"conversationId": f"conv_{secrets.token_hex(8)}", "userId": "alice", "tenantId": "acme"}
    return ids | {"traceId": secrets.token_hex(16), "requestId": secrets.token_hex(16), "contextVersion": "0"}


def signed(keyring: Keyring, claims: dict[str, str]) -> dict[str, str]:
    ids = {"trace_id": claims["traceId"], "request_id": claims["requestId"]}
    return keyring.mint(claims["conversationId"], user_id="alice", tenant_id="acme", **ids).headers


def as_baggage(claims: dict[str, str], count: int = 3) -> dict[str, str]:
    return {"baggage": ",".join(f"{name}={value}" for name, value in list(claims.items())[:count])}


async def timed(app, carry: Callable[[dict[str, str]], dict[str, str]]) -> float:
    """Microseconds a request. No two have the same token."""
    scopes = []
    for claims in (new_claims() for _ in range(REQUESTS_A_ROUND)):
        ids = {"traceparent": f"00-{claims['traceId']}-{secrets.token_hex(8)}-01", "x-request-id": claims["requestId"]}
        headers = [(name.lower().encode(), text.encode()) for name, text in (USUAL | ids | carry(claims)).items()]
        scopes.append({"type": "http", "method": "POST", "path": "/chat", "root_path": "", "headers": headers})

    async def send(message):
        assert message.get("status", 200) == 200

    start = perf_counter()
    for scope in scopes:
        await app(scope, None, send)
    return (perf_counter() - start) / len(scopes) * 10**6


async def run() -> None:
    secret, pair = Keyring({"k1": KEY}), Keyring({"k1": Ed25519PrivateKey.generate()})
    plugins = RequestIdPlugin(), CorrelationIdPlugin()
    extracting = with_opentelemetry(application(partial(baggage.get_baggage, "userId")))
    ways = {
        BARE: (application(lambda: True), as_baggage),
        OURS: (ContextMiddleware(application(current_token), keyring=secret), partial(signed, secret)),
        "ContextMiddleware, Ed25519": (
            ContextMiddleware(application(current_token), keyring=pair),
            partial(signed, pair),
        ),
        OTEL: (extracting, as_baggage),
        OTEL_SIX: (extracting, partial(as_baggage, count=6)),
        "PyJWT, HS256": (
            with_pyjwt(application(_claims.get)),
            lambda claims: {"authorization": jwt.encode(claims, KEY)},
        ),
        "starlette-context, two ids": (
            RawContextMiddleware(application(starlette_context.exists), plugins),
            as_baggage,
        ),
        "asgi-correlation-id": (CorrelationIdMiddleware(application(correlation_id.get), validator=None), as_baggage),
    }
    took = await interleave({name: partial(timed, *way) for name, way in ways.items()}, rounds=100, budget=8)
    added = {name: microseconds - took[BARE] for name, microseconds in took.items() if name != BARE}
    rows = [
        [name, f"{cost:.1f}", f"{cost / added[OTEL]:.2f}", f"{cost / added[OTEL_SIX]:.2f}"]
        for name, cost in added.items()
    ]
    report.table("Added to a request", ["", "µs", "x three items", "x six items"], rows)
    ratio = added[OURS] / added[OTEL]
    report.target("at most 0.75 of OpenTelemetry's extract of three items", met=ratio <= 0.75, measured=f"{ratio:.2f}")
