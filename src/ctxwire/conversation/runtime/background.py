"""Work that a request starts and does not wait for."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Hashable

from ctxwire.errors import CtxwireError
from ctxwire.telemetry.logs import with_traceback

logger = logging.getLogger("ctxwire")


class Background:
    """One task at a time for each key, on each event loop."""

    def __init__(self) -> None:
        self._tasks: dict[tuple[asyncio.AbstractEventLoop, Hashable], asyncio.Task[None]] = {}

    def start(self, key: Hashable, what: str, work: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        """Returns the task that is under way, if there is one."""

        async def run() -> None:
            try:
                await work()
            except Exception as error:
                cause = error if isinstance(error, CtxwireError) else with_traceback(error)
                logger.warning("%s failed: %s", what, cause)

        place = asyncio.get_running_loop(), key
        if (task := self._tasks.get(place)) is None or task.done():
            # In a context of its own, since it outlives the request and its turn.
            task = self._tasks[place] = asyncio.create_task(run(), context=contextvars.Context())
            task.add_done_callback(lambda done: self._tasks.get(place) is done and self._tasks.pop(place))
        return task

    async def finish(self, seconds: float | None) -> None:
        """Waits for this loop's tasks, and cancels those that take longer."""
        loop = asyncio.get_running_loop()
        if tasks := [task for (its_loop, _), task in self._tasks.copy().items() if its_loop is loop]:
            _, late = await asyncio.wait(tasks, timeout=seconds)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
