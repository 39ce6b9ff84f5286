"""Records the events of one Redis stream."""

import asyncio
import logging
import time
from collections import defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING

from ctxwire.conversation.log.entries import Author
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.queue import envelopes
from ctxwire.conversation.tenants import Tenant
from ctxwire.errors import ConversationDamaged, CtxwireError, StoreUnavailable
from ctxwire.propagation.keyring import Keyring
from ctxwire.storage.naming import parse_address
from ctxwire.telemetry.logs import describe

if TYPE_CHECKING:
    from ctxwire.storage.redis.queue import Event, Stream

logger = logging.getLogger("ctxwire")

_BATCH, _MOST_DELIVERIES = 32, 5
# It polls, since a blocking read would hold up the connection that it shares.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _AFTER_FAILURE = 0.005, 0.05, 1
_PRUNE_EVERY = 60


class Worker:
    def __init__(
        self, tenant: Tenant, stream: "Stream", keyring: Keyring, audience: str | None, reclaim_after: float
    ) -> None:
        self._tenant = tenant
        self._stream = stream
        self._keyring, self._audience, self._reclaim_after = keyring, audience, reclaim_after
        self._new_first_until = 0.0

    async def run(self) -> None:
        pause, pruned_at = _SHORTEST_PAUSE, time.monotonic()
        while True:
            try:
                if time.monotonic() - pruned_at >= _PRUNE_EVERY:
                    pruned_at = time.monotonic()
                    await self._prune()
                pause = 0 if await self._work() else min(max(2 * pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            except StoreUnavailable as error:
                logger.warning("Tool results wait for the store: %s", error)
                # Or the retries for one shard that is down would starve the rest.
                self._new_first_until = time.monotonic() + _AFTER_FAILURE + self._reclaim_after
                pause = _AFTER_FAILURE
            except Exception:
                # In a server nobody awaits this task, so it would end in silence.
                logger.exception("A worker failed, and goes on.")
                pause = _AFTER_FAILURE
            await asyncio.sleep(pause)

    async def _work(self) -> bool:
        only_new = time.monotonic() < self._new_first_until
        events, deliveries = await self._stream.take(_BATCH, None if only_new else self._reclaim_after)
        if not events:
            self._new_first_until = 0
        by_conversation = defaultdict(list)
        for event in events:
            if deliveries > _MOST_DELIVERIES:
                await self._bury(event, f"{_MOST_DELIVERIES} workers took it and did not finish.")
            else:
                by_conversation[event.address].append(event)
        for outcome in await asyncio.gather(*map(self._record_all, by_conversation.values()), return_exceptions=True):
            if outcome:
                raise outcome
        return bool(events)

    async def _record_all(self, events: list["Event"]) -> None:
        """Of one conversation."""
        try:
            opened = [found for event in events if (found := await self._open(event))]
            for _, event, envelope in sorted(opened, key=lambda found: found[0]):
                await self._record(event, envelope)
        except StoreUnavailable:
            # No fault of theirs, so it does not count as a delivery.
            for event in events:
                await self._stream.settle("postpone", event)
            raise

    async def _open(self, event: "Event") -> tuple[tuple[int, int], "Event", envelopes.Envelope] | None:
        body = await self._stream.body(event)
        try:
            envelope = await envelopes.unseal(body or b"")
            return envelopes.call_order(envelope), event, envelope
        except Exception as error:
            # If another worker has recorded it meanwhile, there is nothing left to bury.
            await self._bury(event, f"Its body cannot be read: {type(error).__name__}.")
            return None

    async def _record(self, event: "Event", envelope: envelopes.Envelope) -> None:
        try:
            address = parse_address(event.address)
            await envelopes.record(self._tenant, address, envelope, event.published, self._keyring, self._audience)
        except Exception as error:
            # Waiting helps with an outage, but not with a conversation that has lost a part.
            if isinstance(error, StoreUnavailable) and not isinstance(error, ConversationDamaged):
                raise
            await self._bury(event, str(error) if isinstance(error, CtxwireError) else repr(error), describe(error))
        else:
            await self._stream.settle("finish", event)

    async def _bury(self, event: "Event", reason: str, logged: str | None = None) -> None:
        if await self._stream.settle("bury", event, reason):
            logger.error("The tool result %s is a dead letter: %s", event.id, logged or reason)

    async def _prune(self) -> None:
        """So that expiry reaches dead letters too."""
        async for event in self._stream.dead():
            with suppress(ConversationDamaged):
                if await Log(self._tenant.logs, parse_address(event.address), False, Author).head() is None:
                    await self._stream.settle("discard", event)
                    logger.warning("Discarded the dead letter %s, whose conversation is gone.", event.id)
