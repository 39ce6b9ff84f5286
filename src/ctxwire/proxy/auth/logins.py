"""Tells who a caller of the gateway is: a user, or a service that calls for users."""

from starlette.requests import HTTPConnection

from ctxwire.asgi.gateway import Identify, checked
from ctxwire.asgi.identifiers import JwtAuth, bearer, digest
from ctxwire.errors import InvalidConfig
from ctxwire.model.identity import DEFAULT_TENANT, Identity
from ctxwire.proxy.config import ApiKey, Auth
from ctxwire.proxy.config_file import errors_at


class Logins:
    """Asks the API keys first, then the JWT settings, and then the application's own `identify`."""

    def __init__(self, auth: Auth, identify: Identify | None) -> None:
        # By digest, so that the time of a look-up says nothing about a key.
        self._users: dict[bytes, Identity] = {}
        self._services: dict[bytes, ApiKey] = {}
        for index, entry in enumerate(auth.api_keys):
            self._add(entry, f"auth.api_keys[{index}]")
        with errors_at("auth.jwt"):
            jwt_auth = JwtAuth(**auth.jwt.given()) if auth.jwt else None
        self._others = [checked(one) for one in (jwt_auth, identify) if one is not None]
        self.has_services = bool(self._services)
        self.is_empty = not (auth.api_keys or self._others)

    def service(self, connection: HTTPConnection) -> ApiKey | None:
        """Returns the caller's key if that is marked as a service's."""
        return self._services.get(digest(bearer(connection))) if self._services else None

    async def user(self, connection: HTTPConnection) -> Identity | None:
        """Returns the user whom the caller has logged in as, if any."""
        identity = self._users.get(digest(bearer(connection)))
        for identify in self._others:
            identity = identity or await identify(connection)
        return identity

    def _add(self, entry: ApiKey, place: str) -> None:
        key = digest(entry.key)
        if key in self._users or key in self._services:
            raise InvalidConfig(f"{place} has the same key as one before it. Give each its own.")
        if entry.service:
            self._services[key] = entry
        elif entry.user_id is None:
            raise InvalidConfig(f"{place}.user_id is missing. It must be text, unless the key has service = true.")
        else:
            self._users[key] = Identity(entry.user_id, entry.tenant_id or DEFAULT_TENANT)
