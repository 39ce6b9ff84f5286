"""Carries tool results as events: a service publishes one and goes on, and a worker records it."""

import asyncio
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from ctxwire.conversation.log.entries import minted_at, to_datetime
from ctxwire.conversation.queue import envelopes
from ctxwire.conversation.queue.worker import Worker
from ctxwire.conversation.runtime.tracing import store_span
from ctxwire.conversation.store import Store, tenants_of
from ctxwire.conversation.tools import result_parts
from ctxwire.errors import BacklogFull, InvalidConfig, InvalidToken, NoContext
from ctxwire.formats.tool_calls import ToolCall
from ctxwire.model.identity import Identity
from ctxwire.model.messages import ResultStatus
from ctxwire.model.values import check_count, check_number
from ctxwire.propagation.context import current_token
from ctxwire.propagation.keyring import Keyring, given_or_from_env
from ctxwire.propagation.token import DEFAULT_LEEWAY, address_of, has_expired
from ctxwire.storage.factory import open_stream
from ctxwire.storage.names import address_text, parse_address

if TYPE_CHECKING:
    from ctxwire.storage.redis.queue import Event, Stream

# Redis counts how long an event has been held in whole milliseconds.
_SHORTEST_RECLAIM = 0.001


@dataclass(frozen=True, slots=True, kw_only=True)
class DeadLetter:
    """A dead letter is an event that could not be recorded. Its result is kept until it is retried or discarded.

    `id` is what `publish` returned, and what `retry` and `discard` take. `conversation_id` and `owner` say where the
    result belongs, `published_at` when it was queued, and `reason` why it was not recorded.
    """

    id: str
    conversation_id: str
    owner: Identity
    published_at: datetime
    reason: str


class ResultQueue:
    """Queues tool results in the store's Redis, for a worker to record. A routed tenant's go to its own Redis.

    `max_events` and `max_bytes` limit what each Redis holds, and dead letters count towards both.
    Raises InvalidConfig if the store is not on Redis.
    """

    def __init__(self, store: Store, *, max_events: int = 100_000, max_bytes: int = 256 * 2**20) -> None:
        check_count("max_events", max_events, error=InvalidConfig)
        check_count("max_bytes", max_bytes, error=InvalidConfig)
        if not isinstance(store, Store):
            raise InvalidConfig("ResultQueue takes a Store, such as Store.from_url(url).")
        self._max_events = max_events
        self._max_bytes = max_bytes
        tenants = tenants_of(store)
        self._backlogs = tenants.backlogs
        # Both are by tenant id. Under None is what all tenants without a Redis of their own share.
        self._tenants = tenants.routed
        self._streams: dict[str | None, Stream] = {}
        for tenant_id, tenant in self._tenants.items():
            stream = open_stream(tenant.logs.backend)
            if stream is None:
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
        """Queues a result for the current conversation, and returns the event's id without waiting for a worker.

        The arguments are those of `Conversation.add_tool_result`. Raises NoContext if there is no context token,
        InvalidToken if it has expired, ConversationNotFound if the conversation was erased since it was minted, and
        BacklogFull if the queue is at one of its limits.
        """
        token = current_token()
        if token is None:
            raise NoContext("publish() needs a context token, which names the conversation and vouches for the event.")
        if has_expired(token, DEFAULT_LEEWAY):
            raise InvalidToken("The context token has expired, so no worker would accept this. Use add_tool_result().")
        route = token.tenant_id if token.tenant_id in self._tenants else None
        stream = self._streams[route]
        address = address_text(address_of(token))
        event_id = secrets.token_hex(12)
        if key is None:
            key = f"event:{event_id}"
        details = result_parts.check_details(call, status, duration, content_type, transient, metadata)
        body = await envelopes.seal(self._tenants[route].logs, result, details, transient_budget, key)

        with store_span("publish", token.conversation_id):
            is_queued = await stream.publish(event_id, address, body, self._max_events, self._max_bytes)
            token_time = minted_at(token)
            if is_queued and token_time is not None:
                await stream.withdraw_if_erased(event_id, address, token_time)
        # If no worker is running, nobody else reports the backlog.
        self._backlogs.report_if_due()
        if not is_queued:
            raise BacklogFull(
                f"The queue would pass {self._max_events:,} events or {self._max_bytes:,} bytes. "
                "Start a worker, or clear its dead letters."
            )
        return event_id

    async def work(
        self, keyring: Keyring | None = None, *, audience: str | None = None, reclaim_after: float = 30
    ) -> None:
        """Records events until it is cancelled. Any number of workers may run at once.

        Each event's context token is verified with `keyring`, by default that of CTXWIRE_KEYS, and for `audience`.
        An event that another worker has held for `reclaim_after` seconds is taken over.
        """
        keyring = given_or_from_env(keyring)
        check_number("reclaim_after", reclaim_after, least=_SHORTEST_RECLAIM, error=InvalidConfig)
        async with asyncio.TaskGroup() as workers:
            workers.create_task(self._backlogs.keep_reporting())
            for route, stream in self._streams.items():
                worker = Worker(self._tenants[route], stream, keyring, audience, reclaim_after)
                workers.create_task(worker.run())

    async def backlog(self) -> int:
        """Counts the events that are waiting or being recorded."""
        return sum([await stream.count_waiting() for stream in self._streams.values()])

    async def dead_letters(self) -> list[DeadLetter]:
        """Returns the events that could not be recorded, each with its reason."""
        return [_to_dead_letter(event) for _, event in await self._dead_events()]

    async def retry(self, *ids: str) -> int:
        """Queues these dead letters again, with the time of their publishing. Returns how many it found."""
        return await self._settle("retry", ids)

    async def discard(self, *ids: str) -> int:
        """Deletes these dead letters. Returns how many it found."""
        return await self._settle("discard", ids)

    async def _settle(self, action: Literal["retry", "discard"], ids: tuple[str, ...]) -> int:
        wanted = set(ids)
        settled = 0
        for stream, event in await self._dead_events():
            if event.id in wanted and await stream.settle(action, event):
                settled += 1
        return settled

    async def _dead_events(self) -> list[tuple["Stream", "Event"]]:
        return [(stream, event) for stream in self._streams.values() async for event in stream.dead()]


def _to_dead_letter(event: "Event") -> DeadLetter:
    address = parse_address(event.address)
    return DeadLetter(
        id=event.id,
        conversation_id=address.conversation_id,
        owner=address.owner,
        published_at=to_datetime(1000 * event.published),
        reason=event.reason,
    )
