"""Where conversations are kept."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from ctxwire.assembly.extraction import RuleExtractor
from ctxwire.assembly.importance import check_weights
from ctxwire.assembly.past import Policy
from ctxwire.assembly.plans import Plan, Plans
from ctxwire.conversation import lifecycle
from ctxwire.conversation.advisers import Advisers
from ctxwire.conversation.background import Background
from ctxwire.conversation.backlogs import REPORT_EVERY, Backlogs
from ctxwire.conversation.cache import Cache
from ctxwire.conversation.conversation import Conversation, address_of
from ctxwire.conversation.exporting import export_line
from ctxwire.conversation.listing import list_conversations
from ctxwire.conversation.profiles import ProfileLoader, Profiles
from ctxwire.conversation.scrubbing import Scrubber
from ctxwire.conversation.site import Site
from ctxwire.conversation.traced import store_span
from ctxwire.counting import TokenCounter
from ctxwire.errors import ConversationDamaged, CtxwireError, InvalidConfig, InvalidInput, NoContext
from ctxwire.model.compressors import Compressor, check_compressors
from ctxwire.model.entities import Extractor
from ctxwire.model.header import Listing, Retention
from ctxwire.model.identity import DEFAULT_TENANT, Address, Identity, check_conversation_id
from ctxwire.model.protocols import Embedder, FieldRanker, Summariser
from ctxwire.model.values import check_count, check_name, check_number
from ctxwire.propagation.context import current_context
from ctxwire.propagation.token import ContextToken
from ctxwire.redaction.redactor import Redactor
from ctxwire.storage.backend import Backend, Clock, Found, Scope, Timing
from ctxwire.storage.naming import parse_address
from ctxwire.storage.opening import identity_of, open_backend, open_tiers
from ctxwire.telemetry import metrics
from ctxwire.telemetry.logs import with_traceback

if TYPE_CHECKING:
    from ctxwire.storage.tiers.backend import TieredBackend

RetentionRule = Callable[[Conversation], Awaitable[Retention]]

logger = logging.getLogger("ctxwire")

# Far beyond this, a time no longer fits the numbers of Redis's scripts.
_CENTURY = 36_525 * 24 * 3600
# Redis remembers a write with no key for a minute, which must cover its retries.
_LONGEST_TIMEOUT = 30


class _Any:
    """The default of a filter that was left out. It is not None, which a caller may have computed by accident."""

    def __repr__(self) -> str:
        return "<any>"


_ANY: Any = _Any()


class Store:
    """Made by `Store.from_url`. It connects at first use, from whichever event loop calls it."""

    def __init__(
        self,
        sites: Mapping[str | None, Site],
        tiers: Iterable["TieredBackend"],
        retention: Retention | RetentionRule | None,
        timing: Timing,
        backlogs: Backlogs,
    ) -> None:
        self._sites = sites
        self._tiers = list(tiers)
        self._retention = retention
        self._timing = timing
        self._backlogs = backlogs
        for backend in self._tiers:
            backend.rule = None if retention is None else self._days_for
            backend.archiver.every(REPORT_EVERY, backlogs.report)

    @classmethod
    def from_url(
        cls,
        url: str,
        *,
        archive: str | None = None,
        write_through: bool | None = None,
        archiver: bool = True,
        replicas: int | None = None,
        tenants: Mapping[str, Mapping[str, str]] | None = None,
        ttl: float | None = None,
        suspend_after: float = 30 * 60,
        strict_suspension: bool = False,
        retention: Retention | RetentionRule | None = None,
        redactor: Redactor | None = None,
        service: str | None = None,
        lease: float = 30,
        timeout: float = 4,
        cache_size: int = 64 * 2**20,
        profile_loader: ProfileLoader | None = None,
        profile_ttl: float = 30 * 60,
        compressors: Mapping[str, Compressor] | None = None,
        tool_weights: Mapping[str, float] | None = None,
        policies: Mapping[str, Policy | Plan] | None = None,
        extractor: Extractor | None = None,
        snapshots: int = 32,
        field_ranker: FieldRanker | None = None,
        summariser: Summariser | None = None,
        embedder: Embedder | None = None,
        model_timeout: float = 5,
        clock: Clock | None = None,
    ) -> Self:
        """A store on Redis, with or without an SQL `archive` behind it, or on SQLite. Durations are seconds.

        With no archive, a conversation is kept for good unless `ttl` or `retention` says otherwise, and a write waits
        for a replica if its primary has one. With an archive, a write returns once the archive has it, unless
        `write_through` is False, and a conversation leaves Redis after `ttl`, by default 24 idle hours.
        `tenants` gives some their own servers: {"acme": {"url": ..., "archive": ...}}. docs/api.md has the rest.
        """
        durations = {"suspend_after": suspend_after, "lease": lease, "profile_ttl": profile_ttl}
        if ttl is not None:
            durations["ttl"] = ttl
        for name, seconds in {**durations, "timeout": timeout, "model_timeout": model_timeout}.items():
            check_number(name, seconds, least=0.001, error=InvalidConfig)
            if seconds > _CENTURY:
                raise InvalidConfig(f"{name} must be at most 100 years, which is {_CENTURY} seconds.")
        if timeout > _LONGEST_TIMEOUT:
            raise InvalidConfig(f"timeout must be at most {_LONGEST_TIMEOUT} seconds.")
        if replicas is not None:
            check_count("replicas", replicas, error=InvalidConfig)
        check_count("cache_size", cache_size, error=InvalidConfig)
        check_count("snapshots", snapshots, error=InvalidConfig)
        if extractor is not None and not all(
            callable(getattr(extractor, name, None)) for name in ("entities", "intent")
        ):
            raise InvalidConfig("extractor must have the methods entities() and intent(), as RuleExtractor has.")
        if not isinstance(redactor, Redactor | None):
            raise InvalidConfig("redactor must be a Redactor, such as Redactor().")
        days = None if retention is None or callable(retention) else lifecycle.to_days(retention, InvalidConfig)
        places = _places(url, archive, tenants or {})
        if write_through and any(behind is None for _, behind in places.values()):
            raise InvalidConfig("write_through=True needs an archive, also for each of `tenants`.")
        if callable(retention) and all(behind is None for _, behind in places.values()):
            raise InvalidConfig("A function as retention= needs an archive. Without one, give days or use ttl=.")

        timing = Timing(
            ttl=None if ttl is None else int(ttl * 1000),
            retention=days,
            suspend_after=int(suspend_after * 1000),
            timeout=timeout,
            clock=clock,
        )
        advisers = Advisers(field_ranker, summariser, embedder, model_timeout, timing.now)
        own_compressors, weights = check_compressors(compressors or {}), check_weights(tool_weights or {})
        plans, background = Plans(policies), Background()
        tiers = {
            tenant: open_tiers(
                front, behind, timing, replicas, write_through=write_through is not False, archiver=archiver
            )
            for tenant, (front, behind) in places.items()
            if behind is not None
        }
        cache, scrubber = Cache(cache_size), Scrubber(redactor)

        def site(backend: Backend) -> Site:
            return Site(
                backend=backend,
                cache=cache,
                profiles=Profiles(backend, profile_loader, int(profile_ttl * 1000), scrubber),
                scrubber=scrubber,
                compressors=own_compressors,
                tool_weights=weights,
                advisers=advisers,
                plans=plans,
                extractor=extractor or RuleExtractor(),
                snapshots=snapshots,
                background=background,
                now=timing.now,
                lease=lease,
                service=service or os.environ.get("OTEL_SERVICE_NAME"),
                strict_suspension=strict_suspension,
            )

        sites = {
            tenant: site(tiers.get(tenant) or open_backend(front, timing, replicas))
            for tenant, (front, _) in places.items()
        }
        # Every append counts tokens. The vocabulary is slow to load, so start-up pays and not a request.
        TokenCounter().text("")
        # Tenants may share a Redis, whose backlog must count once.
        apart = {identity_of(front): tenant for tenant, (front, _) in places.items()}.values()
        backlogs = Backlogs([sites[one] for one in apart], [tiers[one] for one in apart if one in tiers])
        return cls(sites, tiers.values(), retention, timing, backlogs)

    @classmethod
    def from_env(cls, **options: Any) -> Self:
        """The store at CTXWIRE_STORE, with the archive at CTXWIRE_ARCHIVE if that is set, as the commands find it."""
        if not (url := os.environ.get("CTXWIRE_STORE")):
            raise InvalidConfig("CTXWIRE_STORE is not set. Set it to redis://localhost, or to sqlite:///ctx.db.")
        return cls.from_url(url, **{"archive": os.environ.get("CTXWIRE_ARCHIVE") or None, **options})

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
        """A handle, with no I/O. With `renew=False` its reads neither keep it in Redis nor bring it back there."""
        check_conversation_id(conversation_id)
        owner = Identity(user_id, tenant_id, app_id, scenario_id, actor_id=actor_id)
        address = Address(owner.tenant_id, owner.user_id, owner.app_id, owner.scenario_id, conversation_id)
        return Conversation(self._site(tenant_id), address, actor_id=actor_id, renew=bool(renew))

    async def conversations(
        self,
        *,
        user_id: str = _ANY,
        tenant_id: str = DEFAULT_TENANT,
        changed_since: datetime | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Listing:
        """A page of a user's conversations or a tenant's, the last changed first.

        Leave `user_id` out for the whole tenant. None raises InvalidInput, since it is what a missing login computes.
        """
        scope = _scope(tenant_id, user_id)
        backend = self._site(tenant_id).backend
        with store_span("list"):
            return await list_conversations(backend, scope, changed_since, limit, cursor, self._timing.now())

    async def export_lines(
        self, *, user_id: str = _ANY, tenant_id: str = _ANY, conversation_id: str = _ANY
    ) -> AsyncIterator[str]:
        """One line of JSON for each conversation that matches: with no argument, for all of every tenant.

        An argument that is None raises InvalidInput. ConversationDamaged is raised only after all the sound ones.
        """
        scope = _scope(DEFAULT_TENANT if tenant_id is _ANY and user_id is not _ANY else tenant_id, user_id)
        wanted_id = _given("conversation_id", conversation_id)
        damaged = []
        # Oldest first, so that they list in the same order after an import.
        for _, stored in sorted([(found.place, found.address) async for found in self._scan(scope)]):
            address = parse_address(stored)
            if wanted_id not in (None, address.conversation_id):
                continue
            try:
                if line := await export_line(self._looking_at(address)._log):
                    yield line
            except ConversationDamaged:
                damaged.append(address.conversation_id)
        if damaged:
            raise ConversationDamaged(
                f"All else is exported, but the store has lost parts of {len(damaged):,}, such as {damaged[0]}."
            )

    async def import_lines(self, lines: Iterable[str | bytes]) -> int:
        """Adds what the store lacks of an export, such as an open file. Returns how many conversations that was."""
        # Imported here, since its models take a while to build.
        from ctxwire.conversation.importing import import_line, parse_line

        if isinstance(lines, str | bytes | os.PathLike):
            raise InvalidInput("import_lines() takes lines, such as an open file, and not a path or one text.")
        imported = 0
        for number, text in enumerate(lines, 1):
            try:
                if text.strip():
                    line = parse_line(text)
                    conversation = self.conversation(**line.model_dump(include=set(Address._fields)))
                    imported += await import_line(conversation._log, line)
            except CtxwireError as error:
                raise type(error)(f"Line {number}: {error} The lines before it are imported.") from error
        return imported

    async def erase_user(self, *, user_id: str, tenant_id: str = DEFAULT_TENANT) -> int:
        """Removes all of a user's conversations and their cached profile from every tier. Returns how many."""
        owner = Identity(user_id, tenant_id)
        return await lifecycle.erase(self._site(tenant_id), owner, None)

    async def invalidate_profile(self, *, user_id: str, tenant_id: str = DEFAULT_TENANT) -> None:
        """Makes the next `load_profile()`, in any process, call the loader."""
        owner = Identity(user_id, tenant_id)
        await self._site(tenant_id).profiles.invalidate(owner)

    async def flush(self) -> None:
        """Returns once the archive has all that any process had written before, and this one's summaries are made."""
        await self._sites[None].background.finish(None)
        for backend in self._tiers:
            await backend.archiver.flush()

    async def sweep(self, *, review: bool = False) -> int:
        """Deletes the archived conversations whose retention is over, as archivers do by themselves. Counts them.

        `review` asks the rule again about those that it has judged before, for when it has become stricter.
        """
        return sum([await backend.sweep(review=review) for backend in self._tiers])

    async def close(self) -> None:
        """Archives this store's writes, and closes its connections. Using it again opens new ones."""
        await self._sites[None].background.finish(self._timing.timeout)
        await asyncio.gather(*(site.backend.close() for site in self._sites.values()))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _site(self, tenant_id: str) -> Site:
        return self._sites.get(tenant_id) or self._sites[None]

    def _sites_in(self, scope: Scope) -> list[Site]:
        return list(self._sites.values()) if scope.tenant_id is None else [self._site(scope.tenant_id)]

    async def _scan(self, scope: Scope) -> AsyncIterator[Found]:
        for site in self._sites_in(scope):
            async for found in site.backend.scan(scope):
                # A server also answers for tenants that share it, or that have been routed away from it.
                if self._site(parse_address(found.address).tenant_id) is site:
                    yield found

    def _named_by(self, token: ContextToken) -> Conversation:
        # A token's claims have been checked already.
        return Conversation(self._site(token.tenant_id), address_of(token), actor_id=token.actor_id, renew=True)

    def _looking_at(self, address: Address) -> Conversation:
        return self.conversation(**address._asdict(), renew=False)

    async def _days_for(self, address: str) -> int | None:
        rule, conversation = self._retention, self._looking_at(parse_address(address))
        try:
            return lifecycle.to_days(await rule(conversation) if callable(rule) else rule)
        except Exception as error:
            message = "The retention rule failed, so the conversation %s is kept for now. %s"
            logger.error(message, conversation.id, with_traceback(error))
            return None


def current_conversation() -> Conversation:
    """The conversation that the current context token names. A handle, with no I/O."""
    context = current_context()
    if context is None or (token := context.token) is None:
        # Where a token is not required, this is the only sign that a caller has dropped it.
        metrics.INJECTIONS.count("handler", "missing")
        raise NoContext(
            "There is no context token. A request needs X-Conversation-Id at the gateway, and ContextMiddleware in "
            "each service. Code outside a request needs use_token() or bind_context()."
        )
    if not isinstance(context.store, Store):
        raise InvalidConfig("current_conversation() needs a Store. Pass store= to the middleware or to use_token().")
    return context.store._named_by(token)


def _places(
    url: str, archive: str | None, tenants: Mapping[str, Mapping[str, str]]
) -> dict[str | None, tuple[str, str | None]]:
    """The two URLs of each routed tenant, and under None those of all others."""
    places: dict[str | None, tuple[str, str | None]] = {None: (url, archive)}
    for tenant, place in tenants.items():
        if not isinstance(tenant, str) or not isinstance(place, Mapping) or set(place) - {"archive"} != {"url"}:
            raise InvalidConfig('tenants must be like {"acme": {"url": "redis://…", "archive": "postgresql://…"}}.')
        places[tenant] = place["url"], place.get("archive")
    pairs = {(identity_of(front), behind and identity_of(behind)) for front, behind in places.values()}
    # An archiver takes all that it finds in its Redis, whoever the tenant is.
    if len(pairs) > len({front for front, _ in pairs}):
        raise InvalidConfig("Tenants that share a Redis must share its archive. Another database number is enough.")
    # A sweep asks only its own Redis whether a conversation is still in use.
    if len(archives := [behind for _, behind in pairs if behind]) > len(set(archives)):
        raise InvalidConfig(
            "Tenants that share an archive must share its Redis. Give each Redis a database of its own."
        )
    return places


def _scope(tenant_id: str, user_id: str) -> Scope:
    return Scope(_given("tenant_id", tenant_id), _given("user_id", user_id))


def _given(what: str, name: str | None) -> str | None:
    """A filter's value, or None if it was left out."""
    if name is _ANY:
        return None
    if name is None:
        raise InvalidInput(f"{what} is None. Pass an id, or leave {what} out to mean all.")
    check_name(what, name)
    return name
