"""What only the gateway answers."""

from starlette.exceptions import HTTPException
from starlette.types import Scope

from ctxwire.errors import CtxwireError


class Forbidden(CtxwireError):
    status = 403


class NotFound(CtxwireError):
    status = 404


class RequestTimeout(CtxwireError):
    status = 408


class BadGateway(CtxwireError):
    status = 502


class GatewayTimeout(CtxwireError):
    status = 504


class CallerLeft(Exception):
    """There is nobody to answer."""


def check_method(scope: Scope, *methods: str) -> None:
    if scope.get("method") not in methods:
        raise HTTPException(405, f"This path takes {' and '.join(methods)}.", {"allow": ", ".join(methods)})
