"""The middleware at the edge."""

import inspect
import secrets
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, lru_cache

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ctxwire.asgi.conversation_ids import ConversationIds, only_id
from ctxwire.asgi.cors import answer_preflight, refuse_before
from ctxwire.asgi.problems import Unauthenticated, own_error
from ctxwire.asgi.request_cycle import serve
from ctxwire.asgi.settings import ExemptPaths, StartUpCheck
from ctxwire.conversation.store import Store
from ctxwire.errors import CtxwireError, InvalidConfig, InvalidInput
from ctxwire.model.identity import ID_PATTERN, Identity
from ctxwire.propagation.arrivals import callers_trace, context_headers
from ctxwire.propagation.calls import replaced_by
from ctxwire.propagation.context import Context, RequestContext
from ctxwire.propagation.keyring import DEFAULT_TOKEN_TTL, Keyring, given_or_from_env
from ctxwire.propagation.signed_identity import Credential
from ctxwire.propagation.token import CONTEXT_HEADER_PREFIX
from ctxwire.telemetry.metrics import INJECTIONS
from ctxwire.telemetry.trace_headers import TRACE_ID
from ctxwire.telemetry.tracing import Trace, continue_trace

Identify = Callable[[HTTPConnection], Awaitable[Identity | None] | Identity | None]

_PREFIX = CONTEXT_HEADER_PREFIX.encode()
_RESPONSE_STARTS = frozenset({"http.response.start", "websocket.accept", "websocket.http.response.start"})


class GatewayMiddleware:
    """ASGI middleware for the edge, which identifies each caller and mints the credential for their request.

    A request that names a conversation gets a context token, and any other a signed identity. A caller who is not
    known gets a 401. Context headers that a client sends are dropped.

    Args:
        app: The ASGI application.
        identify: A function, blocking or async, that returns the `Identity` of a connection's caller, or None.
            `ApiKeys` and `JwtAuth` are ready-made ones.
        keyring: It must be able to mint, and defaults to `Keyring.from_env()`.
        store: The store that `current_conversation()` uses. With one, context tokens have the conversation's version.
        app_id: The app of callers for whom `identify` sets none.
        scenario_id: The scenario of callers for whom `identify` sets none.
        audience: The audience that credentials are minted for.
        ttl: The seconds until a credential expires, by default 900.
        mint_conversation_id: Whether a request that names no conversation starts a new one.
        conversation_paths: Paths such as "/chats/{conversation_id}". A request at or below one names its conversation
            as X-Conversation-Id does.
        exempt: The paths that need no login, such as "/healthz" or "/static/*".

    Raises:
        InvalidConfig: A setting is missing or wrong. After `add_middleware`, the server fails to start instead.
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
        conversation_paths: Iterable[str] = (),
        exempt: Iterable[str] = (),
    ) -> None:
        with StartUpCheck(app) as self._start_up:
            keyring = given_or_from_env(keyring)
            self._keyring = keyring
            if not callable(identify):
                raise InvalidConfig("identify must be a function: (connection) -> Identity | None.")
            try:
                # A trial, so that settings that cannot mint fail now and not on the first request.
                keyring.mint("-", user_id="-", app_id=app_id, scenario_id=scenario_id, audience=audience, ttl=ttl)
            except InvalidInput as error:
                raise InvalidConfig(str(error)) from None
            self._exempt = ExemptPaths(exempt)
            self._conversation_ids = ConversationIds(conversation_paths)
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

        scope["headers"] = [header for header in scope["headers"] if _normal_name(header[0])]
        connection = HTTPConnection(scope)
        first_values = dict(reversed(scope["headers"]))
        request_id = first_values.get(b"x-request-id", b"").decode("latin-1")
        if not ID_PATTERN.fullmatch(request_id):
            request_id = secrets.token_hex(16)
        # These headers go to the application, and back to the client in the response.
        echoed = {"x-request-id": request_id}

        async def send_with_ids(message: Message) -> None:
            if message["type"] in _RESPONSE_STARTS:
                message = {**message, "headers": _headers_with(message.get("headers") or (), echoed)}
            await send(message)

        if self._exempt.cover(scope):
            scope["headers"] = _headers_with(scope["headers"], echoed)
            return await serve(self.app, RequestContext(None, self._store), scope, receive, send_with_ids)
        if scope.get("method") == "OPTIONS" and await answer_preflight(self.app, scope, receive, send_with_ids):
            return None

        named = self._named_ids(connection)
        # A wrong id is refused only after the login, but the span needs a good one now.
        span_label = next(filter(ID_PATTERN.fullmatch, named), None)
        parent = _client_trace(first_values, scope["headers"])
        with continue_trace("ctxwire.gateway", parent, span_label, request_id, serving=True) as trace:
            try:
                # Under no credential, so that `identify` cannot see that of an earlier request.
                with Context(None, self._store):
                    context = await self._admit(connection, named, request_id, trace)
            except Exception as error:
                _count_failure(error)
                if not isinstance(error, CtxwireError | HTTPException):
                    raise
                return await refuse_before(self.app, error, scope, receive, send_with_ids)
            if context.token:
                echoed["x-conversation-id"] = context.token.conversation_id
            # A stranger on a public route stays in the trace too.
            context.trace = trace
            # In the request too, for a proxy that forwards headers and for a ContextMiddleware further in.
            added = echoed | trace.next_hop().headers()
            if context.credential:
                INJECTIONS.count("gateway", "ok")
                added |= context.credential.headers
            scope["headers"] = _headers_with(scope["headers"], added)
            return await serve(self.app, context, scope, receive, send_with_ids)

    def _named_ids(self, connection: HTTPConnection) -> list[str]:
        named = self._conversation_ids.named_by(connection)
        if not named and self._mint_conversation_id:
            return [f"conv_{secrets.token_hex(16)}"]
        return named

    async def _admit(
        self, connection: HTTPConnection, named: list[str], request_id: str, trace: Trace
    ) -> RequestContext:
        """Returns the context that the request runs under, or raises the error that it is refused with."""
        identity = await self._identify(connection)
        if identity is None:
            raise Unauthenticated("The caller is not known.")
        if self._app_id or self._scenario_id:
            app_id = identity.app_id or self._app_id
            identity = replace(identity, app_id=app_id, scenario_id=identity.scenario_id or self._scenario_id)
        credential = await self._mint(identity, only_id(named), request_id, trace.trace_id)
        return RequestContext(credential, self._store, trace)

    async def _mint(self, owner: Identity, conversation_id: str | None, request_id: str, trace_id: str) -> Credential:
        if conversation_id is None:
            return self._keyring.identities.mint(
                owner, audience=self._audience, ttl=self._ttl, request_id=request_id, trace_id=trace_id
            )
        version = 0
        if self._store is not None:
            conversation = self._store.conversation(
                conversation_id,
                user_id=owner.user_id,
                tenant_id=owner.tenant_id,
                app_id=owner.app_id,
                scenario_id=owner.scenario_id,
                renew=False,
            )
            version = await conversation.version()
        return self._keyring.mint(
            conversation_id,
            user_id=owner.user_id,
            tenant_id=owner.tenant_id,
            app_id=owner.app_id,
            scenario_id=owner.scenario_id,
            session_id=owner.session_id,
            actor_id=owner.actor_id,
            audience=self._audience,
            ttl=self._ttl,
            request_id=request_id,
            trace_id=trace_id,
            context_version=version,
        )


def checked(identify: Identify) -> Callable[[HTTPConnection], Awaitable[Identity | None]]:
    """Returns `identify` as an async function that raises InvalidConfig unless it gives an Identity or None."""
    # A plain function may block, so it runs in a thread, as a plain route does.
    is_async = inspect.iscoroutinefunction(identify) or inspect.iscoroutinefunction(type(identify).__call__)

    async def caller(connection: HTTPConnection) -> Identity | None:
        outcome = identify(connection) if is_async else await run_in_threadpool(identify, connection)
        identity = await outcome if inspect.isawaitable(outcome) else outcome
        if identity is not None and not isinstance(identity, Identity):
            raise InvalidConfig(f"identify must return an Identity or None, not {type(identity).__name__}.")
        return identity

    return caller


def _count_failure(error: Exception) -> None:
    """A caller's own mistake is counted apart, or anyone could set off the alert."""
    status = error.status_code if isinstance(error, HTTPException) else getattr(own_error(error), "status", 500)
    INJECTIONS.count("gateway", "refused" if status < 500 else "error")


def _client_trace(headers: Mapping[bytes, bytes], given: Iterable[tuple[bytes, bytes]]) -> Trace | None:
    """`headers` has the first value of each of the `given` ones."""
    trace = callers_trace(context_headers(given), None) if b"traceparent" in headers else None
    if trace:
        return trace
    trace_id = headers.get(b"x-trace-id", b"").decode("latin-1")
    # OpenTelemetry does not read this header, so a span that it began is in another trace already.
    return Trace.named(trace_id) if TRACE_ID.fullmatch(trace_id) and not Trace.recording() else None


def _headers_with(headers: Iterable[tuple[bytes, bytes]], values: dict[str, str]) -> list[tuple[bytes, bytes]]:
    """Returns the headers without any context header, and with the given values set."""
    names, dropped = _encoded_names(tuple(values))
    kept = [header for header in headers if _normal_name(header[0]) not in dropped]
    kept += zip(names, map(str.encode, values.values()), strict=True)
    return kept


@cache
def _encoded_names(names: tuple[str, ...]) -> tuple[list[bytes], set[bytes | None]]:
    """Returns the names as they are sent, and the normal names of the headers that make way for them."""
    return [name.lower().encode() for name in names], {None, *(name.encode() for name in replaced_by(names))}


@lru_cache(maxsize=256)
def _normal_name(name: bytes) -> bytes | None:
    """Returns the name in lower case, or None for a context header. WSGI servers read "_" as "-", so this does too."""
    normal = name.lower().replace(b"_", b"-")
    return None if normal.startswith(_PREFIX) else normal
