"""Ties each log record to the request that it was written for."""

import logging

from ctxwire.propagation.context import current_credential
from ctxwire.telemetry.tracing import Trace

_UNKNOWN = "-"


class ContextLogFilter(logging.Filter):
    """A logging filter that gives each record a `request_id`, a `conversation_id` and a `trace_id`.

    Each is "-" if it is unknown, and one that the record has already is kept. Add the filter to a handler, since a
    logger's filters do not see the records of the loggers below it.
    """

    def filter(self, record: logging.LogRecord) -> bool:
        """Adds the ids to the record, and lets it pass as `logging.Filter` would."""
        credential = current_credential()
        trace = Trace.recording() or credential
        conversation_id = credential.conversation_id if credential else None
        fields = vars(record)
        fields.setdefault("request_id", credential.request_id if credential else _UNKNOWN)
        fields.setdefault("conversation_id", conversation_id or _UNKNOWN)
        fields.setdefault("trace_id", trace.trace_id if trace else _UNKNOWN)
        return bool(super().filter(record))
