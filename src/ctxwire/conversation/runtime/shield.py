"""Lets clean-up finish although its task is being cancelled."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import anyio

# The loop keeps only a weak reference to a task.
_running: set[asyncio.Task[None]] = set()


def once_shielded(work: Callable[[], Coroutine[Any, Any, None]]) -> Callable[[], Awaitable[None]]:
    """Returns a function that starts `work` at its first call, and waits for it at every call."""
    # The work makes way for its task, since it mostly refers to whoever keeps this function.
    task: Callable[[], Coroutine[Any, Any, None]] | asyncio.Task[None] = work

    async def run() -> None:
        nonlocal task
        if callable(task):
            task = asyncio.create_task(task())
            _running.add(task)
            task.add_done_callback(_running.discard)
        # Starlette cancels through anyio, which cancels again at every await. asyncio cancels once.
        with anyio.CancelScope(shield=True):
            await asyncio.shield(task)

    return run
