"""What both middlewares do around the application."""

import sys
from collections.abc import Iterable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ctxwire.asgi.problems import refuse
from ctxwire.errors import CtxwireError, InvalidConfig
from ctxwire.propagation.context import RequestContext
from ctxwire.propagation.keyring import Keyring
from ctxwire.propagation.keys import HOW_TO_MAKE_ONE


def check_keyring(keyring: object) -> None:
    if not isinstance(keyring, Keyring):
        raise InvalidConfig(f"keyring must be a Keyring, such as Keyring.from_env(). {HOW_TO_MAKE_ONE}")


def exempt_paths(paths: Iterable[str]) -> frozenset[str]:
    exempt = frozenset([""] if isinstance(paths, str) else paths)
    if not all(path.startswith("/") for path in exempt):
        raise InvalidConfig('exempt takes a list of paths, as in exempt=["/healthz"].')
    return exempt


async def serve(app: ASGIApp, context: RequestContext, scope: Scope, receive: Receive, send: Send) -> None:
    """Runs the application under the context, and turns ctxwire's errors into responses."""
    inherited_turn = context.turn
    started = False

    async def watched_send(message: Message) -> None:
        nonlocal started
        # A wrapped or mounted Starlette app answers 500 while it handles the error, before it re-raises.
        if not started and message.get("status") == 500 and isinstance(error := sys.exception(), CtxwireError):
            raise error
        started = True
        if _ends_response(message) and not context.open_blocks:
            # Before the last byte, or the caller's next request could find the turn still held.
            await context.release()
            if inherited_turn:
                # Its holder may end it at any moment now, which must not fail a background task's writes.
                inherited_turn.ended = True
        await send(message)

    # Entered on every request, also with no token: uvicorn can hand a request the variables of the last one.
    with context:
        try:
            try:
                await app(scope, receive, watched_send)
            finally:
                await context.finish()
        except CtxwireError as error:
            if started:
                raise
            await refuse(error, scope, receive, send)


def _ends_response(message: Message) -> bool:
    return message["type"] == "http.response.body" and not message.get("more_body")
