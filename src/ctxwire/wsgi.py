"""The middleware for Flask, Django and other WSGI apps."""

import sys
from collections.abc import Iterable, Iterator
from http.client import responses
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ctxwire.asgi.problems import response_for
from ctxwire.conversation.blocking import BlockingStore
from ctxwire.conversation.store import Store
from ctxwire.errors import CtxwireError
from ctxwire.guard import Guard
from ctxwire.propagation.arrivals import HEADER_NAMES
from ctxwire.propagation.keyring import Keyring
from ctxwire.propagation.visits import Visit

_VARIABLES = {name: "HTTP_" + name.upper().replace("-", "_") for name in HEADER_NAMES}


class WSGIContextMiddleware:
    """WSGI middleware for a service, which does what `ContextMiddleware` does for ASGI.

    The context lasts until the response's body is closed.

    Args:
        app: The WSGI application.
        keyring: It defaults to `Keyring.from_env()`.
        store: The store that `current_conversation()` uses.
        required: With None a request must have a context token or a signed identity, with True a context token, and
            with False neither.
        audience: The audience that credentials must name.
        exempt: The paths that are not checked, such as "/healthz" or "/static/*".

    Raises:
        InvalidConfig: A setting is missing or has the wrong form.
    """

    def __init__(
        self,
        app: WSGIApplication,
        *,
        keyring: Keyring | None = None,
        store: Store | BlockingStore | None = None,
        required: bool | None = None,
        audience: str | None = None,
        exempt: Iterable[str] = (),
    ) -> None:
        self.app = app
        self._guard = Guard("wsgi", keyring, store, required, audience, exempt)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        headers = {name: environ[variable] for name, variable in _VARIABLES.items() if variable in environ}
        try:
            is_open = _is_preflight(environ) and _answers_without_a_view(self.app, environ)
            arrival = None if is_open else self._guard.admit(environ.get("PATH_INFO", ""), headers)
        except CtxwireError as error:
            return [_refuse(error, start_response, None)]
        visit = Visit(arrival, self._guard.store)
        try:
            pieces = visit.run(self.app, environ, start_response)
            return _Body(visit, pieces, start_response)
        except BaseException as error:
            visit.close()
            if not isinstance(error, CtxwireError):
                raise
            return [_refuse(error, start_response, sys.exc_info())]


class _Body:
    """A response's body. It is no generator, whose clean-up would not run if it were closed before its first piece."""

    def __init__(self, visit: Visit, pieces: Iterable[bytes], start_response: StartResponse) -> None:
        self._pieces = visit.closing(pieces)
        self._start_response = start_response
        self.close = visit.close

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self._pieces
        except CtxwireError as error:
            # If the response has begun, the server raises the error again.
            yield _refuse(error, self._start_response, sys.exc_info())


def _is_preflight(environ: WSGIEnvironment) -> bool:
    is_options = environ.get("REQUEST_METHOD") == "OPTIONS"
    return is_options and "HTTP_ORIGIN" in environ and "HTTP_ACCESS_CONTROL_REQUEST_METHOD" in environ


def _answers_without_a_view(app: Any, environ: WSGIEnvironment) -> bool:
    """Returns whether the application answers this OPTIONS request without running a view.

    Flask does so unless the view asks for that method, and a CORS extension then adds its headers. Of no other
    application is it known that a preflight, which has no login, would not run a view.
    """
    # Only Flask's own `wsgi_app` method is sure to route by Flask's rules. A wrapper around it might not.
    entry = getattr(app, "wsgi_app", app)
    flask_app: Any = getattr(entry, "__self__", None)
    if not hasattr(flask_app, "create_url_adapter"):
        return False
    try:
        # A copy, in which the request object can leave its traces.
        request = flask_app.request_class(dict(environ))
        rule, _ = flask_app.create_url_adapter(request).match(return_rule=True)
    except Exception:
        # Routing raises for a 404, a 405 and a redirect.
        return False
    return bool(getattr(rule, "provide_automatic_options", False))


def _refuse(error: CtxwireError, start_response: StartResponse, raised: Any) -> bytes:
    response = response_for(error)
    start_response(f"{error.status} {responses[error.status]}", response.headers.items(), raised)
    return bytes(response.body)
