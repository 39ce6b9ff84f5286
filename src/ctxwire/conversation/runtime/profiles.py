"""Loads each user's profile once, and caches it in the store for every process."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ctxwire.conversation.runtime.scrubber import Scrubber
from ctxwire.conversation.runtime.shared_values import load_once
from ctxwire.conversation.runtime.tracing import store_span
from ctxwire.errors import InvalidConfig
from ctxwire.model import limits
from ctxwire.model.identity import Identity
from ctxwire.model.values import to_json
from ctxwire.storage.backend import Backend
from ctxwire.storage.names import user_key
from ctxwire.telemetry import metrics

ProfileLoader = Callable[[Identity], Awaitable[Mapping[str, Any] | None]]

# Others wait so long for a loader. Then they take its process for dead, and load the profile themselves.
_LOAD_MILLISECONDS = 10_000


@dataclass(frozen=True, slots=True)
class Profiles:
    """Gives the profiles of a tenant's users, each cached for `ttl` milliseconds."""

    backend: Backend
    loader: ProfileLoader | None
    ttl: int
    scrubber: Scrubber

    async def get(self, user: Identity) -> Any:
        """Returns the user's profile, redacted, or None if the loader knows none."""
        loader = self.loader
        if loader is None:
            raise InvalidConfig(
                "This store has no profile_loader. Pass one to Store.from_url(), or read header().profile."
            )

        outcome = "hit"

        async def load() -> bytes:
            nonlocal outcome
            outcome = "miss"
            profile = await loader(user)
            if not isinstance(profile, Mapping | None):
                raise InvalidConfig(f"profile_loader must return a dict or None, not {type(profile).__name__}.")
            if profile is not None:
                profile = await self.scrubber.value(dict(profile))
            encoded = to_json(profile)
            limits.check_limit("The profile", len(encoded), "bytes as JSON", limits.MESSAGE_BYTES)
            return encoded

        with store_span("load_profile"):
            found = await load_once(self.backend, _key(user), load, keep_for=self.ttl, claim_for=_LOAD_MILLISECONDS)
        metrics.CACHE_LOOKUPS.count("profile", outcome)
        return found

    async def invalidate(self, user: Identity) -> None:
        await self.backend.forget(_key(user))


def _key(user: Identity) -> str:
    return f"{user_key(user.tenant_id, user.user_id)}:profile"
