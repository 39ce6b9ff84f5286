"""Brings the archive up to date with Redis, and Redis with the archive where it has rolled back."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import TypeVar

from ctxwire.errors import ConversationDamaged, StoreUnavailable
from ctxwire.model import limits
from ctxwire.model.identity import Address
from ctxwire.storage.naming import parse_address
from ctxwire.storage.records import WRITE_ID_LENGTH
from ctxwire.storage.tiers.archive import Archive
from ctxwire.storage.tiers.redis_tier import RedisTier
from ctxwire.storage.tiers.transfers import Backlog, Verdict

T = TypeVar("T")

logger = logging.getLogger("ctxwire")

# Bounds on one transaction, which its conversations share.
_CONVERSATIONS = 100
_ENTRIES = 4000
_BYTES = 16 * 2**20
# In a saturated process a round mostly waits for the event loop and the GIL, so several run side by side.
_ROUNDS_AT_ONCE = 4
# Bounds on one script, during which Redis serves nobody else.
_ENTRIES_PER_CALL = 1000
_RETRY_BROKEN_AFTER = 60_000
_MOST_SETBACKS = 20


@dataclass(slots=True)
class Synced:
    """The ids of the writes that were archived where Redis has them, and the conversations that failed."""

    writes: set[str] = field(default_factory=set)
    failures: dict[str, StoreUnavailable] = field(default_factory=dict)
    # Of those whose start the archive has lost.
    broken: dict[str, Address] = field(default_factory=dict)

    def check(self) -> None:
        for failure in self.failures.values():
            raise failure


@dataclass(slots=True)
class _Progress:
    # The version at first sight, so that a conversation that keeps growing still comes to an end.
    goal: int | None = None
    setbacks: int = 0


class Syncer:
    """Safe beside any number of others, and at whatever point it is killed."""

    def __init__(self, hot: RedisTier, archive: Archive) -> None:
        self._hot = hot
        self._archive = archive

    async def sync(self, names: Collection[str]) -> Synced:
        synced, waiting = Synced(), {name: _Progress() for name in names}
        queue = list(waiting)

        async def work_off() -> None:
            while batch := queue[:_CONVERSATIONS]:
                del queue[:_CONVERSATIONS]
                try:
                    queue.extend(await self._round({name: waiting[name] for name in batch}, synced))
                except StoreUnavailable as error:
                    # The archive is away, so the others would only wait as long again.
                    synced.failures.update(dict.fromkeys(batch + queue, error))
                    queue.clear()

        if len(queue) <= _CONVERSATIONS:
            await work_off()
        else:
            await asyncio.gather(*(work_off() for _ in range(_ROUNDS_AT_ONCE)))
        return synced

    async def _round(self, batch: dict[str, _Progress], synced: Synced) -> list[str]:
        """Returns the names that need another round."""

        async def for_one(name: str, work: Callable[..., Awaitable[T]], *arguments: object) -> T | None:
            try:
                return await work(*arguments)
            except StoreUnavailable as error:
                synced.failures[name] = error
                return None

        erasures = await self._archive.erasures(batch)
        entries, size = min(_ENTRIES // len(batch), _ENTRIES_PER_CALL), _BYTES // len(batch)
        found = await asyncio.gather(*(for_one(name, self._hot.backlog, name, entries, size) for name in batch))
        # One write is never split, so large ones can pass their share. Those that do not fit wait for the next round.
        backlogs, later, total = [], [], 0
        for backlog in filter(None, found):
            if total < _BYTES:
                backlogs.append(backlog)
                total += sum(commit.effects["size"] for commit in backlog.commits)
            else:
                later.append(backlog.name)
        if not backlogs:
            return []

        verdicts = await self._archive.absorb(backlogs, erasures)
        unfinished = await asyncio.gather(
            *(
                for_one(backlog.name, self._settle, backlog, verdict, batch[backlog.name], synced)
                for backlog, verdict in zip(backlogs, verdicts, strict=True)
            )
        )
        return later + [backlog.name for backlog, more in zip(backlogs, unfinished, strict=True) if more]

    async def _settle(self, backlog: Backlog, verdict: Verdict, progress: _Progress, synced: Synced) -> bool:
        """Tells Redis the verdict. Returns whether the conversation needs another round."""
        outcome: str = verdict.outcome
        progress.goal = progress.goal or backlog.head["version"]
        if verdict.head:
            synced.writes.update(commit.tip.id[:WRITE_ID_LENGTH] for commit in backlog.commits)
            if (outcome := await self._hot.confirm(backlog, verdict.head)) == "ok":
                return backlog.tip.version < min(progress.goal, backlog.head["version"])

        if outcome == "erased":
            await self._hot.drop(backlog.name, incarnations=[backlog.head["incarnation"]])
        elif outcome == "diverged":
            await self._merge(backlog)
        elif outcome == "behind" and backlog.since != backlog.base:
            logger.warning("The archive has lost entries of the conversation %s. Sending them again.", backlog.name)
            await self._hot.distrust(backlog.name, backlog.head, resend=True)
        elif outcome == "behind":
            await self._hot.distrust(backlog.name, backlog.head, delay=_RETRY_BROKEN_AFTER)
            address = synced.broken[backlog.name] = parse_address(backlog.address)
            named = ", ".join(f"{part} {value!r}" for part, value in address._asdict().items() if value)
            raise ConversationDamaged(
                f"The archive lacks the start of a conversation, and that start has left Redis: {named}. "
                "Check the archive's URL, restore it from a backup, or erase the conversation."
            )
        progress.setbacks += 1
        if progress.setbacks > _MOST_SETBACKS:
            raise StoreUnavailable(f"The conversation {backlog.name} kept changing while it was being archived.")
        return True

    async def _merge(self, seen: Backlog) -> None:
        """Puts all that Redis has after the archive's own entries. The next access restores the result."""
        name = seen.name
        await self._hot.distrust(name, seen.head)
        erasures = await self._archive.erasures([name])
        whole = await self._hot.backlog(name, limits.CONVERSATION_ENTRIES, limits.CONVERSATION_BYTES)
        if whole is None or whole.head["incarnation"] != seen.head["incarnation"]:
            return
        [verdict] = await self._archive.absorb([whole], erasures, merging=True)
        if verdict.head:
            logger.warning("Redis had rolled back, so the conversation %s was merged with its archive.", name)
            await self._hot.drop(name, last_id=whole.tip.id)
