"""The middleware for Flask, Django and other WSGI apps."""

import sys
from collections.abc import Iterable, Iterator
from functools import partial
from http.client import responses
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ctxwire.asgi.problems import response_for
from ctxwire.asgi.settings import ExemptPaths
from ctxwire.conversation.blocking import unwrapped
from ctxwire.conversation.store import Store
from ctxwire.errors import CtxwireError
from ctxwire.propagation.incoming import NAMES, read_arrival
from ctxwire.propagation.keyring import Keyring, check_keyring
from ctxwire.propagation.visits import Visit

_VARIABLES = {name: "HTTP_" + name.upper().replace("-", "_") for name in NAMES}


class WSGIContextMiddleware:
    """What `ContextMiddleware` is for ASGI. The context lasts until the response's body is closed."""

    def __init__(
        self,
        app: WSGIApplication,
        *,
        keyring: Keyring,
        store: Store | None = None,
        required: bool = False,
        audience: str | None = None,
        exempt: Iterable[str] = (),
    ) -> None:
        check_keyring(keyring)
        self.app = app
        self._verify = partial(keyring.verify, audience=audience)
        self._store, self._required, self._exempt = unwrapped(store), required, ExemptPaths(exempt)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        headers = {name: environ[variable] for name, variable in _VARIABLES.items() if variable in environ}
        is_exempt = environ.get("PATH_INFO", "") in self._exempt
        try:
            arrival = None if is_exempt else read_arrival(headers, self._verify, "wsgi", required=self._required)
        except CtxwireError as error:
            return [_refuse(error, start_response, None)]
        visit = Visit(arrival, self._store)
        try:
            return _Body(visit, visit.run(self.app, environ, start_response), start_response)
        except BaseException as error:
            visit.close()
            if not isinstance(error, CtxwireError):
                raise
            return [_refuse(error, start_response, sys.exc_info())]


class _Body:
    """No generator, whose clean-up would not run if the server closed it before its first piece."""

    def __init__(self, visit: Visit, pieces: Iterable[bytes], start_response: StartResponse) -> None:
        self._pieces, self._start_response = visit.closing(pieces), start_response
        self.close = visit.close

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self._pieces
        except CtxwireError as error:
            # If the response has begun, the server raises the error again.
            yield _refuse(error, self._start_response, sys.exc_info())


def _refuse(error: CtxwireError, start_response: StartResponse, raised: Any) -> bytes:
    response = response_for(error)
    start_response(f"{error.status} {responses[error.status]}", response.headers.items(), raised)
    return bytes(response.body)
