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
    """A store's optional models. It is false if there are none.

    A model has `timeout` seconds to answer, and `now` gives the time in milliseconds.
    Raises InvalidConfig if a model lacks the method of its protocol.
    """

    def __init__(
        self,
        field_ranker: FieldRanker | None,
        summariser: Summariser | None,
        embedder: Embedder | None,
        timeout: float,
        now: Callable[[], int],
    ) -> None:
        _check_model("field_ranker", field_ranker, "rank_fields")
        _check_model("summariser", summariser, "summarise")
        _check_model("embedder", embedder, "embed")
        self.field_ranker = field_ranker
        self.summariser = summariser
        self.embedder = embedder
        self.timeout = timeout
        self._now = now
        self._resting_until: dict[str, int] = {}

    def __bool__(self) -> bool:
        return self.field_ranker is not None or self.summariser is not None or self.embedder is not None

    async def ask(self, role: str, question: Callable[[], Awaitable[T]], *, timeout: float = 0) -> T | None:
        """Returns the answer to `question`, or None if the model fails, is late, or has just done either.

        `role` names the model in logs and spans, and each role rests on its own.
        `timeout` allows more seconds than the store's, for work that no request waits for.
        """
        if self._is_resting(role):
            return None
        seconds = max(timeout, self.timeout)
        try:
            with span(f"ctxwire.ask {role}"):
                async with asyncio.timeout(seconds):
                    return await question()
        except Exception as error:
            # Questions that were asked together fail together, and one warning is enough.
            if not self._is_resting(role):
                message = "The %s failed (%s), so it is not asked for %d seconds."
                logger.warning(message, role, _describe_failure(error, seconds), _REST_SECONDS)
            self._resting_until[role] = self._now() + _REST_SECONDS * 1000
            return None

    def _is_resting(self, role: str) -> bool:
        return self._now() < self._resting_until.get(role, 0)


def _check_model(setting: str, model: object, method: str) -> None:
    if model is not None and not callable(getattr(model, method, None)):
        raise InvalidConfig(f"{setting} must have an async method {method}(), as OpenAIModel has.")


def _describe_failure(error: Exception, seconds: float) -> str:
    """Leaves out what the model was asked or answered, which these errors may quote."""
    if isinstance(error, TimeoutError):
        return f"no answer within {seconds:g} seconds"
    if isinstance(error, ValidationError):
        return f"its answer has the wrong form: {error.errors()[0]['type']}"
    # The errors of httpx and of the providers' SDKs carry the response.
    response = getattr(error, "response", None)
    status = getattr(response, "status_code", None)
    if status:
        return f"it answered {status}"
    return describe(error)
