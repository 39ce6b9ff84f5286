"""Runs the work that a request starts and does not wait for."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Hashable
from functools import partial

from ctxwire.errors import CtxwireError
from ctxwire.telemetry.logs import with_traceback

logger = logging.getLogger("ctxwire")

# A task belongs to one event loop, and a store may be used from several.
_Slot = tuple[asyncio.AbstractEventLoop, Hashable]


class Background:
    """Runs one task at a time for each key, on each event loop."""

    def __init__(self) -> None:
        self._tasks: dict[_Slot, asyncio.Task[None]] = {}

    def start(self, key: Hashable, what: str, work: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        """Starts the work, unless a task for this key is under way, and returns the task.

        A failure is not raised, but logged under the name `what`.
        """
        slot = (asyncio.get_running_loop(), key)
        task = self._tasks.get(slot)
        if task is None or task.done():
            # It has a context of its own, since it outlives the request and its turn.
            task = asyncio.create_task(_run_and_log_failure(what, work), context=contextvars.Context())
            self._tasks[slot] = task
            task.add_done_callback(partial(self._forget, slot))
        return task

    def keep(self, task: asyncio.Task[None]) -> None:
        """Has `finish` wait for a task that was started elsewhere, and whose failure is someone else's to report."""
        slot = (task.get_loop(), task)
        self._tasks[slot] = task
        task.add_done_callback(partial(self._forget, slot))

    async def finish(self, seconds: float | None) -> None:
        """Waits for this loop's tasks, and cancels those that take longer than `seconds`."""
        running_loop = asyncio.get_running_loop()
        # Another thread may change the dict meanwhile, so this reads a copy.
        tasks = [task for task in self._tasks.copy().values() if task.get_loop() is running_loop]
        if not tasks:
            return
        _, late = await asyncio.wait(tasks, timeout=seconds)
        for task in late:
            task.cancel()
        await asyncio.gather(*late, return_exceptions=True)

    def _forget(self, slot: _Slot, task: asyncio.Task[None]) -> None:
        # A newer task may have taken the slot already.
        if self._tasks.get(slot) is task:
            del self._tasks[slot]


async def _run_and_log_failure(what: str, work: Callable[[], Awaitable[object]]) -> None:
    try:
        await work()
    except Exception as error:
        cause = error if isinstance(error, CtxwireError) else with_traceback(error)
        logger.warning("%s failed: %s", what, cause)
