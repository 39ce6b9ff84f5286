"""The middleware for each service behind the gateway."""

from collections.abc import Iterable
from functools import partial

from starlette.types import ASGIApp, Receive, Scope, Send

from ctxwire.asgi.cors import answer_preflight, refuse_before
from ctxwire.asgi.request_cycle import serve
from ctxwire.asgi.settings import ExemptPaths, StartUpCheck
from ctxwire.conversation.store import Store
from ctxwire.errors import InvalidConfig, InvalidToken
from ctxwire.propagation.arrivals import callers_trace, context_headers, read_credential
from ctxwire.propagation.context import RequestContext, trace_for
from ctxwire.propagation.keyring import Keyring, given_or_from_env
from ctxwire.propagation.verifiers import TrustingVerifier, Verifier
from ctxwire.telemetry.tracing import may_have_sdk


class ContextMiddleware:
    """ASGI middleware for a service, which verifies each request's credential and makes its context current.

    The credential is a context token, or a signed identity if the request names no conversation. A bad context token
    always gets a 401. ctxwire's errors in the application become problem+json responses.

    Args:
        app: The ASGI application.
        keyring: It defaults to `Keyring.from_env()`.
        store: The store that `current_conversation()` uses.
        required: With None a request must have either credential, with True a context token, and with False neither.
        audience: The audience that credentials must name.
        exempt: The paths that are not checked, such as "/healthz" or "/static/*".
        allow_unsigned: Trusts every caller. It is only for gateways that cannot sign yet.

    Raises:
        InvalidConfig: A setting is missing or wrong. After `add_middleware`, the server fails to start instead.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        keyring: Keyring | None = None,
        store: Store | None = None,
        required: bool | None = None,
        audience: str | None = None,
        exempt: Iterable[str] = (),
        allow_unsigned: bool = False,
    ) -> None:
        with StartUpCheck(app) as self._start_up:
            if not allow_unsigned:
                keyring = given_or_from_env(keyring)
            elif keyring is not None:
                raise InvalidConfig(
                    "allow_unsigned=True cannot be combined with a keyring: a forger would leave the signature off."
                )
            self._verifier = Verifier(keyring, audience) if keyring else TrustingVerifier(audience)
            self._exempt = ExemptPaths(exempt)
        self.app = app
        self._store = store
        self._required = required

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._start_up.error:
            await self._start_up.fail(scope, receive, send)
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)

        if self._exempt.cover(scope):
            return await serve(self.app, RequestContext(None, self._store), scope, receive, send)
        if scope.get("method") == "OPTIONS" and await answer_preflight(self.app, scope, receive, send):
            return None
        headers = context_headers(scope["headers"])
        try:
            credential, turn = read_credential(headers, self._verifier, "asgi", required=self._required)
        except InvalidToken as error:
            return await refuse_before(self.app, error, scope, receive, send)

        if credential and not may_have_sdk():
            # This spares most requests a block that would do nothing, and the reading of a trace that nobody asks for.
            context = RequestContext(credential, self._store, partial(callers_trace, headers, credential), turn)
            return await serve(self.app, context, scope, receive, send)
        with trace_for(credential, callers_trace(headers, credential), serving=True) as trace:
            return await serve(self.app, RequestContext(credential, self._store, trace, turn), scope, receive, send)
