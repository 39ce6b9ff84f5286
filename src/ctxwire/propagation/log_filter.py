"""Ties each log record to the request that it was written for."""

import logging

from ctxwire.propagation.context import current_credential
from ctxwire.telemetry.tracing import Trace

_NONE = "-"


class ContextLogFilter(logging.Filter):
    """Gives each record a `request_id`, `conversation_id` and `trace_id` unless it has one. Each is "-" if unknown.

    Add it to a handler, since a logger's filters do not see the records of the loggers below it.
    """

    def filter(self, record: logging.LogRecord) -> bool:
        credential = current_credential()
        trace = Trace.recording() or credential
        fields = vars(record)
        fields.setdefault("request_id", credential.request_id if credential else _NONE)
        fields.setdefault("conversation_id", (credential and credential.conversation_id) or _NONE)
        fields.setdefault("trace_id", trace.trace_id if trace else _NONE)
        return bool(super().filter(record))
