"""Calls the model's endpoint as the gateway. Only the headers listed here cross, in either direction."""

import asyncio
import io
import urllib.request
from collections.abc import AsyncIterator, Collection
from functools import lru_cache

import aiohttp
from starlette.types import Receive, Scope, Send
from yarl import URL

from ctxwire.errors import InvalidConfig
from ctxwire.proxy.config import Config, Model
from ctxwire.proxy.errors import BadGateway
from ctxwire.proxy.http.caller import Caller
from ctxwire.proxy.http.headers import RawHeaders, as_text, for_caller
from ctxwire.proxy.http.relay import pass_on
from ctxwire.proxy.http.upstreams import Upstreams, check_response, translating_errors

# These of the caller's headers always reach the model.
_SENT_HEADERS = frozenset({b"accept", b"user-agent", b"openai-beta", b"anthropic-beta", b"anthropic-version"})
# The model's headers that begin with one of these always reach the caller.
_RETURNED_PREFIXES = (b"retry-after", b"x-ratelimit-", b"anthropic-ratelimit-", b"x-should-retry")
# These cross only with a body that passes through unread.
_BODY_HEADERS = (b"content-type", b"content-encoding", b"content-length")
# aiohttp writes bytes in one go, and warns if they are many. So a larger body is given to it as a file.
_LARGEST_PLAIN_BODY = 2**19
# Anthropic needs a version, which a client of another API does not send.
_ANTHROPIC_VERSION = "2023-06-01"
# Nearly all calls go to a few paths, but a client can name others.
_REMEMBERED_URLS = 16


class ModelUpstream:
    """One configured model, with the gateway's own key for it."""

    def __init__(self, model: Model, config: Config, upstreams: Upstreams) -> None:
        self.body_limit = config.body_limit
        self.config = model
        self._base_url = URL(model.base_url)
        self.url_for = lru_cache(_REMEMBERED_URLS)(self._url_for)
        self._proxy = _proxy_for(self._base_url)
        self._usual_headers = {"anthropic-version": _ANTHROPIC_VERSION} if model.api == "anthropic" else {}
        self._own_headers = _login(model) | {name.lower(): value for name, value in model.headers.items()}
        self._upstreams = upstreams
        self.patience = model.timeout or config.timeout
        self._timeout = upstreams.timeout(self.patience)

    def _url_for(self, path: str) -> URL:
        """Returns the URL of an escaped path below the base URL, whose query is kept."""
        return self._base_url.joinpath(path, encoded=True).with_query(self._base_url.query)

    def caller(self, scope: Scope, receive: Receive) -> Caller:
        """Returns the caller's side of a request, under this model's limits."""
        return Caller(scope, receive, self.body_limit, self.patience)

    async def call(self, scope: Scope, url: URL, body: bytes | None) -> aiohttp.ClientResponse:
        """Sends a JSON body that the gateway wrote, and returns a response that it can read."""
        headers = {"content-type": "application/json", "accept-encoding": "identity"}
        with translating_errors(url):
            # aiohttp's own timeout begins only when the body is sent.
            async with asyncio.timeout(self.patience):
                return await self._request(scope, url, body, headers)

    async def pass_through(self, scope: Scope, caller: Caller, send: Send, url: URL, body: bytes | None = None) -> None:
        """Relays a request and its response, and changes neither. `body` is the caller's, if that has been read."""
        headers = _headers_named(scope, (*_BODY_HEADERS, b"accept-encoding"))
        async with caller:
            response = await self._request(scope, url, (await caller.body() if body is None else body) or None, headers)
            await pass_on(response, returned_headers(response, *_BODY_HEADERS), send)

    async def _request(
        self, scope: Scope, url: URL, body: bytes | AsyncIterator[bytes] | None, headers: dict[str, str]
    ) -> aiohttp.ClientResponse:
        headers = self._usual_headers | headers | _headers_named(scope, _SENT_HEADERS) | self._own_headers
        data = io.BytesIO(body) if isinstance(body, bytes) and len(body) > _LARGEST_PLAIN_BODY else body
        with translating_errors(url):
            response = await self._upstreams.http.request(
                scope["method"],
                url,
                data=data,
                headers=headers,
                timeout=self._timeout,
                proxy=self._proxy,
                allow_redirects=False,
            )
        # Neither is the caller's to mend. A 401 may quote the gateway's key, and SDKs follow redirects.
        if response.status in (401, 407) or 300 <= response.status < 400:
            response.release()
            raise BadGateway(f"The model answered {response.status}. Check its base_url, its api_key and any proxy.")
        check_response(response)
        return response


def returned_headers(response: aiohttp.ClientResponse, *also: bytes) -> RawHeaders:
    """Returns the model's headers that always reach the caller, and those that `also` names."""
    prefixes = (*_RETURNED_PREFIXES, *also)
    return [(name, value) for name, value in for_caller(response.raw_headers) if name.startswith(prefixes)]


def _login(model: Model) -> dict[str, str]:
    if not model.api_key:
        return {}
    return {"x-api-key": model.api_key} if model.api == "anthropic" else {"authorization": f"Bearer {model.api_key}"}


def _proxy_for(url: URL) -> str | None:
    """Reads the environment once. aiohttp would read it for each request, and take credentials from .netrc too."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host_subcomponent}:{url.port}"):
        return None
    if "://" not in proxy:
        return f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        raise InvalidConfig("The environment's proxy is not an HTTP proxy. Unset it, or list this host in NO_PROXY.")
    return proxy


def _headers_named(scope: Scope, names: Collection[bytes]) -> dict[str, str]:
    return dict(as_text((name, value) for name, value in scope["headers"] if name in names))
