"""Tool results as events: a service publishes one and goes on, and a worker records it."""

import asyncio
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from ctxwire.conversation.conversation import address_of
from ctxwire.conversation.log.entries import minted_at, to_datetime
from ctxwire.conversation.queue import envelopes
from ctxwire.conversation.queue.worker import Worker
from ctxwire.conversation.runtime.tracing import store_span
from ctxwire.conversation.store import Store, tenants_of
from ctxwire.conversation.tools import result_parts
from ctxwire.errors import BacklogFull, InvalidConfig, InvalidToken, NoContext
from ctxwire.model.identity import Identity
from ctxwire.model.messages import ResultStatus
from ctxwire.model.tools import ToolCall
from ctxwire.model.values import check_count, check_number
from ctxwire.propagation.context import current_token
from ctxwire.propagation.keyring import Keyring, given_or_from_env
from ctxwire.propagation.token import DEFAULT_LEEWAY, has_expired
from ctxwire.storage.naming import address_text, parse_address
from ctxwire.storage.opening import open_stream

if TYPE_CHECKING:
    from ctxwire.storage.redis.queue import Event, Stream


@dataclass(frozen=True, slots=True, kw_only=True)
class DeadLetter:
    """An event that could not be recorded. Its result is kept until it is retried or discarded."""

    id: str
    conversation_id: str
    owner: Identity
    published_at: datetime
    reason: str


class ResultQueue:
    """In the store's Redis, and a routed tenant's in its own. Dead letters count towards both limits."""

    def __init__(self, store: Store, *, max_events: int = 100_000, max_bytes: int = 256 * 2**20) -> None:
        check_count("max_events", max_events, error=InvalidConfig)
        check_count("max_bytes", max_bytes, error=InvalidConfig)
        if not isinstance(store, Store):
            raise InvalidConfig("ResultQueue takes a Store, such as Store.from_url(url).")
        self._tenants = tenants_of(store).routed
        self._limits = max_events, max_bytes
        self._backlogs = tenants_of(store).backlogs
        self._streams: dict[str | None, Stream] = {}
        for tenant_id, tenant in self._tenants.items():
            if (stream := open_stream(tenant.logs.backend)) is None:
                raise InvalidConfig("A ResultQueue needs a store on Redis. On SQLite, use add_tool_result().")
            self._streams[tenant_id] = stream

    async def publish(
        self,
        call: ToolCall | str,
        result: object,
        *,
        status: ResultStatus = "success",
        duration: float | None = None,
        content_type: str | None = None,
        transient: bool = False,
        transient_budget: int = 1000,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> str:
        """Like `add_tool_result` on the current conversation, but returns the event's id as soon as it is queued."""
        if (token := current_token()) is None:
            raise NoContext("publish() needs a context token, which names the conversation and vouches for the event.")
        if has_expired(token, DEFAULT_LEEWAY):
            raise InvalidToken("The context token has expired, so no worker would accept this. Use add_tool_result().")
        tenant = token.tenant_id if token.tenant_id in self._tenants else None
        event_id, address = secrets.token_hex(12), address_text(address_of(token))
        details = result_parts.check_details(call, status, duration, content_type, transient, metadata)
        key = f"event:{event_id}" if key is None else key
        body = await envelopes.seal(self._tenants[tenant].logs, result, details, transient_budget, key)
        with store_span("publish", token.conversation_id):
            is_queued = await self._streams[tenant].publish(event_id, address, body, *self._limits)
            if is_queued and (token_time := minted_at(token)) is not None:
                await self._streams[tenant].withdraw_if_erased(event_id, address, token_time)
        # With no worker running, nobody else would.
        self._backlogs.report_if_due()
        if not is_queued:
            raise BacklogFull(
                "The queue would pass {:,} events or {:,} bytes. Start a worker, or clear its dead letters.".format(
                    *self._limits
                )
            )
        return event_id

    async def work(
        self, keyring: Keyring | None = None, *, audience: str | None = None, reclaim_after: float = 30
    ) -> None:
        """Records events until it is cancelled. It takes over those that another has held for `reclaim_after`."""
        keyring = given_or_from_env(keyring)
        check_number("reclaim_after", reclaim_after, least=0.001, error=InvalidConfig)
        async with asyncio.TaskGroup() as workers:
            workers.create_task(self._backlogs.keep_reporting())
            for tenant, stream in self._streams.items():
                workers.create_task(Worker(self._tenants[tenant], stream, keyring, audience, reclaim_after).run())

    async def backlog(self) -> int:
        """The events that are waiting or being recorded."""
        return sum([await stream.waiting() for stream in self._streams.values()])

    async def dead_letters(self) -> list[DeadLetter]:
        return [_describe(event) for _, event in await self._dead()]

    async def retry(self, *ids: str) -> int:
        """Queues these dead letters again, with the time of their publishing. Returns how many it found."""
        return await self._settle("retry", ids)

    async def discard(self, *ids: str) -> int:
        """Deletes these dead letters. Returns how many it found."""
        return await self._settle("discard", ids)

    async def _settle(self, action: Literal["retry", "discard"], ids: tuple[str, ...]) -> int:
        wanted = set(ids)
        return sum([await stream.settle(action, event) for stream, event in await self._dead() if event.id in wanted])

    async def _dead(self) -> list[tuple["Stream", "Event"]]:
        return [(stream, event) for stream in self._streams.values() async for event in stream.dead()]


def _describe(event: "Event") -> DeadLetter:
    address = parse_address(event.address)
    return DeadLetter(
        id=event.id,
        conversation_id=address.conversation_id,
        owner=address.owner,
        published_at=to_datetime(1000 * event.published),
        reason=event.reason,
    )
