"""Where conversations are kept."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Self

from ctxwire.assembly.policies.base import Policy
from ctxwire.assembly.policies.plans import Plan, Plans, check_weights
from ctxwire.assembly.timeline.extractor import RuleExtractor
from ctxwire.conversation.catalog.bulk_export import export_all
from ctxwire.conversation.catalog.erasure import erase
from ctxwire.conversation.catalog.listing import list_conversations
from ctxwire.conversation.conversation import Conversation
from ctxwire.conversation.log import lifecycle
from ctxwire.conversation.log.cache import Cache
from ctxwire.conversation.log.log import LogStore
from ctxwire.conversation.prompts.settings import PromptSettings
from ctxwire.conversation.runtime.background import Background
from ctxwire.conversation.runtime.backlogs import REPORT_EVERY, Backlogs
from ctxwire.conversation.runtime.hub import Hub
from ctxwire.conversation.runtime.profiles import ProfileLoader, Profiles
from ctxwire.conversation.runtime.scrubber import Scrubber
from ctxwire.conversation.runtime.tracing import store_span
from ctxwire.conversation.shrink.advisers import Advisers
from ctxwire.conversation.shrink.settings import ShrinkSettings
from ctxwire.conversation.tenants import Tenant, Tenants, Urls, urls_by_tenant
from ctxwire.counting import TokenCounter
from ctxwire.errors import InvalidConfig, InvalidInput, NoContext
from ctxwire.model.compressors import Compressor, check_compressors
from ctxwire.model.entities import Extractor
from ctxwire.model.header import Listing, Retention
from ctxwire.model.identity import DEFAULT_TENANT, Identity, checked_address
from ctxwire.model.protocols import Embedder, FieldRanker, Summariser
from ctxwire.model.values import check_count, check_name, check_number
from ctxwire.propagation.context import current_context
from ctxwire.propagation.token import address_of
from ctxwire.redaction.redactor import Redactor
from ctxwire.storage.backend import Clock, Scope, Timing
from ctxwire.storage.factory import identity_of, open_backend, open_tiers
from ctxwire.storage.names import parse_address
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
    """Where conversations are kept. Make one with `Store.from_url` or `Store.from_env`.

    It connects at first use, from whichever event loop calls it. Use it with `async with`, or call `close()`.
    """

    def __init__(self, tenants: Tenants, retention: Retention | RetentionRule | None, timeout: float) -> None:
        self._tenants = tenants
        self._retention = retention
        self._timeout = timeout
        for backend in tenants.tiers:
            backend.retention_rule = None if retention is None else self._days_for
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
        """Returns a store on Redis or SQLite. It does no I/O. Durations are in seconds.

        Args:
            url: A URL such as "redis://localhost" or "sqlite:///ctx.db".
            archive: The URL of a PostgreSQL or SQLite database that keeps what Redis holds.
            write_through: Whether a write waits for the archive. With an archive, it does unless this is False.
            archiver: Whether this process does the archive's background work.
            replicas: How many replicas a write waits for. With no archive, it waits for one if there is one.
            tenants: The servers of tenants that have their own, as {"acme": {"url": ..., "archive": ...}}.
            ttl: How long an idle conversation stays. With no archive it stays for good, and with one it leaves Redis
                after a day.
            suspend_after: How long a conversation is idle before it is suspended.
            strict_suspension: Whether `assemble` refuses a suspended conversation.
            retention: The days to keep a conversation after its last write, or an async function that says so for each.
            redactor: Removes personal data before anything is stored.
            service: The name that each entry records. It defaults to OTEL_SERVICE_NAME.
            lease: How long the turn of a holder that has died lasts.
            timeout: How long a call is retried before it raises StoreUnavailable.
            cache_size: The bytes of messages that this process keeps in memory.
            profile_loader: An async function from an Identity to that user's profile.
            profile_ttl: How long a loaded profile is cached.
            compressors: Your own compressors, by tool or by content type.
            tool_weights: How much of a shared budget each tool's results get.
            policies: Named policies or plans, among which conversations are divided.
            extractor: Finds entities and intents in messages.
            snapshots: How many prompts of each conversation are kept on record.
            field_ranker: A model that says which fields of a tool result matter.
            summariser: A model that summarises conversations and tool results.
            embedder: A model that compares texts by meaning.
            model_timeout: How long a prompt waits for any of those three.
            clock: A clock for tests.

        Raises:
            InvalidConfig: A setting has the wrong form, or two do not go together.
        """
        _check_durations(
            ttl=ttl,
            suspend_after=suspend_after,
            lease=lease,
            profile_ttl=profile_ttl,
            timeout=timeout,
            model_timeout=model_timeout,
        )
        if timeout > _LONGEST_TIMEOUT:
            raise InvalidConfig(f"timeout must be at most {_LONGEST_TIMEOUT} seconds.")
        if replicas is not None:
            check_count("replicas", replicas, error=InvalidConfig)
        check_count("cache_size", cache_size, error=InvalidConfig)
        check_count("snapshots", snapshots, error=InvalidConfig)
        _check_helpers(extractor, redactor)
        days = None if retention is None or callable(retention) else lifecycle.to_days(retention, InvalidConfig)
        places = urls_by_tenant(Urls(url, archive), tenants or {})
        has_archive = [urls.archive is not None for urls in places.values()]
        if write_through and not all(has_archive):
            raise InvalidConfig("write_through=True needs an archive, also for each of `tenants`.")
        if callable(retention) and not any(has_archive):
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
        waits = write_through is not False
        tiers = {
            tenant: open_tiers(urls.store, urls.archive, timing, replicas, write_through=waits, archiver=archiver)
            for tenant, urls in places.items()
            if urls.archive is not None
        }
        cache = Cache(cache_size)
        scrubber = Scrubber(redactor)
        service = service or os.environ.get("OTEL_SERVICE_NAME")
        routed = {}
        for tenant, urls in places.items():
            backend = tiers.get(tenant) or open_backend(urls.store, timing, replicas)
            logs = LogStore(
                backend=backend,
                cache=cache,
                scrubber=scrubber,
                now=timing.now,
                service=service,
                lease=lease,
                hub=Hub(backend.live),
                answers=Background(),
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
        """Returns the store at CTXWIRE_STORE, with the archive at CTXWIRE_ARCHIVE if that is set.

        `options` are those of `from_url`. It raises InvalidConfig if CTXWIRE_STORE is not set.
        """
        url = os.environ.get("CTXWIRE_STORE")
        if not url:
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
        """Returns a handle on a conversation, with no I/O. In a request, use `current_conversation()`.

        Args:
            conversation_id: The id that the client gave it.
            user_id: Its owner.
            tenant_id: The owner's tenant.
            app_id: The app that it belongs to, if conversations are kept apart by app.
            scenario_id: The same for a scenario.
            actor_id: Someone else who writes for the owner, such as a human agent.
            renew: Whether a read keeps the conversation alive, and brings it back into Redis.

        Raises:
            InvalidInput: An id has the wrong form.
        """
        address = checked_address(tenant_id, user_id, app_id, scenario_id, conversation_id)
        if actor_id is not None:
            check_name("actor_id", actor_id)
        return Conversation(self._tenants.named(tenant_id), address, actor_id=actor_id, renew=bool(renew))

    async def conversations(
        self,
        *,
        user_id: str = _ANY,
        tenant_id: str = DEFAULT_TENANT,
        label: str | None = None,
        changed_since: datetime | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Listing:
        """Returns a page of conversations, the last changed first. Children are not listed.

        Args:
            user_id: Their owner. Leave it out for the whole tenant.
            tenant_id: The owner's tenant.
            label: Return only those that have this label.
            changed_since: Return only those that have changed since then.
            limit: The size of the page, up to 1,000.
            cursor: The `cursor` of the page before.

        Raises:
            InvalidInput: An id is None, which is what a missing login computes, or an argument has the wrong form.
        """
        scope = _scope(tenant_id, user_id)
        logs = self._tenants.named(tenant_id).logs
        with store_span("list"):
            return await list_conversations(logs, scope, changed_since, label, limit, cursor)

    async def export_lines(
        self, *, user_id: str = _ANY, tenant_id: str = _ANY, conversation_id: str = _ANY
    ) -> AsyncIterator[str]:
        """Yields one line of JSON for each conversation that matches. With no argument, that is all of every tenant.

        A conversation's children match with it.

        Raises:
            InvalidInput: An argument is None.
            ConversationDamaged: The store has lost a part of some. All the others are yielded first.
        """
        scope = _scope(DEFAULT_TENANT if tenant_id is _ANY and user_id is not _ANY else tenant_id, user_id)
        async for line in export_all(self._tenants, scope, _given("conversation_id", conversation_id)):
            yield line

    async def import_lines(self, lines: Iterable[str | bytes]) -> int:
        """Adds what the store lacks of an export, such as an open file, and returns how many conversations that was.

        Raises:
            InvalidInput: A line is not of an export. The lines before it are imported.
            VersionConflict: The store has another conversation under a line's ids.
        """
        # Imported here, since its models take a while to build.
        from ctxwire.conversation.catalog.imports import import_all

        if isinstance(lines, str | bytes | os.PathLike):
            raise InvalidInput("import_lines() takes lines, such as an open file, and not a path or one text.")
        return await import_all(self._tenants, lines)

    async def erase_user(self, *, user_id: str, tenant_id: str = DEFAULT_TENANT) -> int:
        """Removes all of a user's conversations and their cached profile from every tier, and returns how many.

        From then on, a write under a context token that was minted before this call raises ConversationNotFound.
        """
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
        """Deletes the archived conversations whose retention is over, as archivers do, and returns how many.

        `review` asks the rule again about those that it has judged before, for when it has become stricter.
        """
        return sum([await backend.sweep(review=review) for backend in self._tenants.tiers])

    async def close(self) -> None:
        """Archives this store's writes, ends its followers, and closes its connections. Using it again opens new ones.

        An answer in the background gets the store's `timeout` to end, and is then stored as incomplete.
        """
        for tenant in self._tenants.routed.values():
            await tenant.logs.answers.finish(self._timeout)
            await tenant.logs.hub.close()
        await self._tenants.prompts.background.finish(self._timeout)
        await asyncio.gather(*(tenant.logs.backend.close() for tenant in self._tenants.routed.values()))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _days_for(self, address: str) -> int | None:
        rule = self._retention
        conversation = self.conversation(**parse_address(address).root._asdict(), renew=False)
        try:
            return lifecycle.to_days(await rule(conversation) if callable(rule) else rule)
        except Exception as error:
            message = "The retention rule failed, so the conversation %s is kept for now. %s"
            logger.error(message, conversation.id, with_traceback(error))
            return None


def current_conversation() -> Conversation:
    """Returns a handle on the conversation that the current context token names, with no I/O.

    Raises:
        NoContext: There is no context token.
        InvalidConfig: The middleware or `use_token()` was given no store.
    """
    context = current_context()
    token = context.token if context else None
    if context is None or token is None:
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
    return store._tenants  # noqa: SLF001


def _check_durations(*, ttl: float | None, **others: float) -> None:
    given = others if ttl is None else {"ttl": ttl, **others}
    for name, seconds in given.items():
        check_number(name, seconds, least=0.001, error=InvalidConfig)
        if seconds > _CENTURY:
            raise InvalidConfig(f"{name} must be at most 100 years, which is {_CENTURY} seconds.")


def _check_helpers(extractor: Extractor | None, redactor: Redactor | None) -> None:
    methods = [getattr(extractor, name, None) for name in ("entities", "intent")]
    if extractor is not None and not all(map(callable, methods)):
        raise InvalidConfig("extractor must have the methods entities() and intent(), as RuleExtractor has.")
    if not isinstance(redactor, Redactor | None):
        raise InvalidConfig("redactor must be a Redactor, such as Redactor().")


def _scope(tenant_id: str, user_id: str) -> Scope:
    return Scope(_given("tenant_id", tenant_id), _given("user_id", user_id))


def _given(what: str, name: str | None) -> str | None:
    """Returns a filter's value, or None if it was left out."""
    if name is _ANY:
        return None
    if name is None:
        raise InvalidInput(f"{what} is None. Pass an id, or leave {what} out to mean all.")
    check_name(what, name)
    return name
