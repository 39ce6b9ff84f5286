"""Where conversations are kept."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Self

from ctxwire.assembly.budget.result_weights import check_weights
from ctxwire.assembly.policies.base import Policy
from ctxwire.assembly.policies.plans import Plan, Plans
from ctxwire.assembly.timeline.extractor import RuleExtractor
from ctxwire.conversation.catalog.erasure import erase
from ctxwire.conversation.catalog.exports import export_line
from ctxwire.conversation.catalog.listing import list_conversations
from ctxwire.conversation.conversation import Conversation, address_of
from ctxwire.conversation.log import lifecycle
from ctxwire.conversation.log.cache import Cache
from ctxwire.conversation.log.entries import Author
from ctxwire.conversation.log.log import Log, LogStore
from ctxwire.conversation.prompts.settings import PromptSettings
from ctxwire.conversation.runtime.background import Background
from ctxwire.conversation.runtime.backlogs import REPORT_EVERY, Backlogs
from ctxwire.conversation.runtime.profiles import ProfileLoader, Profiles
from ctxwire.conversation.runtime.scrubber import Scrubber
from ctxwire.conversation.runtime.tracing import store_span
from ctxwire.conversation.shrink.advisers import Advisers
from ctxwire.conversation.shrink.settings import ShrinkSettings
from ctxwire.conversation.tenants import Tenant, Tenants, Urls, urls_by_tenant
from ctxwire.counting import TokenCounter
from ctxwire.errors import ConversationDamaged, CtxwireError, InvalidConfig, InvalidInput, NoContext
from ctxwire.model.compressors import Compressor, check_compressors
from ctxwire.model.entities import Extractor
from ctxwire.model.header import Listing, Retention
from ctxwire.model.identity import DEFAULT_TENANT, Address, Identity, checked_address
from ctxwire.model.protocols import Embedder, FieldRanker, Summariser
from ctxwire.model.values import check_count, check_name, check_number
from ctxwire.propagation.context import current_context
from ctxwire.redaction.redactor import Redactor
from ctxwire.storage.backend import Clock, Scope, Timing
from ctxwire.storage.naming import parse_address
from ctxwire.storage.opening import identity_of, open_backend, open_tiers
from ctxwire.telemetry import metrics
from ctxwire.telemetry.logs import with_traceback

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

    def __init__(self, tenants: Tenants, retention: Retention | RetentionRule | None, timeout: float) -> None:
        self._tenants = tenants
        self._retention = retention
        self._timeout = timeout
        for backend in tenants.tiers:
            backend.rule = None if retention is None else self._days_for
            backend.archiver.every(REPORT_EVERY, tenants.backlogs.report)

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
        places = urls_by_tenant(Urls(url, archive), tenants or {})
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
        prompts = PromptSettings(
            shrinking=ShrinkSettings(check_compressors(compressors or {}), advisers),
            tool_weights=check_weights(tool_weights or {}),
            plans=Plans(policies),
            extractor=extractor or RuleExtractor(),
            snapshots=snapshots,
            strict_suspension=strict_suspension,
            background=Background(),
        )
        tiers = {
            tenant: open_tiers(
                front, behind, timing, replicas, write_through=write_through is not False, archiver=archiver
            )
            for tenant, (front, behind) in places.items()
            if behind is not None
        }
        cache = Cache(cache_size)
        scrubber = Scrubber(redactor)
        service = service or os.environ.get("OTEL_SERVICE_NAME")
        routed = {}
        for tenant, urls in places.items():
            backend = tiers.get(tenant) or open_backend(urls.store, timing, replicas)
            logs = LogStore(
                backend=backend, cache=cache, scrubber=scrubber, now=timing.now, service=service, lease=lease
            )
            routed[tenant] = Tenant(logs, prompts, Profiles(backend, profile_loader, int(profile_ttl * 1000), scrubber))
        # Every append counts tokens. The vocabulary is slow to load, so start-up pays and not a request.
        TokenCounter().text("")
        # Tenants may share a Redis, whose backlog must count once.
        apart = {identity_of(urls.store): tenant for tenant, urls in places.items()}.values()
        backends = [routed[tenant].logs.backend for tenant in apart]
        archived = [tiers[tenant] for tenant in apart if tenant in tiers]
        backlogs = Backlogs(backends, archived, timing.now, prompts.background)
        return cls(Tenants(routed, list(tiers.values()), backlogs), retention, timeout)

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
        address = checked_address(tenant_id, user_id, app_id, scenario_id, conversation_id)
        if actor_id is not None:
            check_name("actor_id", actor_id)
        return Conversation(self._tenants.named(tenant_id), address, actor_id=actor_id, renew=bool(renew))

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
        backend = self._tenants.named(tenant_id).logs.backend
        with store_span("list"):
            return await list_conversations(backend, scope, changed_since, limit, cursor, self._tenants.now())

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
        for _, stored in sorted([(found.place, found.address) async for found in self._tenants.scan(scope)]):
            address = parse_address(stored)
            if wanted_id not in (None, address.conversation_id):
                continue
            try:
                if line := await export_line(self._tenants.log_to_look_at(address)):
                    yield line
            except ConversationDamaged:
                damaged.append(address.conversation_id)
        if wanted_id is None:
            for tenant in self._tenants.within(scope):
                damaged += ["one whose id is lost too"] * await tenant.logs.backend.count_lost(scope)
        if damaged:
            raise ConversationDamaged(
                f"All else is exported, but the store has lost parts of {len(damaged):,}, such as {damaged[0]}."
            )

    async def import_lines(self, lines: Iterable[str | bytes]) -> int:
        """Adds what the store lacks of an export, such as an open file. Returns how many conversations that was."""
        # Imported here, since its models take a while to build.
        from ctxwire.conversation.catalog.imports import import_line, parse_line

        if isinstance(lines, str | bytes | os.PathLike):
            raise InvalidInput("import_lines() takes lines, such as an open file, and not a path or one text.")
        imported = 0
        for number, text in enumerate(lines, 1):
            try:
                if text.strip():
                    line = parse_line(text)
                    address = checked_address(**line.model_dump(include=set(Address._fields)))
                    log = Log(self._tenants.named(address.tenant_id).logs, address, True, Author)
                    imported += await import_line(log, line)
            except CtxwireError as error:
                raise type(error)(f"Line {number}: {error} The lines before it are imported.") from error
        return imported

    async def erase_user(self, *, user_id: str, tenant_id: str = DEFAULT_TENANT) -> int:
        """Removes all of a user's conversations and their cached profile from every tier. Returns how many."""
        owner = Identity(user_id, tenant_id)
        tenant = self._tenants.named(tenant_id)
        return await erase(tenant.logs, tenant.profiles, owner, None)

    async def invalidate_profile(self, *, user_id: str, tenant_id: str = DEFAULT_TENANT) -> None:
        """Makes the next `load_profile()`, in any process, call the loader."""
        owner = Identity(user_id, tenant_id)
        await self._tenants.named(tenant_id).profiles.invalidate(owner)

    async def flush(self) -> None:
        """Returns once the archive has all that any process had written before, and this one's summaries are made."""
        await self._tenants.prompts.background.finish(None)
        for backend in self._tenants.tiers:
            await backend.archiver.flush()

    async def sweep(self, *, review: bool = False) -> int:
        """Deletes the archived conversations whose retention is over, as archivers do by themselves. Counts them.

        `review` asks the rule again about those that it has judged before, for when it has become stricter.
        """
        return sum([await backend.sweep(review=review) for backend in self._tenants.tiers])

    async def close(self) -> None:
        """Archives this store's writes, and closes its connections. Using it again opens new ones."""
        await self._tenants.prompts.background.finish(self._timeout)
        await asyncio.gather(*(tenant.logs.backend.close() for tenant in self._tenants.routed.values()))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _days_for(self, address: str) -> int | None:
        rule = self._retention
        conversation = self.conversation(**parse_address(address)._asdict(), renew=False)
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
    # A token's claims have been checked already.
    tenant = tenants_of(context.store).named(token.tenant_id)
    return Conversation(tenant, address_of(token), actor_id=token.actor_id, renew=True)


def tenants_of(store: Store) -> Tenants:
    """Opens a store for ctxwire's own programs. No application needs this."""
    return store._tenants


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
