"""Stands before every endpoint, and finds out who is calling and for whom."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote_to_bytes

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from ctxwire.asgi.conversation_ids import only_id
from ctxwire.asgi.gateway import GatewayMiddleware
from ctxwire.asgi.problems import Unauthenticated, refuse
from ctxwire.errors import InvalidInput, InvalidToken
from ctxwire.model.identity import Identity
from ctxwire.propagation.arrivals import context_headers, read_token
from ctxwire.propagation.context import RequestContext, Turn
from ctxwire.propagation.signed_identity import IDENTITY_HEADER, Credential, decode_identity
from ctxwire.propagation.token import TOKEN_HEADER, ContextToken, decode_token
from ctxwire.propagation.verifiers import Verifier
from ctxwire.proxy.auth.logins import Logins
from ctxwire.proxy.config import ApiKey
from ctxwire.proxy.errors import CallerLeft, Forbidden
from ctxwire.telemetry.tracing import Trace

# In the scope: the headers as the caller sent them, with the context headers that the middleware drops.
_SENT = "ctxwire.sent_headers"
_DECODERS: dict[bytes, Callable[[str], Credential]] = {
    TOKEN_HEADER.lower().encode(): lambda encoded: decode_token(encoded, ""),
    IDENTITY_HEADER.lower().encode(): decode_identity,
}


class Entrance(GatewayMiddleware):
    """Admits users, each for themselves alone.

    The flags are those of a route in the config. `minting` goes to GatewayMiddleware.
    """

    def __init__(
        self,
        endpoint: ASGIApp,
        logins: Logins,
        *,
        public: bool = False,
        stateless: bool = False,
        keep_authorization: bool = False,
        **minting: Any,
    ) -> None:
        super().__init__(self._enter, identify=self._log_in, **minting)
        self._endpoint = endpoint
        self._logins = logins
        self._public = public
        self._stateless = stateless
        self._keep_authorization = keep_authorization

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[_SENT] = Headers(raw=scope["headers"])
        await super().__call__(scope, receive, send)

    def _named_ids(self, connection: HTTPConnection) -> list[str]:
        return [] if self._stateless else super()._named_ids(connection)

    async def _admit(
        self, connection: HTTPConnection, named: list[str], request_id: str, trace: Trace
    ) -> RequestContext:
        try:
            return await super()._admit(connection, named, request_id, trace)
        except Unauthenticated:
            if not self._public:
                raise
            return RequestContext(None, self._store)

    async def _log_in(self, connection: HTTPConnection) -> Identity:
        if self._logins.service(connection):
            raise Forbidden("A service's key opens only the model's endpoints.")
        identity = await self._logins.user(connection)
        if identity is None:
            raise Unauthenticated('Send a valid key or JWT, as "Authorization: Bearer …".')
        for claims in _unverified_claims(connection.scope[_SENT]):
            # To drop them would put every user that this caller serves into the caller's own conversations.
            if (claims.tenant_id, claims.user_id) != (identity.tenant_id, identity.user_id):
                raise Forbidden(
                    "The context headers are another user's than the login. "
                    "To call the model for its users, a backend needs a key with service = true."
                )
        if not self._keep_authorization:
            _forget_login(connection.scope)
        return identity

    async def _enter(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._endpoint(scope, receive, send)
        except HTTPException as error:
            await refuse(error, scope, receive, send)
        except CallerLeft:
            return


class ModelEntrance(Entrance):
    """Also takes the conversation from a context token: anyone's with a service's key, or else the caller's own."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sent = Headers(scope=scope)
        if "authorization" not in sent:
            # Anthropic's SDKs log in with this header.
            logins = [(b"authorization", b"Bearer " + value) for name, value in sent.raw if name == b"x-api-key"]
            scope["headers"] = [*scope["headers"], *logins]
        await super().__call__(scope, receive, send)

    async def _admit(
        self, connection: HTTPConnection, named: list[str], request_id: str, trace: Trace
    ) -> RequestContext:
        service = self._logins.service(connection)
        if service is not None:
            return self._admit_service(service, connection, only_id(named), trace)
        if TOKEN_HEADER in connection.scope[_SENT] and not named and not self._stateless:
            return await self._admit_owner(connection, trace)
        return await super()._admit(connection, named, request_id, trace)

    def _admit_service(
        self, service: ApiKey, connection: HTTPConnection, conversation_id: str | None, trace: Trace
    ) -> RequestContext:
        _forget_login(connection.scope)
        if TOKEN_HEADER not in connection.scope[_SENT]:
            if conversation_id is not None:
                raise Forbidden("A service has no conversations of its own. Send the user's context token.")
            return RequestContext(None, self._store)

        token, turn = self._verified_token(connection)
        if service.tenant_id not in (None, token.tenant_id):
            raise Forbidden("The context token is of another tenant than the service's key.")
        if conversation_id not in (None, token.conversation_id):
            raise InvalidInput("X-Conversation-Id names another conversation than the context token does.")
        return RequestContext(token, self._store, trace, turn)

    async def _admit_owner(self, connection: HTTPConnection, trace: Trace) -> RequestContext:
        # Logging in refuses a token of another user's.
        login = await self._log_in(connection)
        token, turn = self._verified_token(connection)
        if login.app_id not in (None, token.app_id) or login.scenario_id not in (None, token.scenario_id):
            raise Forbidden("The context token is of another app or scenario than the login.")
        return RequestContext(token, self._store, trace, turn)

    def _verified_token(self, connection: HTTPConnection) -> tuple[ContextToken, Turn | None]:
        """Returns the token as it came. A new one would be younger than an erasure that this one is older than."""
        sent: Headers = connection.scope[_SENT]
        return read_token(context_headers(sent.raw), Verifier(self._keyring, self._audience))


def _unverified_claims(sent: Headers) -> Iterator[Credential]:
    """Yields what the context headers claim, which is good only for refusing.

    A credential that has expired, or is of another key, still says whose it is.
    """
    for name, value in sent.raw:
        if name in _DECODERS:
            with suppress(InvalidToken):
                yield _DECODERS[name](value.decode("latin-1"))


def _forget_login(scope: Scope) -> None:
    """Removes the caller's key or JWT from the request, so that no upstream sees it."""
    scope["headers"] = [(name, value) for name, value in scope["headers"] if name != b"authorization"]
    if scope["type"] == "websocket":
        # A browser cannot give a WebSocket headers, so there the login may be in the query.
        kept = []
        for pair in scope["query_string"].split(b"&"):
            name, _, _ = pair.partition(b"=")
            if unquote_to_bytes(name) != b"access_token":
                kept.append(pair)
        scope["query_string"] = b"&".join(kept)
