"""Puts the gateway together from its config."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from ipaddress import ip_network
from typing import Any

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import PlainTextResponse
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from ctxwire.asgi import metrics
from ctxwire.asgi.gateway import Identify
from ctxwire.asgi.problems import ERROR_SHAPE, refuse
from ctxwire.conversation.store import Store
from ctxwire.errors import CtxwireError, InvalidConfig
from ctxwire.propagation.keyring import Keyring
from ctxwire.proxy.auth.entrance import Entrance, ModelEntrance
from ctxwire.proxy.auth.forward_auth import ForwardAuth, grant
from ctxwire.proxy.auth.logins import Logins
from ctxwire.proxy.chat.alias_keys import AliasKeys
from ctxwire.proxy.chat.background.runner import Runner
from ctxwire.proxy.chat.calling import OMITTED_HEADER
from ctxwire.proxy.chat.dialects.completions.dialect import Completions
from ctxwire.proxy.chat.dialects.messages.dialect import Messages
from ctxwire.proxy.chat.dialects.responses.dialect import Responses
from ctxwire.proxy.chat.models.models import Models
from ctxwire.proxy.chat.pipeline import ChatPipeline
from ctxwire.proxy.config import Config, Route
from ctxwire.proxy.config_file import errors_at
from ctxwire.proxy.errors import Forbidden
from ctxwire.proxy.http.delivery import deliver
from ctxwire.proxy.http.headers import for_upstream
from ctxwire.proxy.http.relay import Relay, raw_path
from ctxwire.proxy.http.routes import Routes
from ctxwire.proxy.http.upstreams import Upstreams
from ctxwire.proxy.resources.conversations import CONVERSATIONS_PATH, Conversations
from ctxwire.proxy.resources.responses import StoredResponses
from ctxwire.proxy.store import open_store
from ctxwire.telemetry.exporters import flush_exports

# A page of another origin can read only the response headers that CORS exposes.
_EXPOSED_HEADERS = (
    "X-Conversation-Id",
    "X-Request-Id",
    "Retry-After",
    "Idempotent-Replayed",
    "X-Should-Retry",
    OMITTED_HEADER,
)
# The seconds that a shutdown waits for cancelled requests: a little more than the store's usual timeout.
_CLEAN_UP_SECONDS = 5


class Gateway:
    """Hands each request to the endpoint for its path. `create_gateway` describes the arguments."""

    def __init__(
        self,
        config: Config,
        store: Store | None = None,
        identify: Identify | None = None,
        keyring: Keyring | None = None,
    ) -> None:
        if not config.routes and not config.all_models:
            raise InvalidConfig("There is nothing to serve. Add [[routes]], or a [model].")
        self._config = config
        self._alias_keys = AliasKeys(config)
        self._own_store = open_store(config.store) if config.store and not store else None
        self._store = store or self._own_store
        self._upstreams = Upstreams(config.connect_timeout)
        self._runner = Runner()
        self._trusted_proxies = [ip_network(network) for network in config.trusted_proxies]
        self._origins = [origin.lower() for origin in config.allowed_origins]

        self._logins = Logins(config.auth, identify)
        needs_login = bool(config.all_models) or not all(route.public for route in config.routes)
        if needs_login and self._logins.is_empty:
            raise InvalidConfig("auth is missing, so nobody could log in. Add [[auth.api_keys]] or [auth.jwt].")
        self._keyring = keyring or self._default_keyring()
        self._entrance = partial(Entrance, logins=self._logins, keyring=self._keyring, ttl=config.token_ttl)

        if config.metrics:
            self._metrics = metrics.Metrics(self._store, config.metrics_key, config.metrics_listen)
        else:
            self._metrics = metrics.Metrics(self._store, None, None)

        self._routes = Routes[ASGIApp]()
        self._add_own_routes()
        if config.all_models:
            self._add_model_routes()
        for index, route in enumerate(config.routes):
            with errors_at(f"routes[{index}]"):
                self._routes.add(route.prefix, self._endpoint_for(route))

    def app(self) -> ASGIApp:
        """Returns the app to serve, which also answers CORS if the config allows any origins."""
        if not self._origins:
            return self
        return CORSMiddleware(
            self,
            allow_origins=self._origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_credentials="*" not in self._origins,
            expose_headers=_EXPOSED_HEADERS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await Router(lifespan=self._lifespan).lifespan(scope, receive, send)
        try:
            endpoint = self._routes.find(raw_path(scope))
            scope["headers"] = for_upstream(scope, self._trusted_proxies)
            if scope["type"] == "websocket":
                self._check_origin(Headers(scope=scope))
        except CtxwireError as error:
            return await refuse(error, scope, receive, send)
        return await deliver(endpoint, scope, receive, send, self._config.timeout)

    def _default_keyring(self) -> Keyring:
        sends_tokens = not self._logins.is_empty and not all(route.stateless for route in self._config.routes)
        if sends_tokens or self._logins.has_services or os.environ.get("CTXWIRE_KEYS"):
            return Keyring.from_env()
        # No context token leaves or enters this process, so any key will do.
        return Keyring({"k": secrets.token_hex()})

    def _add_own_routes(self) -> None:
        config = self._config
        self._routes.add("/healthz", PlainTextResponse("ok"))
        if config.metrics and not self._has_route(metrics.PATH):
            # Also while it is closed, or a route for "/" would show its upstream's metrics.
            self._routes.add(metrics.PATH, self._metrics)
        if self._store and config.conversations:
            conversations = self._entrance(Conversations(self._store, config, self._alias_keys), stateless=True)
            self._routes.add(CONVERSATIONS_PATH, _with_errors_for("openai", conversations))

    def _add_model_routes(self) -> None:
        store = self._store
        if store is None:
            raise InvalidConfig('store is missing, and a model needs one, such as "redis://127.0.0.1:6379".')
        models = Models(self._config, self._upstreams)
        shared = models.usual.config
        entrance = partial(ModelEntrance, logins=self._logins, keyring=self._keyring, audience=shared.audience)
        with_history = partial(
            entrance, app_id=shared.app_id, scenario_id=shared.scenario_id, ttl=self._config.token_ttl
        )
        pipeline = partial(ChatPipeline, models=models, store=store, alias_keys=self._alias_keys, runner=self._runner)
        endpoints = {
            "/v1/chat/completions": with_history(pipeline(Completions())),
            "/v1/responses": with_history(StoredResponses(pipeline(Responses()), models, store)),
            "/v1/messages": with_history(pipeline(Messages())),
            "/v1/models": entrance(models.list_models, stateless=True),
            "/v1/embeddings": entrance(models.pass_on, stateless=True),
            "/v1/moderations": entrance(models.pass_on, stateless=True),
        }
        for path, endpoint in endpoints.items():
            if not self._has_route(path):
                self._routes.add(path, _with_errors_for("anthropic" if path == "/v1/messages" else "openai", endpoint))

    def _has_route(self, path: str) -> bool:
        """Says whether the config has a route of its own for the path."""
        return any(route.prefix.lower().rstrip("/") == path for route in self._config.routes)

    def _endpoint_for(self, route: Route) -> ASGIApp:
        if route.forward_auth == (route.upstream is not None):
            raise InvalidConfig('Give either an upstream, such as "http://127.0.0.1:8001", or forward_auth = true.')
        _check_conversation_paths(route)
        options = route.model_dump(exclude={"prefix", "upstream", "forward_auth", "timeout"})
        options["store"] = self._store if self._config.token_versions else None
        if route.forward_auth:
            return ForwardAuth(self._entrance(grant, **options))
        return self._entrance(Relay(route, self._config, self._upstreams), **options)

    def _check_origin(self, headers: Headers) -> None:
        """Refuses a WebSocket from a foreign page. Browsers apply no CORS to one, and send their cookies with it."""
        origin = headers.get("origin", "").lower()
        if not origin or origin in self._origins or "*" in self._origins:
            return
        _, _, origin_host = origin.partition("://")
        own_host = headers.get("x-forwarded-host")
        if own_host is None or origin_host != own_host.lower():
            raise Forbidden("This origin is not among the gateway's allowed_origins.")

    @asynccontextmanager
    async def _lifespan(self, _app: Any) -> AsyncIterator[None]:
        try:
            async with self._metrics.listening():
                yield
        finally:
            self._runner.cancel_all()
            await _wait_for_cancelled_requests()
            await self._upstreams.close()
            if self._own_store:
                await self._own_store.close()
            await asyncio.to_thread(flush_exports)


async def _wait_for_cancelled_requests() -> None:
    """Lets them store their answers and free their turns. The server that cancelled them does not wait for that."""
    this_task = asyncio.current_task()
    cancelled = [task for task in asyncio.all_tasks() if task.cancelling() and task is not this_task]
    if cancelled:
        await asyncio.wait(cancelled, timeout=_CLEAN_UP_SECONDS)


def _check_conversation_paths(route: Route) -> None:
    if route.stateless and route.conversation_paths:
        raise InvalidConfig("A stateless route has no conversation, so it takes no conversation_paths.")
    folder = route.prefix.rstrip("/") + "/"
    if not all(path.startswith(folder) for path in route.conversation_paths):
        raise InvalidConfig(f'conversation_paths must begin with the prefix, as in ["{folder}{{conversation_id}}"].')


def _with_errors_for(sdk: str, endpoint: ASGIApp) -> ASGIApp:
    """Marks an endpoint's requests, so that its errors have the shape that this maker's SDKs show."""
    return lambda scope, receive, send: endpoint({**scope, ERROR_SHAPE: sdk}, receive, send)
