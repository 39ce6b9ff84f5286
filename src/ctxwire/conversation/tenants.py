"""Which servers hold each tenant's conversations."""

from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from ctxwire.conversation.log.entries import Author
from ctxwire.conversation.log.log import Log, LogStore
from ctxwire.conversation.prompts.settings import PromptSettings
from ctxwire.conversation.runtime.backlogs import Backlogs
from ctxwire.conversation.runtime.profiles import Profiles
from ctxwire.errors import InvalidConfig
from ctxwire.model.identity import Address
from ctxwire.storage.backend import Found, Scope
from ctxwire.storage.factory import identity_of
from ctxwire.storage.names import parse_address

if TYPE_CHECKING:
    from ctxwire.storage.tiers.backend import TieredBackend


class Urls(NamedTuple):
    store: str
    archive: str | None


class Tenant(NamedTuple):
    """What the conversations of a tenant share. All tenants with no servers of their own share one of these."""

    logs: LogStore
    prompts: PromptSettings
    profiles: Profiles


class Tenants:
    """The inside of a `Store`. The inspector, the commands and the queue work on it, since they span conversations."""

    def __init__(self, routed: Mapping[str | None, Tenant], tiers: list["TieredBackend"], backlogs: Backlogs) -> None:
        # Under None is the one for all others.
        self.routed = routed
        self.tiers = tiers
        self.backlogs = backlogs
        self.prompts = routed[None].prompts
        self.now = routed[None].logs.now

    def named(self, tenant_id: str) -> Tenant:
        return self.routed.get(tenant_id) or self.routed[None]

    def within(self, scope: Scope) -> list[Tenant]:
        return list(self.routed.values()) if scope.tenant_id is None else [self.named(scope.tenant_id)]

    def log_to_look_at(self, address: Address) -> Log:
        """Returns a log whose reads neither keep the conversation alive nor bring it back into Redis."""
        return Log(self.named(address.tenant_id).logs, address, False, Author)

    async def scan(self, scope: Scope) -> AsyncIterator[Found]:
        for tenant in self.within(scope):
            async for found in tenant.logs.backend.scan(scope):
                # A server also answers for tenants that share it, or that have been routed away from it.
                if self.named(parse_address(found.address).tenant_id) is tenant:
                    yield found


def urls_by_tenant(default: Urls, tenants: Mapping[str, Mapping[str, str]]) -> dict[str | None, Urls]:
    """Checks the `tenants` setting. Returns the URLs of each routed tenant, and under None those of all others."""
    routed: dict[str | None, Urls] = {None: default}
    for tenant, given in tenants.items():
        if not isinstance(tenant, str) or not isinstance(given, Mapping) or set(given) - {"archive"} != {"url"}:
            raise InvalidConfig('tenants must be like {"acme": {"url": "redis://…", "archive": "postgresql://…"}}.')
        routed[tenant] = Urls(given["url"], given.get("archive"))

    pairs = {(identity_of(store), archive and identity_of(archive)) for store, archive in routed.values()}
    # An archiver takes all that it finds in its Redis, whoever the tenant is.
    if len(pairs) > len({store for store, _ in pairs}):
        raise InvalidConfig("Tenants that share a Redis must share its archive. Another database number is enough.")
    # A sweep asks only its own Redis whether a conversation is still in use.
    archives = [archive for _, archive in pairs if archive]
    if len(archives) > len(set(archives)):
        raise InvalidConfig(
            "Tenants that share an archive must share its Redis. Give each Redis a database of its own."
        )
    return routed
