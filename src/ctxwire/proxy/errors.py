"""The errors that only the gateway answers with. A class's name becomes its problem type."""

from starlette.exceptions import HTTPException
from starlette.types import Scope

from ctxwire.errors import CtxwireError, TurnLost


class Forbidden(CtxwireError):
    """The caller is known, and may not do this."""

    status = 403


class NotFound(CtxwireError):
    """No route has the path, or the caller has nothing of that name."""

    status = 404


class RequestTimeout(CtxwireError):
    """The caller stopped sending its body."""

    status = 408


class AnswerStopped(TurnLost):
    """Someone stopped an answer that is not streamed, so there is none."""


class TooManyResponses(CtxwireError):
    """The process runs as many responses in the background as it may."""

    status = 429


class BadGateway(CtxwireError):
    """An upstream failed, or sent what cannot be passed on."""

    status = 502


class GatewayTimeout(CtxwireError):
    """An upstream was silent for too long."""

    status = 504


class CallerLeft(Exception):
    """There is nobody to answer."""


def check_method(scope: Scope, *methods: str) -> None:
    """Raises a 405 unless the request has one of these methods."""
    if scope.get("method") not in methods:
        raise HTTPException(405, f"This path takes {' and '.join(methods)}.", {"allow": ", ".join(methods)})
