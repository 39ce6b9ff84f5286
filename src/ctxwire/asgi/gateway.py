"""The middleware at the edge."""

import inspect
import secrets
from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ctxwire.asgi.problems import Unauthenticated, own_error, refuse
from ctxwire.asgi.serving import serve
from ctxwire.asgi.settings import ExemptPaths, StartUpCheck
from ctxwire.conversation.store import Store
from ctxwire.errors import CtxwireError, InvalidConfig, InvalidInput
from ctxwire.model.identity import ID_PATTERN, Identity, check_conversation_id
from ctxwire.propagation.context import Context, RequestContext
from ctxwire.propagation.keyring import DEFAULT_TOKEN_TTL, Keyring, given_or_from_env
from ctxwire.propagation.token import CONTEXT_HEADER_PREFIX, ContextToken
from ctxwire.telemetry.metrics import INJECTIONS
from ctxwire.telemetry.tracing import TRACE_ID, Trace, continue_trace

Identify = Callable[[HTTPConnection], Awaitable[Identity | None] | Identity | None]

_PREFIX = CONTEXT_HEADER_PREFIX.encode()
_RESPONSE_STARTS = frozenset({"http.response.start", "websocket.accept", "websocket.http.response.start"})


class GatewayMiddleware:
    """Identifies the caller of a request that names a conversation, and mints its context token.

    Other requests pass with no token and no call to `identify`: this middleware does not guard them.
    With `mint_conversation_id`, they start a new conversation instead, unless their path is `exempt`.
    `app_id` and `scenario_id` apply where `identify` sets none. `keyring` defaults to that in CTXWIRE_KEYS.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        identify: Identify,
        keyring: Keyring | None = None,
        store: Store | None = None,
        app_id: str | None = None,
        scenario_id: str | None = None,
        audience: str | None = None,
        ttl: float = DEFAULT_TOKEN_TTL,
        mint_conversation_id: bool = False,
        exempt: Iterable[str] = (),
    ) -> None:
        with StartUpCheck(app) as self._start_up:
            self._keyring = keyring = given_or_from_env(keyring)
            if not callable(identify):
                raise InvalidConfig("identify must be a function: (connection) -> Identity | None.")
            try:
                # A trial, so that settings that cannot mint fail now and not on the first request.
                keyring.mint("-", user_id="-", app_id=app_id, scenario_id=scenario_id, audience=audience, ttl=ttl)
            except InvalidInput as error:
                raise InvalidConfig(str(error)) from None
            self._exempt = ExemptPaths(exempt)
        self.app = app
        self._identify = checked(identify)
        self._store = store
        self._app_id = app_id
        self._scenario_id = scenario_id
        self._audience = audience
        self._ttl = ttl
        self._mint_conversation_id = mint_conversation_id

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._start_up.error:
            await self._start_up.fail(scope, receive, send)
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)

        scope["headers"] = _rewrite(scope["headers"], {})
        connection = HTTPConnection(scope)
        request_id = connection.headers.get("x-request-id", "")
        ids = {"x-request-id": request_id if ID_PATTERN.fullmatch(request_id) else secrets.token_hex(16)}

        async def echo_ids(message: Message) -> None:
            if message["type"] in _RESPONSE_STARTS:
                message = {**message, "headers": _rewrite(message.get("headers") or (), ids)}
            await send(message)

        try:
            conversation_id = await self._conversation_id(connection)
        except Exception as error:
            if "x-conversation-id" in connection.headers or "conversation_id" in connection.query_params:
                _count_failure(error)
            if not isinstance(error, CtxwireError | HTTPException):
                raise
            return await refuse(error, scope, receive, echo_ids)
        if conversation_id is None:
            scope["headers"] = _rewrite(scope["headers"], ids)
            return await serve(self.app, RequestContext(None, self._store), scope, receive, echo_ids)

        ids["x-conversation-id"], request_id, parent = conversation_id, ids["x-request-id"], _client_trace(connection)
        with continue_trace("ctxwire.gateway", parent, conversation_id, request_id, serving=True) as trace:
            try:
                with Context(None, self._store):
                    token = await self._mint(connection, conversation_id, request_id, trace.trace_id)
            except Exception as error:
                _count_failure(error)
                if not isinstance(error, CtxwireError | HTTPException):
                    raise
                return await refuse(error, scope, receive, echo_ids)
            INJECTIONS.count("gateway", "ok")
            # In the request too, for a proxy that forwards headers and for a ContextMiddleware further in.
            hop = Trace.active() or trace.next_hop()
            scope["headers"] = _rewrite(scope["headers"], {**ids, **token.headers, **hop.headers()})
            return await serve(self.app, RequestContext(token, self._store, trace), scope, receive, echo_ids)

    async def _conversation_id(self, connection: HTTPConnection) -> str | None:
        if self._exempt.cover(connection.scope):
            return None
        given = connection.headers.getlist("x-conversation-id")
        if not given and connection.scope["type"] == "websocket":
            given = connection.query_params.getlist("conversation_id")
        if not given:
            return f"conv_{secrets.token_hex(16)}" if self._mint_conversation_id else None
        if len(given) > 1:
            raise InvalidInput("The request names more than one conversation id.")
        check_conversation_id(given[0])
        return given[0]

    async def _mint(
        self, connection: HTTPConnection, conversation_id: str, request_id: str, trace_id: str
    ) -> ContextToken:
        if (identity := await self._identify(connection)) is None:
            raise Unauthenticated("The request names a conversation, but its caller is not known.")
        app_id, scenario_id = identity.app_id or self._app_id, identity.scenario_id or self._scenario_id
        version = 0
        if self._store is not None:
            version = await self._store.conversation(
                conversation_id,
                user_id=identity.user_id,
                tenant_id=identity.tenant_id,
                app_id=app_id,
                scenario_id=scenario_id,
                renew=False,
            ).version()
        return self._keyring.mint(
            conversation_id,
            user_id=identity.user_id,
            tenant_id=identity.tenant_id,
            app_id=app_id,
            scenario_id=scenario_id,
            session_id=identity.session_id,
            actor_id=identity.actor_id,
            audience=self._audience,
            ttl=self._ttl,
            request_id=request_id,
            trace_id=trace_id,
            context_version=version,
        )


def checked(identify: Identify) -> Callable[[HTTPConnection], Awaitable[Identity | None]]:
    # A plain function may block, so it runs in a thread, as a plain route does.
    is_async = any(map(inspect.iscoroutinefunction, (identify, type(identify).__call__)))

    async def caller(connection: HTTPConnection) -> Identity | None:
        outcome = identify(connection) if is_async else await run_in_threadpool(identify, connection)
        identity = await outcome if inspect.isawaitable(outcome) else outcome
        if not isinstance(identity, Identity | None):
            raise InvalidConfig(f"identify must return an Identity or None, not {type(identity).__name__}.")
        return identity

    return caller


def _count_failure(error: Exception) -> None:
    """A caller's own mistake is counted apart, or anyone could set off the alert."""
    status = error.status_code if isinstance(error, HTTPException) else getattr(own_error(error), "status", 500)
    INJECTIONS.count("gateway", "refused" if status < 500 else "error")


def _client_trace(connection: HTTPConnection) -> Trace | None:
    headers = connection.headers
    if trace := Trace.parse(headers.get("traceparent", ""), headers.get("tracestate", "")):
        return trace
    trace_id = headers.get("x-trace-id", "")
    # OpenTelemetry does not read this header, so a span that it began is in another trace already.
    return Trace.named(trace_id) if TRACE_ID.fullmatch(trace_id) and not Trace.recording() else None


def _rewrite(headers: Iterable[tuple[bytes, bytes]], values: dict[str, str]) -> list[tuple[bytes, bytes]]:
    """The headers without any context header, and with the given values set."""
    added = {name.lower().encode(): value.encode() for name, value in values.items()}
    kept = [header for header in headers if (plain := _plain(header[0])) and plain not in added]
    return [*kept, *added.items()]


@lru_cache(maxsize=256)
def _plain(name: bytes) -> bytes | None:
    """None for a context header. WSGI servers read "_" as "-", so that spelling counts too."""
    plain = name.lower().replace(b"_", b"-")
    return None if plain.startswith(_PREFIX) else plain
