"""Decides which headers one outgoing call has, for every kind of client."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from ctxwire.propagation.arrivals import as_text
from ctxwire.propagation.context import current_context, outgoing_headers
from ctxwire.propagation.token import CONTEXT_HEADER_PREFIX
from ctxwire.telemetry.spans import SpanBlock
from ctxwire.telemetry.tracing import call_span


class Call:
    """A block around the sending of one request. Each redirect is a call of its own.

    `is_allowed` says whether the receiver may see the context. `is_instrumented` says that OpenTelemetry will make a
    span for the request further in, so that it needs none from here.
    """

    def __init__(self, *, is_allowed: bool, is_instrumented: bool = False) -> None:
        self._context = current_context() if is_allowed else None
        has_credential = self._context is not None and self._context.credential is not None
        # Context headers that were set by hand reach an allowed receiver, unless the current ones replace them.
        self._drops_context = has_credential or not is_allowed
        self._is_instrumented = is_instrumented
        self._span: SpanBlock | None = None

    def __enter__(self) -> Self:
        if self._context and self._context.trace and not self._is_instrumented:
            self._span = call_span()
        if self._span:
            self._span.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._span:
            self._span.__exit__(kind, error, traceback)

    def headers(self, given: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        """Returns the headers to send in place of the given ones, whose names are text or bytes."""
        added = outgoing_headers() if self._context else {}
        replaced = replaced_by(added)
        kept = []
        for name, value in given:
            lowered = as_text(name).lower()
            is_dropped = self._drops_context and lowered.startswith(CONTEXT_HEADER_PREFIX)
            if not is_dropped and lowered not in replaced:
                kept.append((name, value))
        return [*kept, *added.items()]

    def last_until(self, add_done_callback: Callable[[Callable[[object], None]], object]) -> None:
        """Keeps the span open after the block, for a call that goes on in the background."""
        if self._span:
            end = self._span.leave_open()
            add_done_callback(lambda _: end())


def replaced_by(added: Iterable[str]) -> set[str]:
    """Returns, in lower case, the names of the headers that must make way for these."""
    names = {name.lower() for name in added}
    if "traceparent" in names:
        # Also if no new one is added, since the old one is the state of another position.
        names.add("tracestate")
    return names
