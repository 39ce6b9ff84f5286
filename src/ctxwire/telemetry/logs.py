"""Log lines that a program can read, and failures told without the text that caused them."""

import json
import logging
import re
import traceback
from collections.abc import Mapping

from ctxwire.errors import CtxwireError
from ctxwire.telemetry.content import is_captured

_BARE = re.compile(r"[\w.:/+-]+", re.ASCII)
_LOGIN = re.compile(r"://[^/\s]*@")


def log_figures(logger: logging.Logger, event: str, figures: Mapping[str, object]) -> None:
    """Logs the figures at INFO, as `name=value` in the message and as the record's attributes. None is left out."""
    known = {name: value for name, value in figures.items() if value is not None}
    pairs = " ".join(f"{name}={_written(value)}" for name, value in known.items())
    path, line, function, _ = logger.findCaller(stacklevel=2)
    record = logger.makeRecord(logger.name, logging.INFO, path, line, "%s %s", (event, pairs), None, function)
    # Not extra=, which raises if an application's record factory has set one of these names.
    vars(record).update(known)
    logger.handle(record)


def describe(error: BaseException) -> str:
    """Returns the error's type, and its text if that is safe to log.

    The text of an error that is not ctxwire's own can quote a message, as that of `int(text)` does.
    """
    text = _LOGIN.sub("://", str(error)) if isinstance(error, CtxwireError) or is_captured() else ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def with_traceback(error: BaseException) -> str:
    """Returns what `describe` does, and the traceback. That has no lines of source, whose literals may be secrets."""
    lines = [describe(error)]
    for frame, line in traceback.walk_tb(error.__traceback__):
        lines.append(f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}')
    return "\n".join(lines)


def _written(value: object) -> str:
    return value if isinstance(value, str) and _BARE.fullmatch(value) else json.dumps(value)
