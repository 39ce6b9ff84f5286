"""Keeps a request in one trace, with or without an OpenTelemetry SDK."""

import hashlib
import random
import secrets
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import NamedTuple, Self

from opentelemetry import context
from opentelemetry import trace as otel

from ctxwire.telemetry.providers import is_tracing
from ctxwire.telemetry.spans import CONVERSATION_ID, SpanBlock, span
from ctxwire.telemetry.trace_headers import TRACE_ID, read_traceparent, read_tracestate

_REQUEST_ID = "ctxwire.request.id"


def _span_id() -> str:
    """Returns a random id, made as OpenTelemetry does. It is no secret, and so is not worth a system call."""
    return f"{random.getrandbits(64) or 1:016x}"


class Trace(NamedTuple):
    """A position in a W3C trace."""

    trace_id: str
    span_id: str
    # Sampled unless a caller said otherwise: an SDK further down would drop the trace on "00".
    flags: str = "01"
    state: str = ""

    @classmethod
    def parse(cls, traceparent: str, tracestate: str) -> Self | None:
        """Returns the position that the two W3C headers give, or None if `traceparent` is malformed."""
        position = read_traceparent(traceparent)
        if position is None:
            return None
        return cls(*position, read_tracestate(tracestate) if tracestate else "")

    @classmethod
    def named(cls, trace_id: str) -> Self:
        """Returns a position in the given trace. An id of another form always maps to the same W3C id."""
        if not TRACE_ID.fullmatch(trace_id):
            trace_id = hashlib.sha256(trace_id.encode()).hexdigest()[:32]
        return cls(trace_id, _span_id())

    @classmethod
    def new(cls) -> Self:
        return cls(secrets.token_hex(16), _span_id())

    @classmethod
    def active(cls) -> Self | None:
        """Returns the position of OpenTelemetry's current span, if there is one."""
        active = otel.get_current_span()
        if isinstance(active, _CallersSpan):
            # As it came, since OpenTelemetry cannot hold every valid `tracestate`.
            return cls._make(active.position)
        current = active.get_span_context()
        if not current.is_valid:
            return None
        return cls(
            f"{current.trace_id:032x}",
            f"{current.span_id:016x}",
            f"{current.trace_flags:02x}",
            current.trace_state.to_header(),
        )

    @classmethod
    def recording(cls) -> Self | None:
        """Returns what `active` does, but None if the span has ended or was not sampled."""
        return cls.active() if otel.get_current_span().is_recording() else None

    def next_hop(self) -> Self:
        """Returns the position to give the next service, from a request or a job that is at this one.

        A span that is recorded is named as it is, or the next service's would hang from a span that nobody has.
        """
        current = otel.get_current_span()
        active = None if current is otel.INVALID_SPAN else self.active()
        if active and current.is_recording():
            return active
        position = active or self
        return type(self)(position.trace_id, _span_id(), position.flags, position.state)

    def headers(self) -> dict[str, str]:
        headers = {
            "traceparent": f"00-{self.trace_id}-{self.span_id}-{self.flags}",
            "x-trace-id": self.trace_id,
            "x-span-id": self.span_id,
        }
        if self.state:
            headers["tracestate"] = self.state
        return headers


def may_have_sdk() -> bool:
    """Returns whether an OpenTelemetry SDK may be recording spans.

    One can also be at work through a provider that was never made the global one, and nothing lists those.
    """
    return "opentelemetry.sdk.trace" in sys.modules or is_tracing()


def continue_trace(
    name: str, parent: Trace | None, conversation_id: str | None, request_id: str | None, *, serving: bool
) -> AbstractContextManager[Trace]:
    """Makes spans inside the block part of the parent's trace, or of a new one."""
    if not may_have_sdk():
        return nullcontext(parent or Trace.new())

    active = Trace.recording()
    if active and (parent is None or parent.trace_id == active.trace_id):
        # A job's span may be that of a batch, with many conversations.
        if serving:
            current = otel.get_current_span()
            if request_id:
                current.set_attribute(_REQUEST_ID, request_id)
            if conversation_id:
                current.set_attribute(CONVERSATION_ID, conversation_id)
        return nullcontext(active)
    if is_tracing():
        kind = otel.SpanKind.SERVER if serving else otel.SpanKind.INTERNAL
        return _own_span(name, parent, conversation_id, request_id, kind)
    return _CallersSpan(parent or Trace.new())


def call_span() -> SpanBlock | None:
    """Returns a block that gives an outgoing call a parent id of its own, or None if that takes no span."""
    if not is_tracing():
        return None
    current = otel.get_current_span()
    # A client's instrumentation has made one already. Only the SDK's spans tell their kind.
    if not current.is_recording() or getattr(current, "kind", None) is otel.SpanKind.CLIENT:
        return None
    return SpanBlock("ctxwire.call", None, otel.SpanKind.CLIENT, None)


@contextmanager
def _own_span(
    name: str, parent: Trace | None, conversation_id: str | None, request_id: str | None, kind: otel.SpanKind
) -> Iterator[Trace]:
    under = otel.set_span_in_context(_CallersSpan(parent)) if parent else context.Context()
    with span(name, conversation_id, kind, under) as own:
        if own and request_id:
            own.set_attribute(_REQUEST_ID, request_id)
        yield Trace.active() or parent or Trace.new()


class _CallersSpan(otel.NonRecordingSpan):
    """A caller's span, which is the current one for a block. Its ids are parsed only if a tracer asks for them."""

    def __init__(self, position: Trace) -> None:
        self.position = position

    def __enter__(self) -> Trace:  # type: ignore[override]
        self._token = context.attach(otel.set_span_in_context(self))
        return self.position

    def __exit__(self, *_: object) -> None:
        context.detach(self._token)

    def __repr__(self) -> str:
        return f"<the caller's span {self.position.span_id}>"

    def get_span_context(self) -> otel.SpanContext:
        return self._parsed

    @cached_property
    def _parsed(self) -> otel.SpanContext:
        position = self.position
        return otel.SpanContext(
            int(position.trace_id, 16),
            int(position.span_id, 16),
            is_remote=True,
            trace_flags=otel.TraceFlags(int(position.flags, 16)),
            trace_state=otel.TraceState.from_header([position.state]),
        )
