"""Spans that name their conversation, and of an error only its type, since its text can quote a user."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind

from ctxwire.telemetry.providers import is_tracing

CONVERSATION_ID = "gen_ai.conversation.id"

_CONVERSATION = context.create_key("ctxwire.conversation")
_NO_SPAN = nullcontext(None)


def span(
    name: str, conversation_id: str | None = None, kind: SpanKind = SpanKind.INTERNAL, parent: Context | None = None
) -> AbstractContextManager[Span | None]:
    """Returns a block in a new span. It gives None unless the span is recorded, so no attribute is built in vain.

    With no `conversation_id`, the span has that of the span around it.
    """
    return SpanBlock(name, conversation_id, kind, parent) if is_tracing() else _NO_SPAN


def current_parent() -> Context | None:
    """Returns the current span as the `parent` for work that goes on in a context of its own."""
    return trace.set_span_in_context(trace.get_current_span(), Context()) if is_tracing() else None


def mark_failed(failed: Span, error_type: str) -> None:
    failed.set_attribute("error.type", error_type)
    failed.set_status(trace.StatusCode.ERROR)


class SpanBlock:
    """A block in a new span, for a caller who knows that there is a tracer provider."""

    def __init__(self, name: str, conversation_id: str | None, kind: SpanKind, parent: Context | None) -> None:
        self._name = name
        self._conversation_id = conversation_id
        self._kind = kind
        self._parent = parent
        self._ends_with_block = True

    def __enter__(self) -> Span | None:
        conversation_id = self._conversation_id or context.get_value(_CONVERSATION)
        # Given at the start, where a sampler can see it.
        attributes = {CONVERSATION_ID: str(conversation_id)} if conversation_id else None
        tracer = _tracer(trace.get_tracer_provider())
        self._span = tracer.start_span(self._name, self._parent, self._kind, attributes)
        inner = context.set_value(_CONVERSATION, conversation_id, trace.set_span_in_context(self._span))
        self._token = context.attach(inner)
        return self._span if self._span.is_recording() else None

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        context.detach(self._token)
        # A cancellation is no failure.
        if isinstance(error, Exception):
            mark_failed(self._span, type(error).__name__)
        if self._ends_with_block:
            self._span.end()

    def leave_open(self) -> Callable[[], None]:
        """Lets the span outlast the block, and returns the function that ends it."""
        self._ends_with_block = False
        return self._span.end


@lru_cache(maxsize=1)
def _tracer(provider: trace.TracerProvider) -> trace.Tracer:
    return provider.get_tracer("ctxwire")
