"""Checks the middlewares' settings, so that a wrong one stops the server from starting."""

import asyncio
import re
from collections.abc import Iterable
from typing import NoReturn, Self

from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from ctxwire.errors import InvalidConfig

_EXEMPT_PATH = re.compile(r"/[^*]*|(/[^*]*)?/\*")
# What may lead out of a folder, once a route or an upstream has tidied the path or decoded it again.
_WAY_OUT = re.compile(r"[/\\]\.\.|%(2e|2f|5c|25)", re.IGNORECASE)


def route_path(scope: Scope) -> str:
    """Returns the path as the app's routes see it, without the prefix of a mount or a proxy."""
    path: str = scope["path"]
    below_root = path.removeprefix(scope.get("root_path", ""))
    # The root "/api" is no prefix of "/apiary".
    is_below_root = below_root == "" or below_root[0] == "/"
    return below_root if is_below_root else path


class ExemptPaths:
    """The paths that need no login. One that ends in "/*" stands for all below it."""

    def __init__(self, paths: Iterable[str]) -> None:
        given = list(paths)
        are_paths = all(isinstance(path, str) and _EXEMPT_PATH.fullmatch(path) for path in given)
        if isinstance(paths, str) or not are_paths:
            raise InvalidConfig('exempt takes a list of paths, as in exempt=["/healthz", "/static/*"].')
        self._paths = frozenset(given)
        self._folders = tuple(path.removesuffix("*") for path in given if path.endswith("*"))

    def cover(self, scope: Scope) -> bool:
        return bool(self._paths) and route_path(scope) in self

    def __contains__(self, path: str) -> bool:
        return path in self._paths or (path.startswith(self._folders) and not _WAY_OUT.search(path))


class StartUpCheck:
    """A block around a constructor's checks.

    After `add_middleware`, Starlette runs the constructor inside the server's lifespan call. uvicorn takes an
    exception there to mean that the app has no lifespan, and starts anyway. So in that case the error is kept,
    for `fail` to report as a failed start-up.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self.error: InvalidConfig | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        if isinstance(error, InvalidConfig) and _is_built_while_serving(self._app):
            self.error = error
        return self.error is not None

    async def fail(self, scope: Scope, receive: Receive, send: Send) -> NoReturn:
        """Reports the kept error to the server as a failed start-up, and raises it."""
        if scope["type"] == "lifespan":
            await receive()
            await send({"type": "lifespan.startup.failed", "message": f"ctxwire: {self.error}"})
        raise InvalidConfig(str(self.error))


def _is_built_while_serving(app: object) -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    # Starlette puts this one inside every middleware that it builds.
    while app is not None and not isinstance(app, ExceptionMiddleware):
        app = getattr(app, "app", None)
    return app is not None
