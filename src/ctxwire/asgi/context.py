"""The middleware for each service behind the gateway."""

from collections.abc import Iterable

from starlette.types import ASGIApp, Receive, Scope, Send

from ctxwire.asgi.cors import answer_preflight, refuse_before
from ctxwire.asgi.serving import serve
from ctxwire.asgi.settings import ExemptPaths, StartUpCheck
from ctxwire.conversation.store import Store
from ctxwire.errors import InvalidConfig, InvalidToken
from ctxwire.propagation.context import RequestContext, trace_for
from ctxwire.propagation.incoming import pick, read_arrival
from ctxwire.propagation.keyring import Keyring, given_or_from_env
from ctxwire.propagation.verifiers import TrustingVerifier, Verifier
from ctxwire.telemetry.tracing import may_have_sdk


class ContextMiddleware:
    """Verifies the request's context token, or its signed identity, and makes it current.

    A request that has neither gets a 401, unless its path is `exempt`. With `required=True` it must have a context
    token, and with `required=False` anyone is let in. A bad token gets a 401 in each case.
    `keyring` defaults to that in CTXWIRE_KEYS.
    `allow_unsigned` trusts every caller, and is only for gateways that cannot sign yet.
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

        arrival = None
        if not self._exempt.cover(scope):
            if scope.get("method") == "OPTIONS" and await answer_preflight(self.app, scope, receive, send):
                return None
            try:
                arrival = read_arrival(pick(scope["headers"]), self._verifier, "asgi", required=self._required)
            except InvalidToken as error:
                return await refuse_before(self.app, error, scope, receive, send)
        if arrival is None:
            return await serve(self.app, RequestContext(None, self._store), scope, receive, send)

        credential, parent, turn = arrival
        if not may_have_sdk():
            return await serve(self.app, RequestContext(credential, self._store, parent, turn), scope, receive, send)
        with trace_for(credential, parent, serving=True) as trace:
            return await serve(self.app, RequestContext(credential, self._store, trace, turn), scope, receive, send)
