"""Runs a request's turn in a task that outlives the request."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from starlette.types import Message

from ctxwire.asgi.problems import problem_of
from ctxwire.conversation.runtime.shield import once_shielded
from ctxwire.errors import CtxwireError, InvalidInput
from ctxwire.formats.neutral import Body
from ctxwire.propagation.context import RequestContext, current_context
from ctxwire.proxy.chat.background.progress import LOST, Tracked
from ctxwire.proxy.errors import TooManyResponses
from ctxwire.telemetry.logs import with_traceback

logger = logging.getLogger("ctxwire")

# No client's connection bounds them, and each holds one to a model.
_MOST_AT_ONCE = 1000


class Job:
    """One response in the background. Its request is answered as soon as it has an id that can be looked up."""

    def __init__(self) -> None:
        self.found: asyncio.Future[Tracked] = asyncio.get_running_loop().create_future()
        # How it ended, for the case that no answer is stored.
        self.ending = LOST
        self._own: Tracked | None = None

    async def begin(self, tracked: Tracked, response: Body) -> None:
        await tracked.begin(response)
        self._own = tracked
        self.found.set_result(tracked)

    async def send(self, message: Message) -> None:
        """Stands for the client, who reads the answer from the store."""

    def fail(self, error: Body) -> None:
        details = {"code": str(error.get("code") or "server_error"), "message": str(error.get("message"))}
        self.ending = {"status": "failed", "error": details}

    async def end(self) -> None:
        # Without this, the response reads as failed once its turn is over.
        with suppress(CtxwireError):
            if self._own:
                await self._own.end(self.ending)


class Runner:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, work: Callable[[Job], Awaitable[None]]) -> Tracked:
        """Returns the response once `work` has found or begun it. Until then, it raises what that raises."""
        if len(self._tasks) >= _MOST_AT_ONCE:
            raise TooManyResponses(f"This process has {_MOST_AT_ONCE:,} responses in the background. Try again later.")
        request = current_context()
        assert request
        if request.turn:
            raise InvalidInput("A response in the background takes a turn of its own. Send it from outside yours.")
        job = Job()
        # A context of its own, so that its turn does not end with the request's response.
        context = RequestContext(request.credential, request.store, request.trace)
        task = asyncio.create_task(_run(work, job, context))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return await asyncio.shield(job.found)

    def cancel_all(self) -> None:
        """Each then stores what it has, as a request does that is cancelled."""
        for task in self._tasks:
            task.cancel()


async def _run(work: Callable[[Job], Awaitable[None]], job: Job, context: RequestContext) -> None:
    with context:
        try:
            await work(job)
        except Exception as error:
            if not job.found.done():
                job.found.set_exception(error)
            elif isinstance(error, CtxwireError):
                job.fail({"message": problem_of(error)["detail"]})
            else:
                logger.error("A response in the background failed. %s", with_traceback(error))
        finally:
            job.found.cancel()
            try:
                await once_shielded(job.end)()
            finally:
                await context.finish()
