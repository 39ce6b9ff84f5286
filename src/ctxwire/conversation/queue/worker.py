"""Records the events of one Redis stream."""

import asyncio
import logging
import time
from collections import defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from ctxwire.conversation.log.entries import Author
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.queue import envelopes
from ctxwire.conversation.tenants import Tenant
from ctxwire.errors import ConversationDamaged, CtxwireError, StoreUnavailable
from ctxwire.propagation.keyring import Keyring
from ctxwire.storage.backoff import pauses
from ctxwire.storage.names import parse_address
from ctxwire.telemetry.logs import describe

if TYPE_CHECKING:
    from ctxwire.storage.redis.queue import Event, Stream

logger = logging.getLogger("ctxwire")

# A worker takes so many events at a time. That saves round trips, and leaves a burst for others to share.
_BATCH = 32
# An event that so many workers took and did not finish is probably what kills them.
_MOST_DELIVERIES = 5
# A worker polls, since a blocking read would hold up the connection that it shares. Events come in bursts, so it
# looks again soon after the last one.
_FIRST_PAUSE = 0.005
# An event waits at most so many seconds for an idle worker.
_LONGEST_PAUSE = 0.05
# A failure is logged, so the seconds after one also keep an outage from flooding the log.
_AFTER_FAILURE = 1
# Pruning reads the conversation of every dead letter, so it is done only once in so many seconds.
_PRUNE_EVERY = 60


class _Opened(NamedTuple):
    call_order: tuple[int, int]
    event: "Event"
    envelope: envelopes.Envelope


class Worker:
    """Takes events in batches. Each is recorded, put back if the store is down, or else made a dead letter."""

    def __init__(
        self, tenant: Tenant, stream: "Stream", keyring: Keyring, audience: str | None, reclaim_after: float
    ) -> None:
        self._tenant = tenant
        self._stream = stream
        self._keyring = keyring
        self._audience = audience
        self._reclaim_after = reclaim_after
        self._pruned_at = time.monotonic()
        # Until then, it takes over no abandoned event while there are new ones.
        self._new_first_until = 0.0

    async def run(self) -> None:
        """Works until it is cancelled."""
        while True:
            try:
                await self._record_next_batch()
                pause = 0
            except StoreUnavailable as error:
                logger.warning("Tool results wait for the store: %s", error)
                # Otherwise the retries for one shard that is down would starve the rest.
                self._new_first_until = time.monotonic() + _AFTER_FAILURE + self._reclaim_after
                pause = _AFTER_FAILURE
            except Exception:
                # In a server nobody awaits this task, so it would end in silence.
                logger.exception("A worker failed, and goes on.")
                pause = _AFTER_FAILURE
            await asyncio.sleep(pause)

    async def _record_next_batch(self) -> None:
        events, deliveries = await self._wait_for_events()
        if deliveries > _MOST_DELIVERIES:
            for event in events:
                await self._bury(event, f"{_MOST_DELIVERIES} workers took it and did not finish.")
            return

        by_conversation = defaultdict(list)
        for event in events:
            by_conversation[event.address].append(event)
        recordings = [self._record_in_call_order(group) for group in by_conversation.values()]
        # One conversation's failure is raised only once the others are done.
        for error in await asyncio.gather(*recordings, return_exceptions=True):
            if error:
                raise error

    async def _wait_for_events(self) -> tuple[list["Event"], int]:
        """Returns at least one event, and how often these have been taken now."""
        backoff = pauses(_FIRST_PAUSE, _LONGEST_PAUSE)
        while True:
            await self._prune_if_due()
            only_new = time.monotonic() < self._new_first_until
            events, deliveries = await self._stream.take(_BATCH, None if only_new else self._reclaim_after)
            if events:
                return events, deliveries
            self._new_first_until = 0
            await asyncio.sleep(next(backoff))

    async def _record_in_call_order(self, events: list["Event"]) -> None:
        """Records the events of one conversation."""
        try:
            readable = []
            for event in events:
                opened = await self._open(event)
                if opened:
                    readable.append(opened)
            for opened in sorted(readable, key=lambda opened: opened.call_order):
                await self._record(opened.event, opened.envelope)
        except StoreUnavailable:
            # An outage is no fault of theirs, so this delivery does not count.
            for event in events:
                await self._stream.settle("postpone", event)
            raise

    async def _open(self, event: "Event") -> _Opened | None:
        """Reads the event's body. If that is unreadable, it makes the event a dead letter and returns None."""
        body = await self._stream.body(event)
        try:
            envelope = await envelopes.unseal(body or b"")
            return _Opened(envelopes.call_order(envelope), event, envelope)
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
            reason = str(error) if isinstance(error, CtxwireError) else repr(error)
            await self._bury(event, reason, logged=describe(error))
        else:
            await self._stream.settle("finish", event)

    async def _bury(self, event: "Event", reason: str, logged: str | None = None) -> None:
        """Makes the event a dead letter. `logged` is for the log, in place of a reason that may quote content."""
        if await self._stream.settle("bury", event, reason):
            logger.error("The tool result %s is a dead letter: %s", event.id, logged or reason)

    async def _prune_if_due(self) -> None:
        """Discards the dead letters whose conversation is gone, so that expiry reaches them too."""
        if time.monotonic() - self._pruned_at < _PRUNE_EVERY:
            return
        self._pruned_at = time.monotonic()
        async for event in self._stream.dead():
            log = Log(self._tenant.logs, parse_address(event.address), renew=False, author=Author)
            with suppress(ConversationDamaged):
                if await log.head() is None:
                    await self._stream.settle("discard", event)
                    logger.warning("Discarded the dead letter %s, whose conversation is gone.", event.id)
