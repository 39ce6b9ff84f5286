"""Errors as problem+json (RFC 9457), or as the closing of a WebSocket."""

import logging
import re
from collections.abc import Mapping
from http.client import responses

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from ctxwire.errors import (
    BacklogFull,
    BudgetTooSmall,
    ConversationBusy,
    CtxwireError,
    InvalidToken,
    StoreUnavailable,
    TurnLost,
)

logger = logging.getLogger("ctxwire")

# In the scope of a request whose caller is an SDK's client: "openai" or "anthropic".
ERROR_SHAPE = "ctxwire.error_shape"
_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}
# WebSocket close codes. Those from 4000 are the application's, so an HTTP status is added to that.
_POLICY_VIOLATION = 1008
_APPLICATION_CLOSE_CODES = 4000


class Unauthenticated(CtxwireError):
    """`identify` did not know the caller."""

    status = 401


def own_error(raised: BaseException | None) -> CtxwireError | None:
    """Returns ctxwire's error, also out of a task group that failed for no other reason. Any other gives None."""
    if isinstance(raised, BaseExceptionGroup):
        _, foreign = raised.split(CtxwireError)
        if foreign is None:
            return own_error(raised.exceptions[0])
    return raised if isinstance(raised, CtxwireError) else None


async def refuse(error: CtxwireError | HTTPException, scope: Scope, receive: Receive, send: Send) -> None:
    """Answers a request, or a WebSocket handshake, with the error."""
    response = response_for(error, scope.get(ERROR_SHAPE))
    if scope["type"] == "websocket" and "websocket.http.response" not in (scope.get("extensions") or {}):
        await send({"type": "websocket.close", "code": _POLICY_VIOLATION})
    else:
        await response(scope, receive, send)


def response_for(error: CtxwireError | HTTPException, shape: str | None = None) -> JSONResponse:
    if isinstance(error, HTTPException):
        status = error.status_code
        headers = error.headers
        problem: dict[str, object] = {"title": responses.get(status), "detail": error.detail}
    else:
        status = error.status
        headers = _headers(error)
        problem = problem_of(error)
    if shape == "anthropic":
        return JSONResponse(for_anthropic(problem, status), status, headers)
    body = {**problem, "status": status}
    if shape == "openai":
        body |= for_openai(problem)
    return JSONResponse(body, status, headers, media_type="application/problem+json")


def closing_message(error: CtxwireError) -> Message:
    """Returns the message that ends a WebSocket which is open already."""
    code = _APPLICATION_CLOSE_CODES + error.status
    return {"type": "websocket.close", "code": code, "reason": problem_of(error)["type"]}


def for_openai(problem: Mapping[str, object]) -> dict[str, dict[str, object]]:
    """Returns the problem as an "error" member, which is the only one that OpenAI's SDKs show."""
    return {"error": {"message": f"{problem['title']}: {problem['detail']}", "type": problem.get("type")}}


def for_anthropic(problem: Mapping[str, object], status: int) -> dict[str, object]:
    kind = _ANTHROPIC_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    return {"type": "error", "error": {"type": kind, "message": f"{problem['title']}: {problem['detail']}"}}


def problem_of(error: CtxwireError) -> dict[str, object]:
    """Returns the members of the error's problem+json. A server's error is logged, and its text is left out."""
    words = re.findall("[A-Z][a-z]*", type(error).__name__)
    problem: dict[str, object] = {
        "type": f"urn:ctxwire:{'-'.join(words).lower()}",
        "title": " ".join(words).capitalize(),
        "detail": str(error),
    }
    if error.status >= 500:
        # The cause names hosts and settings, which are not the caller's business.
        logger.error("%s", error, exc_info=error if error.status == 500 else None)
        problem["detail"] = "The service's log has the cause."
    if isinstance(error, BudgetTooSmall):
        problem["needed"] = error.needed
    return problem


def _headers(error: CtxwireError) -> dict[str, str]:
    if isinstance(error, ConversationBusy | BacklogFull) or type(error) is StoreUnavailable:
        return {"retry-after": "1"}
    if isinstance(error, TurnLost):
        # An SDK would send a 409 again, and so begin anew the answer that someone has just stopped.
        return {"x-should-retry": "false"}
    if isinstance(error, InvalidToken):
        return {"www-authenticate": "AI-Context"}
    if isinstance(error, Unauthenticated):
        return {"www-authenticate": "Bearer"}
    return {}
