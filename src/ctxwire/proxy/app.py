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
from ctxwire.asgi.problems import FOR_OPENAI, refuse
from ctxwire.conversation.store import Store
from ctxwire.errors import CtxwireError, InvalidConfig
from ctxwire.propagation.keyring import Keyring
from ctxwire.proxy import conversations
from ctxwire.proxy.auth.entrance import Entrance, ModelEntrance
from ctxwire.proxy.auth.forward_auth import ForwardAuth, grant
from ctxwire.proxy.auth.logins import Logins
from ctxwire.proxy.chat import completions, model
from ctxwire.proxy.chat.pipeline import ChatPipeline
from ctxwire.proxy.config import Config, Route, Storage
from ctxwire.proxy.config_file import naming
from ctxwire.proxy.errors import Forbidden
from ctxwire.proxy.http.delivery import deliver
from ctxwire.proxy.http.headers import for_upstream
from ctxwire.proxy.http.relay import Relay, raw_path
from ctxwire.proxy.http.routes import Routes
from ctxwire.proxy.http.upstreams import Upstreams
from ctxwire.redaction.redactor import Redactor
from ctxwire.storage.opening import identity_of, is_sqlite
from ctxwire.telemetry.exporting import flush_exports

_EXPOSED = ("X-Conversation-Id", "X-Request-Id", "Retry-After", "Idempotent-Replayed", "X-Should-Retry")
_CLEAN_UP = 5


class Gateway:
    def __init__(self, config: Config, store: Store | None, identify: Identify | None, keyring: Keyring | None) -> None:
        if not config.routes and not config.model:
            raise InvalidConfig("There is nothing to serve. Add [[routes]], or a [model].")
        self._config = config
        self._own_store = _open(config.store) if config.store and not store else None
        self._store = store or self._own_store
        self._upstreams = Upstreams(config.connect_timeout)
        self._trusted = list(map(ip_network, config.trusted_proxies))
        self._origins = [origin.lower() for origin in config.allowed_origins]
        self._logins = Logins(config.auth, identify)
        if self._logins.is_empty and (config.model or not all(route.public for route in config.routes)):
            raise InvalidConfig("auth is missing, so nobody could log in. Add [[auth.api_keys]] or [auth.jwt].")
        self._keyring = keyring or self._own_keyring()
        self._entrance = partial(Entrance, logins=self._logins, keyring=self._keyring, ttl=config.token_ttl)
        self._metrics = metrics.Metrics(self._store, None, None)
        if config.metrics:
            self._metrics = metrics.Metrics(self._store, config.metrics_key, config.metrics_listen)
        self._routes = Routes[ASGIApp]()
        self._add_own_routes()
        for index, route in enumerate(config.routes):
            with naming(f"routes[{index}]"):
                self._routes.add(route.prefix, self._route(route))

    def app(self) -> ASGIApp:
        if not self._origins:
            return self
        return CORSMiddleware(
            self,
            allow_origins=self._origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_credentials="*" not in self._origins,
            expose_headers=_EXPOSED,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await Router(lifespan=self._lifespan).lifespan(scope, receive, send)
        try:
            endpoint = self._routes.find(raw_path(scope))
            scope["headers"] = for_upstream(scope, self._trusted)
            if scope["type"] == "websocket":
                self._check_origin(Headers(scope=scope))
        except CtxwireError as error:
            return await refuse(error, scope, receive, send)
        return await deliver(endpoint, scope, receive, send, self._config.timeout)

    def _own_keyring(self) -> Keyring:
        sends_tokens = not self._logins.is_empty and not all(route.stateless for route in self._config.routes)
        if sends_tokens or self._logins.has_services or os.environ.get("CTXWIRE_KEYS"):
            return Keyring.from_env()
        # No context token leaves or enters this process, so any key will do.
        return Keyring({"k": secrets.token_hex()})

    def _add_own_routes(self) -> None:
        config, store, add = self._config, self._store, self._routes.add
        add("/healthz", PlainTextResponse("ok"))
        if config.metrics and metrics.PATH not in (route.prefix.lower().rstrip("/") for route in config.routes):
            # Also while it is closed, or a route for "/" would show its upstream's metrics.
            add(metrics.PATH, self._metrics)
        if store and config.conversations:
            endpoint = conversations.Conversations(store, config.model)
            add(conversations.PATH, self._entrance(endpoint, stateless=True))
        if settings := config.model:
            if store is None:
                raise InvalidConfig('store is missing, and [model] needs one, such as "redis://127.0.0.1:6379".')
            if settings.settings and (settings.settings.max_tokens or 0) >= settings.context_window:
                raise InvalidConfig("model.settings.max_tokens must be less than model.context_window.")
            upstream = model.ModelUpstream(settings, config, self._upstreams)
            chat = ChatPipeline(completions, upstream, settings, store)
            entrance = partial(ModelEntrance, logins=self._logins, keyring=self._keyring, audience=settings.audience)
            to_chat = entrance(chat, app_id=settings.app_id, scenario_id=settings.scenario_id, ttl=config.token_ttl)
            add(chat.path, _for_openai(to_chat))
            add(model.MODELS_PATH, _for_openai(entrance(upstream.list_models, stateless=True)))

    def _route(self, route: Route) -> ASGIApp:
        if route.forward_auth == (route.upstream is not None):
            raise InvalidConfig('Give either an upstream, such as "http://127.0.0.1:8001", or forward_auth = true.')
        _check_conversation_paths(route)
        options = route.model_dump(exclude={"prefix", "upstream", "forward_auth", "timeout"})
        options["store"] = self._store if self._config.token_versions else None
        if route.forward_auth:
            return ForwardAuth(self._entrance(grant, **options))
        return self._entrance(Relay(route, self._config, self._upstreams), **options)

    def _check_origin(self, headers: Headers) -> None:
        """Browsers apply no CORS to a WebSocket, and send their cookies with it."""
        origin = headers.get("origin", "").lower()
        is_own = origin.partition("://")[2] == headers.get("x-forwarded-host", "-").lower()
        if origin and not (is_own or origin in self._origins or "*" in self._origins):
            raise Forbidden("This origin is not among the gateway's allowed_origins.")

    @asynccontextmanager
    async def _lifespan(self, _app: Any) -> AsyncIterator[None]:
        try:
            async with self._metrics.listening():
                yield
        finally:
            # The server does not wait for the requests that it cancels, which must still store and free their turns.
            if cancelled := {task for task in asyncio.all_tasks() if task.cancelling()} - {asyncio.current_task()}:
                await asyncio.wait(cancelled, timeout=_CLEAN_UP)
            await self._upstreams.close()
            if self._own_store:
                await self._own_store.close()
            await asyncio.to_thread(flush_exports)


def _check_conversation_paths(route: Route) -> None:
    if route.stateless and route.conversation_paths:
        raise InvalidConfig("A stateless route has no conversation, so it takes no conversation_paths.")
    folder = route.prefix.rstrip("/") + "/"
    if not all(path.startswith(folder) for path in route.conversation_paths):
        raise InvalidConfig(f'conversation_paths must begin with the prefix, as in ["{folder}{{conversation_id}}"].')


def _for_openai(endpoint: ASGIApp) -> ASGIApp:
    return lambda scope, receive, send: endpoint({**scope, FOR_OPENAI: True}, receive, send)


def _open(storage: Storage) -> Store:
    options = storage.given()
    options["archive"] = storage.archive or _shared_archive(storage)
    redactor = Redactor() if options.pop("redact", False) else None
    with naming("store"):
        return Store.from_url(**options, redactor=redactor, service=os.environ.get("OTEL_SERVICE_NAME", "gateway"))


def _shared_archive(storage: Storage) -> str | None:
    """The archive that the services have behind this store. Without it, what has left Redis would read as empty."""
    archive = os.environ.get("CTXWIRE_ARCHIVE")
    if not archive or is_sqlite(storage.url):
        return None
    services_store = os.environ.get("CTXWIRE_STORE")
    if services_store and identity_of(services_store) == identity_of(storage.url):
        return archive
    raise InvalidConfig(
        "CTXWIRE_ARCHIVE is set, and [store] has no archive. If it is this store's, add "
        'archive_env = "CTXWIRE_ARCHIVE" to [store]. If not, unset it for the gateway.'
    )
