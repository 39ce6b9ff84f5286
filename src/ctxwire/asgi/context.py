"""The middleware for each service behind the gateway."""

from collections.abc import Iterable
from functools import partial

from starlette.types import ASGIApp, Receive, Scope, Send

from ctxwire.asgi.problems import refuse
from ctxwire.asgi.serving import serve
from ctxwire.asgi.settings import ExemptPaths, StartUpCheck
from ctxwire.conversation.store import Store
from ctxwire.errors import InvalidConfig, InvalidToken
from ctxwire.propagation.context import RequestContext
from ctxwire.propagation.incoming import pick, read_arrival
from ctxwire.propagation.keyring import Keyring, given_or_from_env
from ctxwire.propagation.token import read_unsigned
from ctxwire.telemetry.tracing import continue_trace, may_have_sdk


class ContextMiddleware:
    """Verifies the context token and makes it current for the request.

    `keyring` defaults to that in CTXWIRE_KEYS.
    A bad token gets a 401. With `required`, so does a request that has none, unless its path is `exempt`.
    `allow_unsigned` trusts every caller, and is only for gateways that cannot sign yet.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        keyring: Keyring | None = None,
        store: Store | None = None,
        required: bool = False,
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
            self._verify = partial(keyring.verify if keyring else read_unsigned, audience=audience)
            self._exempt = ExemptPaths(exempt)
        self.app = app
        self._store = store
        self._required = required

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._start_up.error:
            await self._start_up.fail(scope, receive, send)
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)

        try:
            arrival = None
            if not self._exempt.cover(scope):
                arrival = read_arrival(pick(scope["headers"]), self._verify, "asgi", required=self._required)
        except InvalidToken as error:
            return await refuse(error, scope, receive, send)
        if arrival is None:
            return await serve(self.app, RequestContext(None, self._store), scope, receive, send)

        token, parent, turn = arrival
        if not may_have_sdk():
            return await serve(self.app, RequestContext(token, self._store, parent, turn), scope, receive, send)
        with continue_trace("ctxwire.service", parent, token.conversation_id, token.request_id, serving=True) as trace:
            return await serve(self.app, RequestContext(token, self._store, trace, turn), scope, receive, send)
