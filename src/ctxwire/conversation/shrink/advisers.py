"""The models that a store may ask for help. None of them can fail a request, or hold it up for long."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pydantic import ValidationError

from ctxwire.errors import InvalidConfig
from ctxwire.model.protocols import Embedder, FieldRanker, Summariser
from ctxwire.telemetry.logs import describe
from ctxwire.telemetry.spans import span

T = TypeVar("T")

logger = logging.getLogger("ctxwire")

# Without a rest, a model that hangs would add its timeout to every prompt.
_REST_SECONDS = 30


class Advisers:
    def __init__(
        self,
        field_ranker: FieldRanker | None,
        summariser: Summariser | None,
        embedder: Embedder | None,
        timeout: float,
        now: Callable[[], int],
    ) -> None:
        roles = ("field_ranker", field_ranker, "rank_fields"), ("summariser", summariser, "summarise")
        for role, model, method in (*roles, ("embedder", embedder, "embed")):
            if model is not None and not callable(getattr(model, method, None)):
                raise InvalidConfig(f"{role} must have an async method {method}(), as OpenAIModel has.")
        self.field_ranker = field_ranker
        self.summariser = summariser
        self.embedder = embedder
        self.timeout = timeout
        self._now = now
        self._resting_until: dict[str, int] = {}

    def __bool__(self) -> bool:
        return any(model is not None for model in (self.field_ranker, self.summariser, self.embedder))

    async def ask(self, role: str, question: Callable[[], Awaitable[T]], *, timeout: float = 0) -> T | None:
        """None if the model fails, is late, or has just done either."""
        if self._is_resting(role):
            return None
        seconds = max(timeout, self.timeout)
        try:
            with span(f"ctxwire.ask {role}"):
                async with asyncio.timeout(seconds):
                    return await question()
        except Exception as error:
            if not self._is_resting(role):
                message = "The %s failed (%s), so it is not asked for %d seconds."
                logger.warning(message, role, _cause(error, seconds), _REST_SECONDS)
            self._resting_until[role] = self._now() + _REST_SECONDS * 1000
            return None

    def _is_resting(self, role: str) -> bool:
        return self._now() < self._resting_until.get(role, 0)


def _cause(error: Exception, seconds: float) -> str:
    """Without what the model was asked or answered, which these errors may quote."""
    if isinstance(error, TimeoutError):
        return f"no answer within {seconds:g} seconds"
    if isinstance(error, ValidationError):
        return f"its answer has the wrong form: {error.errors()[0]['type']}"
    # As the errors of httpx and of the providers' SDKs have it.
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return f"it answered {status}"
    return describe(error)
