"""Serves a blocking request whose answer is made piece by piece, in whichever thread asks for the next."""

import contextvars
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import ParamSpec, TypeVar

from ctxwire.propagation.arrivals import Arrival
from ctxwire.propagation.context import job_context

P = ParamSpec("P")
T = TypeVar("T")


class Visit:
    """One blocking request, with context variables of its own, so that a server's thread keeps nothing of it."""

    def __init__(self, arrival: Arrival | None, store: object) -> None:
        credential, parent, turn = arrival or (None, None, None)
        self._variables = contextvars.copy_context()
        self._stack = ExitStack()
        # An exempt path has no arrival, and gets no trace.
        block = job_context(credential, store, parent, turn, serving=arrival is not None)
        self.run(self._stack.enter_context, block)

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._variables.run(function, *args, **kwargs)

    def closing(self, pieces: Iterable[T]) -> Iterator[T]:
        """Returns the pieces, each made within the visit. Their `close()` is called as the visit ends."""
        close = getattr(pieces, "close", None)
        if close:
            self._stack.callback(close)
        return self._each(pieces)

    def close(self) -> None:
        self.run(self._stack.close)

    def _each(self, pieces: Iterable[T]) -> Iterator[T]:
        remaining = self.run(iter, pieces)
        while True:
            try:
                yield self.run(next, remaining)
            except StopIteration:
                return
