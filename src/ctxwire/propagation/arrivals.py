"""Reads the context that came with a request or a job, by whatever carrier."""

import re
from collections.abc import Iterable, Mapping

from ctxwire.errors import InvalidToken
from ctxwire.propagation.context import Turn
from ctxwire.propagation.signed_identity import IDENTITY_HEADER, Credential
from ctxwire.propagation.token import SIGNATURE_HEADER, TOKEN_HEADER, TURN_HEADER, ContextToken
from ctxwire.propagation.verifiers import TrustingVerifier, Verifier
from ctxwire.telemetry.metrics import INJECTIONS
from ctxwire.telemetry.tracing import Trace

_TOKEN = TOKEN_HEADER.lower()
_SIGNATURE = SIGNATURE_HEADER.lower()
_TURN = TURN_HEADER.lower()
_IDENTITY = IDENTITY_HEADER.lower()
HEADER_NAMES = (_TOKEN, _SIGNATURE, _TURN, _IDENTITY, "traceparent", "tracestate")
# Each name by its text and by its bytes, since carriers use either.
_NAME_OF: dict[object, str] = {form: name for name in HEADER_NAMES for form in (name, name.encode())}
_TURN_ID = re.compile(r"[0-9a-f]{32}")


# The credential, the caller's place in the trace, and its turn. A stranger who is let in may bring a trace too.
Arrival = tuple[Credential | None, Trace | None, Turn | None]


def as_text(given: object) -> str:
    return given.decode("latin-1") if isinstance(given, bytes) else str(given)


def context_headers(pairs: Iterable[tuple[object, object]]) -> dict[str, str]:
    """Returns the headers that carry a context, from pairs of text or bytes whose names are in lower case."""
    headers: dict[str, str] = {}
    for given, value in pairs:
        if given in _NAME_OF:
            name = _NAME_OF[given]
            # Not as_text(), since this is on every request.
            text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
            # Joined as HTTP says. That makes a repeated context header invalid.
            headers[name] = f"{headers[name]},{text}" if name in headers else text
    return headers


def read_arrival(
    headers: Mapping[str, str], verifier: Verifier | TrustingVerifier, place: str, *, required: bool | None
) -> Arrival:
    """Returns the context that the headers carry. The arguments and errors are those of `read_credential`."""
    credential, turn = read_credential(headers, verifier, place, required=required)
    return credential, callers_trace(headers, credential), turn


def read_credential(
    headers: Mapping[str, str], verifier: Verifier | TrustingVerifier, place: str, *, required: bool | None
) -> tuple[Credential | None, Turn | None]:
    """Returns the credential, or None if the request goes on with none, and the turn that came with it.

    It raises InvalidToken if the request may not go on. `required` is True for a context token, None for that or a
    signed identity, and False for neither. `place` labels the caller in the metric of injections.
    """
    if _TOKEN not in headers:
        if required or _SIGNATURE in headers:
            INJECTIONS.count(place, "missing")
            raise InvalidToken(f"The request has no {TOKEN_HEADER} header.")
        return _read_identity(headers, verifier, place, is_required=required is None), None
    try:
        token_and_turn = read_token(headers, verifier)
    except InvalidToken:
        INJECTIONS.count(place, "invalid")
        raise
    INJECTIONS.count(place, "ok")
    return token_and_turn


def read_token(headers: Mapping[str, str], verifier: Verifier | TrustingVerifier) -> tuple[ContextToken, Turn | None]:
    """Verifies the context token that the headers have, and reads the turn that came with it."""
    turn = Turn(headers[_TURN]) if _TURN in headers else None
    if turn and not _TURN_ID.fullmatch(turn.id):
        raise InvalidToken(f"{TURN_HEADER} must be 32 hexadecimal digits.")
    return verifier.token(headers[_TOKEN], headers.get(_SIGNATURE, "")), turn


def _read_identity(
    headers: Mapping[str, str], verifier: Verifier | TrustingVerifier, place: str, *, is_required: bool
) -> Credential | None:
    if _IDENTITY not in headers:
        if not is_required:
            return None
        INJECTIONS.count(place, "missing")
        raise InvalidToken(
            "The request has neither a context token nor a signed identity. A client must pass the gateway, and a "
            "service must call this one through propagate(client, allow=[…]). List a path that needs no login in "
            "exempt. A test can send ctxwire.testing.signed_headers()."
        )
    try:
        identity = verifier.identity(headers[_IDENTITY])
    except InvalidToken:
        INJECTIONS.count(place, "invalid")
        if is_required:
            raise
        # Where a stranger is let in, so is a caller whose identity has lapsed, as a stranger.
        return None
    INJECTIONS.count(place, "ok")
    return identity


def callers_trace(headers: Mapping[str, str], credential: Credential | None) -> Trace | None:
    """Returns the position in the W3C headers, or else one in the credential's trace."""
    parent = Trace.parse(headers.get("traceparent", ""), headers.get("tracestate", ""))
    if parent is None and credential:
        return Trace.named(credential.trace_id)
    return parent
