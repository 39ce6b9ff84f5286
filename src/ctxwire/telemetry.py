"""Keeps a request in one trace, with or without an OpenTelemetry SDK."""

import hashlib
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple, Self

from opentelemetry import trace as otel
from opentelemetry.context import Context

TRACE_ID = re.compile(r"(?!0{32})[0-9a-f]{32}")
_TRACEPARENT = re.compile(rf"00-({TRACE_ID.pattern})-((?!0{{16}})[0-9a-f]{{16}})-([0-9a-f]{{2}})")
_TRACESTATE = re.compile(r"[ -~]{1,512}")


class Trace(NamedTuple):
    """A position in a W3C trace."""

    trace_id: str
    span_id: str
    # Sampled unless a caller said otherwise: an SDK further down would drop the trace on "00".
    flags: str = "01"
    state: str = ""

    @classmethod
    def parse(cls, traceparent: str, tracestate: str) -> Self | None:
        if not (match := _TRACEPARENT.fullmatch(traceparent)):
            return None
        return cls(match[1], match[2], match[3], tracestate.strip() if _TRACESTATE.fullmatch(tracestate) else "")

    @classmethod
    def named(cls, trace_id: str) -> Self:
        """A position in the given trace. An id of another form always maps to the same W3C id."""
        if not TRACE_ID.fullmatch(trace_id):
            trace_id = hashlib.sha256(trace_id.encode()).hexdigest()[:32]
        return cls(trace_id, secrets.token_hex(8))

    @classmethod
    def new(cls) -> Self:
        return cls(secrets.token_hex(16), secrets.token_hex(8))

    @classmethod
    def active(cls) -> Self | None:
        """The position of OpenTelemetry's current span."""
        span = otel.get_current_span().get_span_context()
        if not span.is_valid:
            return None
        ids = f"{span.trace_id:032x}", f"{span.span_id:016x}", f"{span.trace_flags:02x}"
        return cls(*ids, span.trace_state.to_header())

    @classmethod
    def recording(cls) -> Self | None:
        """The same, unless the span has ended or was not sampled."""
        return cls.active() if otel.get_current_span().is_recording() else None

    def next_hop(self) -> Self:
        return self._replace(span_id=secrets.token_hex(8))

    def headers(self) -> dict[str, str]:
        headers = {
            "traceparent": f"00-{self.trace_id}-{self.span_id}-{self.flags}",
            "x-trace-id": self.trace_id,
            "x-span-id": self.span_id,
        }
        if self.state:
            headers["tracestate"] = self.state
        return headers


def continue_trace(name: str, parent: Trace | None, *, serving: bool) -> AbstractContextManager[Trace]:
    """Makes spans inside the block part of the parent's trace, or of a new one."""
    has_provider = not isinstance(otel.get_tracer_provider(), otel.ProxyTracerProvider | otel.NoOpTracerProvider)
    # An SDK can also be at work through a provider that was never made the global one.
    if not has_provider and "opentelemetry.sdk.trace" not in sys.modules:
        return nullcontext(parent or Trace.new())

    active = Trace.recording()
    if active and (parent is None or parent.trace_id == active.trace_id):
        return nullcontext(active)
    if has_provider:
        return _own_span(name, parent, otel.SpanKind.SERVER if serving else otel.SpanKind.INTERNAL)
    return _under(parent or Trace.new())


@contextmanager
def _own_span(name: str, parent: Trace | None, kind: otel.SpanKind) -> Iterator[Trace]:
    context = otel.set_span_in_context(_remote_span(parent)) if parent else Context()
    # An exception's text can quote a user's message, so it stays out of the span.
    with otel.get_tracer("ctxwire").start_as_current_span(
        name, context, kind, record_exception=False, set_status_on_exception=False
    ):
        yield Trace.active() or parent or Trace.new()


@contextmanager
def _under(parent: Trace) -> Iterator[Trace]:
    with otel.use_span(_remote_span(parent)):
        yield parent


def _remote_span(position: Trace) -> otel.Span:
    return otel.NonRecordingSpan(
        otel.SpanContext(
            int(position.trace_id, 16),
            int(position.span_id, 16),
            is_remote=True,
            trace_flags=otel.TraceFlags(int(position.flags, 16)),
            trace_state=otel.TraceState.from_header([position.state]),
        )
    )
