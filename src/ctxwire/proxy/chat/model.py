"""Calls the model's endpoint as the gateway. Only the headers listed here cross, in either direction."""

import asyncio
import io
from collections.abc import AsyncIterator, Collection

import aiohttp
from starlette.types import Receive, Scope, Send
from yarl import URL

from ctxwire.proxy.config import Config, Model
from ctxwire.proxy.errors import BadGateway, check_method
from ctxwire.proxy.http.caller import Caller
from ctxwire.proxy.http.headers import RawHeaders, as_text, for_caller
from ctxwire.proxy.http.relay import pass_on, raw_path
from ctxwire.proxy.http.upstreams import Upstreams, check_response, translating_errors

MODELS_PATH = "/v1/models"

# These of the caller's headers always reach the model.
_SENT_HEADERS = frozenset({b"accept", b"user-agent", b"openai-beta"})
# The model's headers that begin with one of these always reach the caller.
_RETURNED_PREFIXES = (b"retry-after", b"x-ratelimit-", b"x-should-retry")
# These cross only with a body that passes through unread.
_BODY_HEADERS = (b"content-type", b"content-encoding", b"content-length")
# aiohttp writes bytes in one go, and warns if they are many. So a larger body is given to it as a file.
_LARGEST_PLAIN_BODY = 2**19


class ModelUpstream:
    """The configured model, with the gateway's own key for it."""

    def __init__(self, model: Model, config: Config, upstreams: Upstreams) -> None:
        self.body_limit = config.body_limit
        self._base_url = URL(model.base_url)
        self._own_headers = {"authorization": f"Bearer {model.api_key}"} if model.api_key else {}
        self._own_headers |= {name.lower(): value for name, value in model.headers.items()}
        self._upstreams = upstreams
        self._patience = model.timeout or config.timeout
        self._timeout = upstreams.timeout(self._patience)

    def url_for(self, path: str) -> URL:
        """Returns the URL of a path below the base URL, whose query is kept."""
        return (self._base_url / path).with_query(self._base_url.query)

    def caller(self, scope: Scope, receive: Receive) -> Caller:
        """Returns the caller's side of a request, under this model's limits."""
        return Caller(scope, receive, self.body_limit, self._patience)

    async def call(self, scope: Scope, url: URL, body: bytes) -> aiohttp.ClientResponse:
        """Sends a JSON body that the gateway wrote, and returns a response that it can read."""
        headers = {"content-type": "application/json", "accept-encoding": "identity"}
        data = io.BytesIO(body) if len(body) > _LARGEST_PLAIN_BODY else body
        with translating_errors(url):
            # aiohttp's own timeout begins only when the body is sent.
            async with asyncio.timeout(self._patience):
                return await self._request(scope, url, data, headers)

    async def pass_through(self, scope: Scope, receive: Receive, send: Send, url: URL) -> None:
        """Relays a request and its response, and reads neither."""
        headers = _headers_named(scope, (*_BODY_HEADERS, b"accept-encoding"))
        caller = self.caller(scope, receive)
        async with caller:
            body = await caller.body()
            response = await self._request(scope, url, body or None, headers)
            await pass_on(response, returned_headers(response, *_BODY_HEADERS), send)

    async def list_models(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serves /v1/models and the paths below it."""
        check_method(scope, "GET")
        _root, _v1, _models, *below = raw_path(scope).split("/")
        url = self._base_url.joinpath("models", *below, encoded=True)
        await self.pass_through(scope, receive, send, url.with_query(self._base_url.query))

    async def _request(
        self, scope: Scope, url: URL, body: bytes | io.BytesIO | AsyncIterator[bytes] | None, headers: dict[str, str]
    ) -> aiohttp.ClientResponse:
        headers = headers | _headers_named(scope, _SENT_HEADERS) | self._own_headers
        with translating_errors(url):
            response = await self._upstreams.http.request(
                scope["method"], url, data=body, headers=headers, timeout=self._timeout, allow_redirects=False
            )
        # Neither is the caller's to mend. A 401 may quote the gateway's key, and SDKs follow redirects.
        if response.status == 401 or 300 <= response.status < 400:
            response.release()
            raise BadGateway(f"The model answered {response.status}. Check model.base_url and model.api_key.")
        check_response(response)
        return response


def returned_headers(response: aiohttp.ClientResponse, *also: bytes) -> RawHeaders:
    """Returns the model's headers that always reach the caller, and those that `also` names."""
    prefixes = (*_RETURNED_PREFIXES, *also)
    return [(name, value) for name, value in for_caller(response.raw_headers) if name.startswith(prefixes)]


def _headers_named(scope: Scope, names: Collection[bytes]) -> dict[str, str]:
    return dict(as_text((name, value) for name, value in scope["headers"] if name in names))
