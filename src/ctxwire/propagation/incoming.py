"""Reads the context that came with a request or a job, by whatever carrier."""

import re
from collections.abc import Callable, Iterable, Mapping

from ctxwire.errors import InvalidToken
from ctxwire.propagation.context import Turn
from ctxwire.propagation.token import SIGNATURE_HEADER, TOKEN_HEADER, TURN_HEADER, ContextToken
from ctxwire.telemetry.metrics import INJECTIONS
from ctxwire.telemetry.tracing import Trace

Verify = Callable[[str, str], ContextToken]

_TOKEN, _SIGNATURE, _TURN = (name.lower() for name in (TOKEN_HEADER, SIGNATURE_HEADER, TURN_HEADER))
NAMES = (_TOKEN, _SIGNATURE, _TURN, "traceparent", "tracestate")
_BY_FORM: dict[object, str] = {form: name for name in NAMES for form in (name, name.encode())}
_TURN_ID = re.compile(r"[0-9a-f]{32}")


# The token, the caller's place in the trace, and its turn.
Arrival = tuple[ContextToken, Trace, Turn | None]


def as_text(given: object) -> str:
    return given.decode("latin-1") if isinstance(given, bytes) else str(given)


def pick(pairs: Iterable[tuple[object, object]]) -> dict[str, str]:
    """The headers that matter, from pairs of text or bytes whose names are in lower case."""
    headers: dict[str, str] = {}
    for given, value in pairs:
        if given in _BY_FORM:
            name, text = _BY_FORM[given], as_text(value)
            # Joined as HTTP says. That makes a repeated context header invalid.
            headers[name] = f"{headers[name]},{text}" if name in headers else text
    return headers


def read_arrival(headers: Mapping[str, str], verify: Verify, place: str, *, required: bool) -> Arrival | None:
    """`place` is what the count of injections calls the caller."""
    if _TOKEN not in headers:
        if required or _SIGNATURE in headers:
            INJECTIONS.count(place, "missing")
            raise InvalidToken(f"The request has no {TOKEN_HEADER} header.")
        return None
    try:
        if _TURN in headers and not _TURN_ID.fullmatch(headers[_TURN]):
            raise InvalidToken(f"{TURN_HEADER} must be 32 hexadecimal digits.")
        token = verify(headers[_TOKEN], headers.get(_SIGNATURE, ""))
    except InvalidToken:
        INJECTIONS.count(place, "invalid")
        raise
    INJECTIONS.count(place, "ok")
    parent = Trace.parse(headers.get("traceparent", ""), headers.get("tracestate", "")) or Trace.named(token.trace_id)
    return token, parent, Turn(headers[_TURN]) if _TURN in headers else None
