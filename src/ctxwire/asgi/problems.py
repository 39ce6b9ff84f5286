"""Errors as problem+json (RFC 9457)."""

import logging
import re

from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from ctxwire.errors import BudgetTooSmall, ConversationBusy, CtxwireError, InvalidToken, StoreUnavailable

logger = logging.getLogger("ctxwire")

_POLICY_VIOLATION = 1008


class Unauthenticated(CtxwireError):
    """`identify` did not know the caller."""

    status = 401


async def refuse(error: CtxwireError, scope: Scope, receive: Receive, send: Send) -> None:
    """Answers a request, or a WebSocket handshake, with the error."""
    if scope["type"] == "websocket" and "websocket.http.response" not in (scope.get("extensions") or {}):
        await send({"type": "websocket.close", "code": _POLICY_VIOLATION})
    else:
        await _problem(error)(scope, receive, send)


def _problem(error: CtxwireError) -> JSONResponse:
    words = re.findall("[A-Z][a-z]*", type(error).__name__)
    detail = str(error)
    if error.status >= 500:
        # The cause names hosts and settings, which are not the caller's business.
        logger.error("%s", error, exc_info=error)
        detail = "The service's log has the cause."
    problem = {
        "type": f"urn:ctxwire:{'-'.join(words).lower()}",
        "title": " ".join(words).capitalize(),
        "status": error.status,
        "detail": detail,
    }
    headers = {}
    if isinstance(error, BudgetTooSmall):
        problem["needed"] = error.needed
    elif isinstance(error, ConversationBusy | StoreUnavailable):
        headers["retry-after"] = "1"
    elif isinstance(error, InvalidToken | Unauthenticated):
        headers["www-authenticate"] = "AI-Context" if isinstance(error, InvalidToken) else "Bearer"
    return JSONResponse(problem, error.status, headers, media_type="application/problem+json")
