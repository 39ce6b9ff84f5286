"""What one request or job carries, held in a context variable."""

import asyncio
import contextvars
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from ctxwire.errors import InvalidInput
from ctxwire.model.identity import Identity
from ctxwire.propagation.signed_identity import Credential
from ctxwire.propagation.token import TURN_HEADER, ContextToken
from ctxwire.telemetry.trace_headers import TRACE_ID
from ctxwire.telemetry.tracing import Trace, continue_trace

P = ParamSpec("P")
R = TypeVar("R")
Cleanup = Callable[[], Awaitable[None]]
# A function stands for a trace that is read at its first use, since many requests call nobody.
LazyTrace = Trace | Callable[[], Trace | None] | None


@dataclass(eq=False, slots=True)
class Turn:
    id: str
    # Set once the turn was given back in good order. A lost turn never ends, so its stragglers stay fenced.
    ended: bool = False


class ParkedTurn(Protocol):
    """A turn whose block has ended, and which a streamed response may still need."""

    turn: Turn
    release: Cleanup

    async def resume(self) -> None: ...


class Context:
    """The credential, store, trace and turn of one request or job. `token` is the credential if it is a context token.

    A task inherits this object, not a copy. So closing it also takes the token from a worker that the
    request happened to start, before that worker serves someone else.
    """

    __slots__ = ("_previous", "_trace", "closed", "credential", "store", "token", "turn")

    def __init__(
        self, credential: Credential | None, store: object, trace: LazyTrace = None, turn: Turn | None = None
    ) -> None:
        self.credential = credential
        self.token = credential if isinstance(credential, ContextToken) else None
        self.store = store
        self._trace = trace
        self.turn = turn
        self.closed = False

    @property
    def trace(self) -> Trace | None:
        """The position in the trace. A request has one also with no credential, unless its path is exempt."""
        trace = self._trace
        if callable(trace):
            trace = trace()
            self._trace = trace
        return trace

    @trace.setter
    def trace(self, trace: Trace) -> None:
        self._trace = trace

    def __enter__(self) -> None:
        self._previous = _context.get()
        _context.set(self)

    def __exit__(self, *_: object) -> None:
        self.closed = True
        # Not reset(), which raises when a generator is finished by another task than the one that began it.
        _context.set(self._previous)
        self._previous = None


class RequestContext(Context):
    """A context whose end a middleware sees, so that it can hold things until then."""

    __slots__ = ("awaits_response", "open_blocks", "parked", "releases")

    def __init__(
        self, credential: Credential | None, store: object, trace: LazyTrace = None, turn: Turn | None = None
    ) -> None:
        # Without the call of super(), since this is on every request.
        self.credential = credential
        self.token = credential if isinstance(credential, ContextToken) else None
        self.store = store
        self._trace = trace
        self.turn = turn
        self.closed = False
        # Whether it is an HTTP request whose response has not begun.
        self.awaits_response = False
        # By the conversation's name.
        self.parked: dict[str, ParkedTurn] = {}
        self.releases: list[Cleanup] = []
        self.open_blocks: dict[Cleanup, asyncio.Task[Any] | None] = {}

    async def resume_turns(self) -> None:
        """Takes up the parked turns again, until the response ends."""
        while self.parked:
            _, parked = self.parked.popitem()
            await parked.resume()

    async def release(self) -> None:
        """Gives back all that was held until the response's end, the newest first."""
        self.parked.clear()
        while self.releases:
            await self.releases.pop()()

    async def finish(self) -> None:
        """Ends what the request left open.

        When a client leaves, the response's generator can be dropped in the middle of an `async with`, whose
        exit then waits for the garbage collector. Blocks of tasks that still run are theirs to end.
        """
        try:
            for end, task in reversed([*self.open_blocks.items()]):
                if task is None or task.done() or task is asyncio.current_task():
                    await end()
        finally:
            await self.release()


_context: ContextVar[Context | None] = ContextVar("ctxwire.context", default=None)
# Turns taken with `async with`, each after its holder. They belong to the task, so two tasks of one request
# still take turns.
_block_turns: ContextVar[tuple[tuple[object, Turn], ...]] = ContextVar("ctxwire.turns", default=())


def current_context() -> Context | None:
    context = _context.get()
    return None if context is None or context.closed else context


def current_token() -> ContextToken | None:
    """Returns the context token of the running request or job, or None if it has none."""
    context = current_context()
    return context.token if context else None


def current_credential() -> Credential | None:
    context = current_context()
    return context.credential if context else None


def current_identity() -> Identity | None:
    """Returns who the running request or job is for, with or without a conversation.

    It is None only where nobody was checked: on an exempt path, under `required=False`, or outside any request.
    """
    credential = current_credential()
    if credential is None:
        return None
    return Identity(
        user_id=credential.user_id,
        tenant_id=credential.tenant_id,
        app_id=credential.app_id,
        scenario_id=credential.scenario_id,
        session_id=credential.session_id,
        actor_id=credential.actor_id,
    )


def current_turn(holder: object) -> Turn | None:
    """Returns the turn of a context, or of a conversation handle that is used outside its context."""
    for owner, turn in reversed(_block_turns.get()):
        if owner is holder and not turn.ended:
            return turn
    if isinstance(holder, Context) and holder.turn and not holder.turn.ended:
        return holder.turn
    return None


def enter_turn(holder: object, turn: Turn) -> None:
    still_held = [(owner, held) for owner, held in _block_turns.get() if not held.ended]
    _block_turns.set((*still_held, (holder, turn)))


def leave_turn(turn: Turn) -> None:
    others = [(owner, held) for owner, held in _block_turns.get() if held is not turn]
    _block_turns.set(tuple(others))


def adopt_turns(other: contextvars.Context) -> None:
    """Takes the turns of a task that worked for this thread."""
    _block_turns.set(other.get(_block_turns, ()))


@contextmanager
def ended_with_request(end: Cleanup) -> Iterator[None]:
    """Has the middleware call `end` if the request is over while this block is still open."""
    context = current_context()
    blocks = context.open_blocks if isinstance(context, RequestContext) else {}
    blocks[end] = asyncio.current_task()
    try:
        yield
    finally:
        del blocks[end]


def outgoing_headers() -> dict[str, str]:
    """Returns the headers that take the current context to the next service."""
    context = current_context()
    trace = context.trace if context else None
    if context is None or trace is None:
        return {}
    position = trace.next_hop().headers()
    credential = context.credential
    if credential is None:
        return position
    headers = {**credential.headers, **position, "x-request-id": credential.request_id}
    if not TRACE_ID.fullmatch(credential.trace_id):
        # An older gateway's own kind of id, which its logs are searched by.
        headers["x-trace-id"] = credential.trace_id
    turn = current_turn(context)
    if turn:
        headers[TURN_HEADER] = turn.id
    return headers


@contextmanager
def use_token(token: ContextToken | None, *, store: object = None) -> Iterator[None]:
    """Runs a `with` block under a context token, as if a request had brought it.

    Args:
        token: A token from `Keyring.mint` or `Keyring.verify`, or None for a block that has no context.
        store: The store that `current_conversation()` uses in the block. It defaults to the enclosing request's.

    Raises:
        InvalidInput: `token` is not a `ContextToken`.
    """
    if token is not None and not isinstance(token, ContextToken):
        raise InvalidInput("use_token() takes a ContextToken, from keyring.mint() or keyring.verify().")
    enclosing = _context.get()
    if store is None and enclosing:
        store = enclosing.store
    parent = Trace.named(token.trace_id) if token else None
    with job_context(token, store, parent, None):
        yield


def bind_context(function: Callable[P, R]) -> Callable[P, R]:
    """Returns a function that runs under the current context, in any thread and also after the request has ended.

    Args:
        function: A blocking or an async function.

    Raises:
        InvalidInput: From the returned function, if `function` gives a generator.
    """
    context = current_context() or Context(None, None)
    trace = (Trace.active() or context.trace) if context.trace else None
    job = functools.partial(job_context, context.credential, context.store, trace, current_turn(context))

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        with job():
            result = function(*args, **kwargs)
        # These have not run yet, and would do so under the context of whoever takes them.
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise InvalidInput("bind_context() cannot carry a generator. Bind the function that consumes it.")
        return cast(R, finish(result)) if inspect.iscoroutine(result) else result

    async def finish(work: Awaitable[object]) -> object:
        with job():
            return await work

    @functools.wraps(function)
    async def run_async(*args: P.args, **kwargs: P.kwargs) -> object:
        return await finish(cast(Awaitable[object], function(*args, **kwargs)))

    return cast(Callable[P, R], run_async) if inspect.iscoroutinefunction(function) else run


@contextmanager
def job_context(
    credential: Credential | None, store: object, parent: Trace | None, turn: Turn | None, *, serving: bool = False
) -> Iterator[None]:
    """Runs a block under a context of its own, in the trace of `parent`. `serving` makes its span a server's."""
    with trace_for(credential, parent, serving=serving) as trace, Context(credential, store, trace, turn):
        yield


def trace_for(
    credential: Credential | None, parent: Trace | None, *, serving: bool
) -> AbstractContextManager[Trace | None]:
    """Returns a block that continues the trace of `parent`, or starts one. A job that brings nothing gets none."""
    name = "ctxwire.service" if serving else "ctxwire.job"
    if credential:
        return continue_trace(name, parent, credential.conversation_id, credential.request_id, serving=serving)
    if parent or serving:
        return continue_trace(name, parent, None, None, serving=serving)
    return nullcontext(None)
