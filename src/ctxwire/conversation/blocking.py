"""The store for code that is not async. Its calls run on one event loop, in a thread that the process shares."""

import asyncio
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Iterator
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, TypeVar, cast

from ctxwire.conversation.conversation import Conversation
from ctxwire.conversation.queue.result_queue import ResultQueue
from ctxwire.conversation.store import Store
from ctxwire.errors import InvalidInput
from ctxwire.propagation.context import adopt_turns

T = TypeVar("T")

_THREAD = "ctxwire-blocking"
# By process, since a fork takes no thread with it.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def blocking(target: Store | Conversation | ResultQueue) -> Any:
    """The same object with no `await`, `async with` or `async for`. Any thread may use it."""
    if not isinstance(target := unwrapped(target), Store | Conversation | ResultQueue):
        raise InvalidInput(f"blocking() takes a Store, a Conversation or a ResultQueue, not {type(target).__name__}.")
    return _Blocking(target)


def unwrapped(given: T) -> T:
    """What was given to `blocking()`, or else this."""
    return cast(T, given._target) if isinstance(given, _Blocking) else given


def wait_for(work: Awaitable[T]) -> T:
    """Under the caller's context. A turn that it takes or leaves is the caller's too."""

    async def run() -> tuple[T, contextvars.Context]:
        return await work, contextvars.copy_context()

    if threading.current_thread().name == _THREAD:
        if inspect.iscoroutine(work):
            work.close()
        raise InvalidInput("A function that a blocking call runs, such as update_state()'s, cannot make another.")
    future = asyncio.run_coroutine_threadsafe(run(), _loop())
    try:
        outcome, variables = future.result()
    finally:
        # For a Ctrl-C or a worker's time limit.
        future.cancel()
    adopt_turns(variables)
    return outcome


class _Blocking:
    def __init__(self, target: Any) -> None:
        self._target = target

    def __repr__(self) -> str:
        return f"blocking({self._target!r})"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not callable(member := getattr(self._target, name)):
            return member
        return functools.wraps(member)(lambda *args, **kwargs: _unblocked(member(*args, **kwargs)))

    def __enter__(self) -> Any:
        return _unblocked(self._target.__aenter__())

    def __exit__(self, *raised: object) -> Any:
        return wait_for(self._target.__aexit__(*raised))


def _unblocked(value: Any) -> Any:
    if inspect.isawaitable(value):
        value = wait_for(value)
    if inspect.isasyncgen(value):
        return _each(value)
    return _Blocking(value) if isinstance(value, Conversation | AbstractAsyncContextManager) else value


def _each(items: AsyncGenerator[T, Any]) -> Iterator[T]:
    try:
        with suppress(StopAsyncIteration):
            while True:
                yield wait_for(anext(items))
    finally:
        wait_for(items.aclose())


def _loop() -> asyncio.AbstractEventLoop:
    if (process := os.getpid()) not in _loops:
        if _loops.setdefault(process, loop := asyncio.new_event_loop()) is loop:
            threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
        else:
            loop.close()
    return _loops[process]
