"""The store for code that is not async. Its calls run on one event loop, in a thread that the process shares.

Each async class has a blocking twin here, whose methods take their signatures and docstrings from the async ones.
"""

import asyncio
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast, overload

from ctxwire.conversation.conversation import Conversation
from ctxwire.conversation.messages.items import Items
from ctxwire.conversation.queue.result_queue import ResultQueue
from ctxwire.conversation.store import Store
from ctxwire.errors import InvalidInput
from ctxwire.propagation.context import adopt_turns
from ctxwire.redaction.redactor import Redactor

P = ParamSpec("P")
T = TypeVar("T")
Returned = TypeVar("Returned")

# A method, as its class holds it: it takes any `self`, then the arguments P.
Method = Callable[Concatenate[Any, P], T]

_THREAD_NAME = "ctxwire-blocking"
# There is one loop for each process id, since a fork takes no thread with it.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def _shared_loop() -> asyncio.AbstractEventLoop:
    """Returns this process's loop, and starts it at the first call."""
    process = os.getpid()
    if process not in _loops:
        loop = asyncio.new_event_loop()
        # If several threads come here at once, setdefault lets one of them win.
        if _loops.setdefault(process, loop) is loop:
            threading.Thread(target=loop.run_forever, name=_THREAD_NAME, daemon=True).start()
        else:
            loop.close()
    return _loops[process]


def _wait_for(work: Awaitable[T]) -> T:
    """Runs the work on the shared loop, in the caller's context. A turn that it takes or leaves is the caller's too."""
    if threading.current_thread().name == _THREAD_NAME:
        if inspect.iscoroutine(work):
            work.close()
        raise InvalidInput("A function that a blocking call runs, such as update_state()'s, cannot make another.")

    async def run() -> tuple[T, contextvars.Context]:
        outcome = await work
        return outcome, contextvars.copy_context()

    future = asyncio.run_coroutine_threadsafe(run(), _shared_loop())
    try:
        outcome, variables = future.result()
    finally:
        # This stops the work if the wait was interrupted, by Ctrl-C or by a worker's time limit.
        future.cancel()
    adopt_turns(variables)
    return outcome


class _Block(AbstractContextManager[T]):
    """Lets `with` enter what is made for `async with`."""

    def __init__(self, manager: AbstractAsyncContextManager[T]) -> None:
        self._manager = manager

    def __enter__(self) -> T:
        return _wait_for(self._manager.__aenter__())

    def __exit__(self, *raised: Any) -> bool | None:
        return _wait_for(self._manager.__aexit__(*raised))


def _iterate(iterator: AsyncIterator[T]) -> Iterator[T]:
    """Lets `for` read an async generator, and closes that if the reader stops early."""
    generator = cast("AsyncGenerator[T, None]", iterator)
    try:
        with suppress(StopAsyncIteration):
            while True:
                yield _wait_for(anext(generator))
    finally:
        _wait_for(generator.aclose())


def _twin_of(method: Method[P, Returned], convert: Callable[[Returned], T]) -> Method[P, T]:
    """Returns a method that calls this one on the wrapped object, and converts what it returns."""

    @functools.wraps(method)
    def twin(self: "_Twin[Any]", /, *args: P.args, **kwargs: P.kwargs) -> T:
        # It is looked up by name, so that a subclass or a test's patch is heeded.
        bound_method = getattr(self.wrapped, method.__name__)
        return convert(bound_method(*args, **kwargs))

    return twin


def _without_await(method: Method[P, Awaitable[T]]) -> Method[P, T]:
    return _twin_of(method, _wait_for)


def _without_async_with(method: Method[P, AbstractAsyncContextManager[T]]) -> Method[P, AbstractContextManager[T]]:
    return _twin_of(method, _Block)


def _without_async_for(method: Method[P, AsyncIterator[T]]) -> Method[P, Iterator[T]]:
    return _twin_of(method, _iterate)


class _Twin(Generic[T]):
    def __init__(self, wrapped: T) -> None:
        self.wrapped = wrapped

    def __repr__(self) -> str:
        return f"blocking({self.wrapped!r})"


class BlockingItems(_Twin[Items]):
    """An `Items` whose methods need no `await`. `wrapped` is the async one.

    A blocking conversation's `items()` returns one.
    """

    append = _without_await(Items.append)
    read = _without_await(Items.read)
    clear = _without_await(Items.clear)


class BlockingConversation(_Twin[Conversation]):
    """A `Conversation` whose methods need no `await` or `async with`. `wrapped` is the async one.

    It has all the methods of `Conversation` except `respond` and `live_answer`.
    """

    @property
    def id(self) -> str:
        """The id that the client gave the conversation."""
        return self.wrapped.id

    @property
    def redactor(self) -> Redactor | None:
        """The store's redactor, if it has one."""
        return self.wrapped.redactor

    # Messages
    append = _without_await(Conversation.append)
    messages = _without_await(Conversation.messages)
    read = _without_await(Conversation.read)
    message_for = _without_await(Conversation.message_for)
    redact = _without_await(Conversation.redact)
    items = _twin_of(Conversation.items, BlockingItems)
    reply = _without_async_with(Conversation.reply)
    answers_to = _without_await(Conversation.answers_to)

    # Live. `respond` and `live_answer` run their caller's code on the event loop, so they have no twin.
    follow = _without_async_for(Conversation.follow)
    stop = _without_await(Conversation.stop)
    is_busy = _without_await(Conversation.is_busy)

    # Children
    child = _twin_of(Conversation.child, lambda child: BlockingConversation(child))
    as_current = _twin_of(Conversation.as_current, lambda block: block)

    # Prompts
    assemble = _without_await(Conversation.assemble)
    snapshots = _without_await(Conversation.snapshots)
    replay = _without_await(Conversation.replay)
    summary = _without_await(Conversation.summary)
    summarise = _without_await(Conversation.summarise)
    mark = _without_await(Conversation.mark)
    set_memory = _without_await(Conversation.set_memory)

    # Turns
    turn = _without_async_with(Conversation.turn)
    hold_turn = _without_await(Conversation.hold_turn)
    take_turn = _without_await(Conversation.take_turn)
    renew_turn = _without_await(Conversation.renew_turn)
    release_turn = _without_await(Conversation.release_turn)

    # Tools
    add_tool_result = _without_await(Conversation.add_tool_result)
    tool_calls = _without_await(Conversation.tool_calls)
    wait_for_results = _without_await(Conversation.wait_for_results)
    artifact = _without_await(Conversation.artifact)
    search_artifact = _without_await(Conversation.search_artifact)
    run_artifact_tool = _without_await(Conversation.run_artifact_tool)
    run_history_tool = _without_await(Conversation.run_history_tool)

    # Header
    header = _without_await(Conversation.header)
    version = _without_await(Conversation.version)
    set_title = _without_await(Conversation.set_title)
    add_labels = _without_await(Conversation.add_labels)
    remove_labels = _without_await(Conversation.remove_labels)
    pin = _without_await(Conversation.pin)
    state = _without_await(Conversation.state)
    set_state = _without_await(Conversation.set_state)
    update_state = _without_await(Conversation.update_state)
    add_entities = _without_await(Conversation.add_entities)
    remove_entities = _without_await(Conversation.remove_entities)
    entities = _without_await(Conversation.entities)
    set_preference = _without_await(Conversation.set_preference)
    load_profile = _without_await(Conversation.load_profile)

    # Documents
    add_documents = _without_await(Conversation.add_documents)
    remove_documents = _without_await(Conversation.remove_documents)
    documents = _without_await(Conversation.documents)

    # Lifecycle
    close = _without_await(Conversation.close)
    set_retention = _without_await(Conversation.set_retention)
    erase = _without_await(Conversation.erase)


class BlockingStore(_Twin[Store]):
    """A `Store` whose methods need no `await` or `async for`. A `with` block closes it. `wrapped` is the async one."""

    conversation = _twin_of(Store.conversation, BlockingConversation)
    conversations = _without_await(Store.conversations)
    export_lines = _without_async_for(Store.export_lines)
    import_lines = _without_await(Store.import_lines)
    erase_user = _without_await(Store.erase_user)
    invalidate_profile = _without_await(Store.invalidate_profile)
    flush = _without_await(Store.flush)
    sweep = _without_await(Store.sweep)
    close = _without_await(Store.close)

    def __enter__(self) -> Self:
        _wait_for(self.wrapped.__aenter__())
        return self

    def __exit__(self, *raised: object) -> None:
        _wait_for(self.wrapped.__aexit__(*raised))


class BlockingQueue(_Twin[ResultQueue]):
    """A `ResultQueue` whose methods need no `await`. `wrapped` is the async one."""

    publish = _without_await(ResultQueue.publish)
    work = _without_await(ResultQueue.work)
    backlog = _without_await(ResultQueue.backlog)
    dead_letters = _without_await(ResultQueue.dead_letters)
    retry = _without_await(ResultQueue.retry)
    discard = _without_await(ResultQueue.discard)


@overload
def blocking(target: Store | BlockingStore) -> BlockingStore: ...
@overload
def blocking(target: Conversation | BlockingConversation) -> BlockingConversation: ...
@overload
def blocking(target: ResultQueue | BlockingQueue) -> BlockingQueue: ...
@overload
def blocking(target: Callable[P, Awaitable[T]]) -> Callable[P, T]: ...
def blocking(target: object) -> object:
    """Returns a store, a conversation or a queue whose methods need no `await`, `async with` or `async for`.

    Given an async function that uses those, it returns a plain one. Any thread may use the result.
    Raises InvalidInput if `target` is none of these.
    """
    target = unwrapped(target)
    if isinstance(target, Store):
        return BlockingStore(target)
    if isinstance(target, Conversation):
        return BlockingConversation(target)
    if isinstance(target, ResultQueue):
        return BlockingQueue(target)
    if inspect.iscoroutinefunction(target):
        function = target
        return lambda *arguments, **options: _wait_for(function(*arguments, **options))
    kinds = "a Store, a Conversation, a ResultQueue or an async function"
    raise InvalidInput(f"blocking() takes {kinds}, not {type(target).__name__}.")


@overload
def unwrapped(given: Store | BlockingStore) -> Store: ...
@overload
def unwrapped(given: Store | BlockingStore | None) -> Store | None: ...
@overload
def unwrapped(given: object) -> object: ...
def unwrapped(given: object) -> object:
    """Returns the async object behind a blocking one, and anything else as it is."""
    return given.wrapped if isinstance(given, _Twin) else given
