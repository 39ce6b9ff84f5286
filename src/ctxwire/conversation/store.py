"""Where conversations are kept."""

import os
from typing import Self

from ctxwire.conversation.conversation import Conversation
from ctxwire.conversation.profiles import ProfileLoader, Profiles
from ctxwire.counting import TokenCounter
from ctxwire.errors import InvalidConfig, NoContext
from ctxwire.model.identity import DEFAULT_TENANT, Address, Identity, check_conversation_id
from ctxwire.model.values import check_number
from ctxwire.propagation.context import current_context
from ctxwire.storage.backend import Backend, Clock

# Far beyond this, a time no longer fits the numbers of Redis's scripts.
_CENTURY = 36_525 * 24 * 3600


class Store:
    """Made by `Store.from_url`. It connects at first use, from whichever event loop calls it."""

    def __init__(self, backend: Backend, profiles: Profiles, lease: float, service: str | None) -> None:
        self._backend = backend
        self._profiles = profiles
        self._lease = lease
        self._service = service

    @classmethod
    def from_url(
        cls,
        url: str,
        *,
        service: str | None = None,
        ttl: float = 24 * 3600,
        lease: float = 30,
        profile_loader: ProfileLoader | None = None,
        profile_ttl: float = 30 * 60,
        clock: Clock | None = None,
    ) -> Self:
        """A store on "redis://…", "rediss://…", "unix://…" or "sqlite:///file.db". Durations are seconds.

        `service` is recorded on each entry, and defaults to OTEL_SERVICE_NAME. `ttl` is how long an idle
        conversation lives, and `lease` how long a turn outlasts a dead holder. `clock` is for tests.
        """
        for name, seconds in {"ttl": ttl, "lease": lease, "profile_ttl": profile_ttl}.items():
            check_number(name, seconds, least=0.001, error=InvalidConfig)
            if seconds > _CENTURY:
                raise InvalidConfig(f"{name} must be at most 100 years, which is {_CENTURY} seconds.")
        backend = _open_backend(url, int(ttl * 1000), clock)
        # Every append counts tokens. The vocabulary is slow to load, so start-up pays and not a request.
        TokenCounter().text("")
        profiles = Profiles(backend, profile_loader, int(profile_ttl * 1000))
        return cls(backend, profiles, lease, service or os.environ.get("OTEL_SERVICE_NAME"))

    def conversation(
        self,
        conversation_id: str,
        *,
        user_id: str,
        tenant_id: str = DEFAULT_TENANT,
        app_id: str | None = None,
        scenario_id: str | None = None,
        actor_id: str | None = None,
        renew: bool = True,
    ) -> Conversation:
        """A handle, with no I/O. With `renew=False` its reads do not keep the conversation alive."""
        check_conversation_id(conversation_id)
        owner = Identity(user_id, tenant_id, app_id, scenario_id, actor_id=actor_id)
        return Conversation(
            self._backend,
            Address(owner.tenant_id, owner.user_id, owner.app_id, owner.scenario_id, conversation_id),
            profiles=self._profiles,
            lease=self._lease,
            service=self._service,
            actor_id=actor_id,
            renew=renew,
        )

    async def invalidate_profile(self, *, user_id: str, tenant_id: str = DEFAULT_TENANT) -> None:
        """Makes the next `load_profile()`, in any process, call the loader."""
        await self._profiles.invalidate(Identity(user_id, tenant_id))

    async def close(self) -> None:
        """Closes the connections. Using the store again opens new ones."""
        await self._backend.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def current_conversation() -> Conversation:
    """The conversation that the current context token names. A handle, with no I/O."""
    context = current_context()
    if context is None or (token := context.token) is None:
        raise NoContext(
            "There is no context token. A request needs X-Conversation-Id at the gateway; "
            "code outside a request needs use_token() or bind_context()."
        )
    if not isinstance(context.store, Store):
        raise InvalidConfig("current_conversation() needs a Store. Pass store= to the middleware or to use_token().")
    return context.store.conversation(
        token.conversation_id,
        user_id=token.user_id,
        tenant_id=token.tenant_id,
        app_id=token.app_id,
        scenario_id=token.scenario_id,
        actor_id=token.actor_id,
    )


def _open_backend(url: str, ttl: int, clock: Clock | None) -> Backend:
    # Imported here, so that a service that only propagates loads neither driver.
    scheme = str(url).partition("://")[0]
    if scheme in ("redis", "rediss", "unix"):
        from ctxwire.storage.redis import RedisBackend

        return RedisBackend(url, ttl, clock)
    if scheme == "sqlite":
        from ctxwire.storage.sql import SqlBackend

        return SqlBackend(url, ttl, clock)
    raise InvalidConfig("A store URL starts with redis://, rediss://, unix:// or sqlite:///.")
