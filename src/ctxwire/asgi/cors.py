"""Lets a `CORSMiddleware` inside of ours speak for the requests that ours refuses.

A browser sends its preflight with no login. To pass that on would run any route that takes OPTIONS. So the
refusal goes through a copy of the application's `CORSMiddleware`, which has no route behind it. The copy answers a
preflight by itself, and adds to any other refusal the headers that let the page read it.
"""

import copy
from functools import partial

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Host, Match, Mount, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from ctxwire.asgi.problems import Unauthenticated, refuse
from ctxwire.errors import CtxwireError

# No real stack is this deep. It ends the search in a wrapper whose `app` is itself.
_DEEPEST = 100


async def answer_preflight(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> bool:
    """Returns False, having sent nothing, unless the request is a preflight and `app` has a `CORSMiddleware` for it."""
    if "access-control-request-method" not in Headers(scope=scope):
        return False
    cors = _cors_around(partial(refuse, Unauthenticated("The caller is not known.")), app, scope)
    if cors is None:
        return False
    await cors(scope, receive, send)
    return True


async def refuse_before(
    app: ASGIApp, error: CtxwireError | HTTPException, scope: Scope, receive: Receive, send: Send
) -> None:
    """Answers with the error, and with the CORS headers that `app` would have added."""
    refusal = partial(refuse, error)
    answer = _cors_around(refusal, app, scope) or refusal
    await answer(scope, receive, send)


def _cors_around(refusal: ASGIApp, app: object, scope: Scope) -> ASGIApp | None:
    """Returns a copy of the first `CORSMiddleware` on the request's way through `app`, around the refusal."""
    if "origin" not in Headers(scope=scope):
        return None
    for _ in range(_DEEPEST):
        if isinstance(app, CORSMiddleware):
            cors = copy.copy(app)
            cors.app = refusal
            return cors
        if isinstance(app, Starlette):
            # Its stack is not built until its first request.
            for kind, args, options in app.user_middleware:
                if isinstance(kind, type) and issubclass(kind, CORSMiddleware):
                    return kind(refusal, *args, **options)
            app = app.router
        elif isinstance(app, Router):
            app, scope = _mounted_app(app, scope)
        else:
            app = getattr(app, "app", None)
        if app is None:
            break
    return None


def _mounted_app(router: Router, scope: Scope) -> tuple[ASGIApp | None, Scope]:
    """Returns the application that is mounted at the request's path, and the scope that it would get."""
    for route in router.routes:
        if isinstance(route, Mount | Host):
            match, added = route.matches(scope)
            if match is Match.FULL:
                return route.app, {**scope, **added}
    return None, scope
