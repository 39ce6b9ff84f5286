"""Lets in only those who have the access key."""

import hmac
from urllib.parse import parse_qs, urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ctxwire.errors import InvalidConfig
from ctxwire.inspector.markup import render

# Nothing limits the tries, so the key must be too long to guess.
SHORTEST_KEY = 16
_OPEN_PATHS = ("/healthz", "/style.css")
# In bytes. The login form is read before its sender is known, and holds only the key.
_LONGEST_FORM = 4096
# The pages have no script, so that a slip in escaping could run none either.
_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


class Access:
    """The key comes as `?key=`, in the login form or as a bearer token. A browser then gets a cookie instead."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        if len(key) < SHORTEST_KEY:
            raise InvalidConfig(f"The access key needs {SHORTEST_KEY} characters or more. Unset it for a random one.")
        self.app = app
        self._key = key
        self._cookie_value = hmac.digest(key.encode(), b"ctxwire inspector", "sha256").hex()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
            return

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        is_open = scope["type"] == "lifespan" or scope["path"] in _OPEN_PATHS
        answer = None if is_open else await self._answer(Request(scope, receive))
        await (answer or self.app)(scope, receive, send_guarded)

    async def _answer(self, request: Request) -> Response | None:
        """Returns the login page or the redirect after a login. None lets the request through."""
        # Cookies ignore ports, and two inspectors may run on one host.
        port = request.scope["server"][1]
        cookie = f"ctxwire-inspector-{port}"
        given = await _posted_key(request) if request.method == "POST" else request.query_params.get("key")
        if given is not None and _is_same(given, self._key):
            response = RedirectResponse(_url_without_key(request), 303)
            response.set_cookie(cookie, self._cookie_value, httponly=True)
            return response
        has_cookie = _is_same(request.cookies.get(cookie, ""), self._cookie_value)
        if has_cookie or _is_same(request.headers.get("authorization", ""), f"Bearer {self._key}"):
            return None
        return render("login.html", {"is_wrong": given is not None}, 401, {"www-authenticate": "Bearer"})


def _url_without_key(request: Request) -> str:
    """Returns where a browser goes after its login, so that the key is not in the address that gets shared."""
    query = urlencode([(name, value) for name, value in request.query_params.multi_items() if name != "key"])
    path: str = request.scope["path"]
    # Every page's name is a word. Another path, such as "//example.com", could lead to another site.
    if not path[1:].isalpha():
        path = "/"
    return f"{path}?{query}" if query else path


async def _posted_key(request: Request) -> str | None:
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or int(length) > _LONGEST_FORM:
        return None
    body = await request.body()
    form = parse_qs(body.decode(errors="replace"))
    return form.get("key", [""])[0].strip()


def _is_same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(), wanted.encode())
