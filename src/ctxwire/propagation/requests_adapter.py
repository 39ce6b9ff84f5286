"""Sends the current context on from a `requests.Session`. It does not import requests, which is optional."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ctxwire.propagation.allowlist import AllowList
from ctxwire.propagation.calls import Call

if TYPE_CHECKING:
    from requests import PreparedRequest, Response, Session
    from requests.adapters import BaseAdapter


def propagate_requests(session: "Session", allow_list: AllowList) -> None:
    """Wraps each adapter as the session looks it up, which also covers those that are mounted later."""
    find = session.get_adapter
    if isinstance(find, _AdapterFinder):
        find.allow_list = allow_list
    else:
        vars(session)["get_adapter"] = _AdapterFinder(find, allow_list)


class _AdapterFinder:
    def __init__(self, find: Callable[[str], "BaseAdapter"], allow_list: AllowList) -> None:
        self._find = find
        self.allow_list = allow_list

    def __call__(self, url: str) -> "_PropagatingAdapter":
        return _PropagatingAdapter(self._find(url), self.allow_list)


class _PropagatingAdapter:
    """Stands for an adapter in all but `send`, so that `get_adapter(url).max_retries = …` keeps its effect."""

    _inner: "BaseAdapter"
    _allow_list: AllowList

    def __init__(self, inner: "BaseAdapter", allow_list: AllowList) -> None:
        vars(self).update(_inner=inner, _allow_list=allow_list)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._inner, name, value)

    def send(self, request: "PreparedRequest", *args: Any, **kwargs: Any) -> "Response":
        with Call(is_allowed=self._allows(request.url or "")) as call:
            # A copy, because the session builds a redirect from the headers of the original.
            sent = request.copy()
            sent.headers.clear()
            sent.headers.update(call.headers(request.headers.items()))
            try:
                response = self._inner.send(sent, *args, **kwargs)
            except OSError as error:
                # The errors of requests hold their request, which a handler may log or send elsewhere.
                if getattr(error, "request", None) is sent:
                    vars(error).update(request=request)
                raise
        # An auth handler answers a challenge by sending `response.request` again, through `response.connection`.
        vars(response).update(request=request, connection=self)
        return response

    def _allows(self, url: str) -> bool:
        try:
            # The parser by which requests chooses the host to connect to.
            parts = urlsplit(url)
            return self._allow_list.allows(parts.scheme, parts.hostname or "", parts.port)
        except ValueError:
            # The adapter raises its own error for such a URL.
            return False
