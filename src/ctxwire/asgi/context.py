"""The middleware for each service behind the gateway."""

import re
from collections.abc import Iterable

from starlette.types import ASGIApp, Receive, Scope, Send

from ctxwire.asgi.problems import refuse
from ctxwire.asgi.serving import serve
from ctxwire.asgi.settings import ExemptPaths, StartUpCheck, check_keyring
from ctxwire.conversation.store import Store
from ctxwire.errors import InvalidConfig, InvalidToken
from ctxwire.propagation.context import RequestContext, Turn
from ctxwire.propagation.keyring import Keyring
from ctxwire.propagation.token import SIGNATURE_HEADER, TOKEN_HEADER, TURN_HEADER, ContextToken, read_unsigned
from ctxwire.telemetry import Trace, continue_trace

_TOKEN, _SIGNATURE, _TURN = (name.lower().encode() for name in (TOKEN_HEADER, SIGNATURE_HEADER, TURN_HEADER))
_WANTED = frozenset({_TOKEN, _SIGNATURE, _TURN, b"traceparent", b"tracestate"})
_TURN_ID = re.compile(r"[0-9a-f]{32}")


class ContextMiddleware:
    """Verifies the context token and makes it current for the request.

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
                check_keyring(keyring)
            elif keyring is not None:
                raise InvalidConfig(
                    "allow_unsigned=True cannot be combined with a keyring: a forger would leave the signature off."
                )
            self._verify = keyring.verify if keyring else read_unsigned
            self._exempt = ExemptPaths(exempt)
        self.app = app
        self._store = store
        self._required = required
        self._audience = audience

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._start_up.error:
            await self._start_up.fail(scope, receive, send)
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)

        headers: dict[bytes, str] = {}
        for name, value in scope["headers"]:
            if name in _WANTED:
                # Joined as HTTP says. That makes a repeated context header invalid.
                text = value.decode("latin-1")
                headers[name] = f"{headers[name]},{text}" if name in headers else text
        try:
            token = None if self._exempt.cover(scope) else self._read_token(headers)
        except InvalidToken as error:
            return await refuse(error, scope, receive, send)
        if token is None:
            return await serve(self.app, RequestContext(None, self._store), scope, receive, send)

        turn = Turn(headers[_TURN]) if _TURN in headers else None
        parent = Trace.parse(headers.get(b"traceparent", ""), headers.get(b"tracestate", ""))
        with continue_trace("ctxwire.service", parent or Trace.named(token.trace_id), serving=True) as trace:
            return await serve(self.app, RequestContext(token, self._store, trace, turn), scope, receive, send)

    def _read_token(self, headers: dict[bytes, str]) -> ContextToken | None:
        if _TOKEN not in headers:
            if self._required or _SIGNATURE in headers:
                raise InvalidToken(f"The request has no {TOKEN_HEADER} header.")
            return None
        if _TURN in headers and not _TURN_ID.fullmatch(headers[_TURN]):
            raise InvalidToken(f"{TURN_HEADER} must be 32 hexadecimal digits.")
        return self._verify(headers[_TOKEN], headers.get(_SIGNATURE, ""), audience=self._audience)
