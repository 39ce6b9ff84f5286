"""Makes an HTTP client of any supported library send the current context on."""

import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from ctxwire.errors import InvalidConfig
from ctxwire.propagation.aiohttp_middleware import propagate_aiohttp
from ctxwire.propagation.allowlist import AllowList
from ctxwire.propagation.httpx_internals import has_transports
from ctxwire.propagation.requests_adapter import propagate_requests
from ctxwire.propagation.transport import propagate_httpx

ClientT = TypeVar("ClientT")


def propagate(client: ClientT, *, allow: Iterable[str]) -> ClientT:
    """Makes a client send the current context to the allowed origins, and returns the same client.

    Args:
        client: An httpx or httpx2 client, blocking or async, a `requests.Session` or an `aiohttp.ClientSession`.
        allow: Origins such as "http://rag:8000". A leading "*." in the host stands for one label.
            A second call replaces the list.

    Raises:
        InvalidConfig: `client` is of another kind, or `allow` is not a list of origins.
    """
    given: Any = client
    if has_transports(client):
        propagate_httpx(given, AllowList(allow))
    elif _is_instance(client, "requests", "Session"):
        propagate_requests(given, AllowList(allow))
    elif _is_instance(client, "aiohttp", "ClientSession"):
        propagate_aiohttp(given, AllowList(allow))
    else:
        raise InvalidConfig(
            "propagate() takes an httpx or httpx2 client, a requests.Session or an aiohttp.ClientSession, "
            f"not {type(client).__name__}. For an SDK, pass it http_client=propagate(client, allow=...)."
        )
    return client


def _is_instance(client: object, library: str, class_name: str) -> bool:
    """Imports nothing, since a library that is not loaded has made no client."""
    return isinstance(client, getattr(sys.modules.get(library), class_name, ()))
