"""Calls the model's endpoint as the gateway. Only the headers listed here cross, in either direction."""

import asyncio
import io
from collections.abc import AsyncIterator

import aiohttp
from starlette.types import Receive, Scope, Send
from yarl import URL

from ctxwire.proxy.config import Config, Model
from ctxwire.proxy.errors import BadGateway, allow
from ctxwire.proxy.http.caller import Caller
from ctxwire.proxy.http.headers import RawHeaders, as_text, for_caller
from ctxwire.proxy.http.relay import pass_on, raw_path
from ctxwire.proxy.http.upstreams import Upstreams, checked, reaching

MODELS = "/v1/models"

_OF_A_BODY = (b"content-type", b"content-encoding", b"content-length")
_SENT = frozenset({b"accept", b"user-agent", b"openai-beta"})
_RETURNED = (b"retry-after", b"x-ratelimit-", b"x-should-retry")
# aiohttp writes larger bytes in one go, and warns of it.
_LARGE = 2**19


class ModelUpstream:
    def __init__(self, model: Model, config: Config, upstreams: Upstreams) -> None:
        self._base = URL(model.base_url)
        self.completions = (self._base / "chat/completions").with_query(self._base.query)
        login = {"authorization": f"Bearer {model.api_key}"} if model.api_key else {}
        self._own_headers = login | {name.lower(): value for name, value in model.headers.items()}
        self._upstreams = upstreams
        self.limit, self._patience = config.body_limit, model.timeout or config.timeout
        self._timeout = upstreams.timeout(self._patience)

    def caller(self, scope: Scope, receive: Receive) -> Caller:
        return Caller(scope, receive, self.limit, self._patience)

    async def complete(self, scope: Scope, body: bytes) -> aiohttp.ClientResponse:
        headers = {"content-type": "application/json", "accept-encoding": "identity"}
        with reaching(self._base):
            # The client's own timeout begins only when the body is sent.
            async with asyncio.timeout(self._patience):
                data = io.BytesIO(body) if len(body) > _LARGE else body
                return await self._call(scope, self.completions, data, headers)

    async def pass_through(self, scope: Scope, receive: Receive, send: Send, url: URL) -> None:
        headers = dict(as_text(one for one in scope["headers"] if one[0] in (*_OF_A_BODY, b"accept-encoding")))
        async with (caller := self.caller(scope, receive)):
            response = await self._call(scope, url, await caller.body() or None, headers)
            await pass_on(response, returned_headers(response, *_OF_A_BODY), send)

    async def list_models(self, scope: Scope, receive: Receive, send: Send) -> None:
        allow(scope, "GET")
        url = self._base.joinpath("models", *raw_path(scope).split("/")[3:], encoded=True)
        await self.pass_through(scope, receive, send, url.with_query(self._base.query))

    async def _call(
        self, scope: Scope, url: URL, body: bytes | io.BytesIO | AsyncIterator[bytes] | None, headers: dict[str, str]
    ) -> aiohttp.ClientResponse:
        headers |= dict(as_text(one for one in scope["headers"] if one[0] in _SENT)) | self._own_headers
        with reaching(url):
            response = await self._upstreams.http.request(
                scope["method"], url, data=body, headers=headers, timeout=self._timeout, allow_redirects=False
            )
        # Neither is the caller's to mend. A 401 may quote the gateway's key, and SDKs follow redirects.
        if response.status == 401 or 300 <= response.status < 400:
            response.release()
            raise BadGateway(f"The model answered {response.status}. Check model.base_url and model.api_key.")
        return checked(response)


def returned_headers(response: aiohttp.ClientResponse, *also: bytes) -> RawHeaders:
    return [header for header in for_caller(response.raw_headers) if header[0].startswith((*_RETURNED, *also))]
