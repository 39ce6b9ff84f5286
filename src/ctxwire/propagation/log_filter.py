"""Ties each log record to the request that it was written for."""

import logging

from ctxwire.propagation.context import current_token
from ctxwire.telemetry.tracing import Trace

_NONE = "-"


class ContextLogFilter(logging.Filter):
    """Gives each record a `request_id`, `conversation_id` and `trace_id` unless it has one. Each is "-" if unknown.

    Add it to a handler, since a logger's filters do not see the records of the loggers below it.
    """

    def filter(self, record: logging.LogRecord) -> bool:
        token, trace, fields = current_token(), Trace.recording(), vars(record)
        fields.setdefault("request_id", token.request_id if token else _NONE)
        fields.setdefault("conversation_id", token.conversation_id if token else _NONE)
        fields.setdefault("trace_id", trace.trace_id if trace else token.trace_id if token else _NONE)
        return bool(super().filter(record))
