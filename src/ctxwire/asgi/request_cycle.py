"""One request's way through the application, which both middlewares share."""

import sys

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ctxwire.asgi.problems import closing_message, own_error, refuse
from ctxwire.errors import ConversationBusy, NoContext
from ctxwire.propagation.context import RequestContext


async def serve(app: ASGIApp, context: RequestContext, scope: Scope, receive: Receive, send: Send) -> None:
    """Runs the application under the context, and turns ctxwire's errors into responses."""
    inherited_turn = context.turn
    context.awaits_response = scope["type"] == "http"
    last_sent = ""
    # A 500 that the application sent because of one of ctxwire's errors, which has a better answer.
    withheld: list[Message] = []

    async def watched_send(message: Message) -> None:
        nonlocal last_sent
        # A wrapped or mounted Starlette app answers 500 while it handles an error, and then raises it again.
        if withheld or (message.get("status") == 500 and own_error(sys.exception())):
            withheld.append(message)
            return
        last_sent = message["type"]
        if last_sent == "http.response.start":
            context.awaits_response = False
            if context.parked and "content-length" not in Headers(raw=list(message.get("headers", ()))):
                # The body is still to be made, and may store an answer.
                await context.resume_turns()
        elif (context.releases or inherited_turn) and _is_last_piece(message) and not context.open_blocks:
            if context.releases:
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
                if context.open_blocks or context.releases:
                    await context.finish()
        except Exception as raised:
            error = own_error(raised)
            if isinstance(error, NoContext) and context.token is None:
                error = NoContext(_why_no_token(context, scope))
            if error and not last_sent:
                await refuse(error, scope, receive, send)
            elif error and last_sent in ("websocket.accept", "websocket.send"):
                await send(closing_message(error))
            else:
                if isinstance(error, ConversationBusy):
                    error.add_note("The response had begun. For a 409, await hold_turn() before returning the stream.")
                raise
        else:
            # The error was not raised again, so that 500 is the answer of the application's own handler.
            for message in withheld:
                await send(message)


def _is_last_piece(message: Message) -> bool:
    return message["type"] == "http.response.body" and not message.get("more_body")


def _why_no_token(context: RequestContext, scope: Scope) -> str:
    if context.credential:
        return (
            "The caller is known, but the request has no context token. A client must send X-Conversation-Id to the "
            "gateway, on a route that is not stateless."
        )
    headers = Headers(scope=scope)
    if "x-conversation-id" in headers:
        return (
            "The request has X-Conversation-Id, but no context token. It must pass the gateway, on a path that is not "
            "exempt. A test can send ctxwire.testing.signed_headers() instead."
        )
    origin = f"{scope.get('scheme', 'http')}://{headers.get('host', 'this-service')}"
    return (
        "The request has no context token. A client must send X-Conversation-Id to the gateway, "
        f"and a service must call this one through propagate(client, allow=[{origin!r}])."
    )
