"""Reads `traceparent` and `tracestate` by W3C Trace Context, level 2. Repeated headers come joined by commas."""

import re

TRACE_ID = re.compile(r"(?!0{32})[0-9a-f]{32}")
_TRACEPARENT = re.compile(
    r"(?!ff)(?P<version>[0-9a-f]{2})"
    rf"-(?P<trace_id>{TRACE_ID.pattern})"
    r"-(?P<span_id>(?!0{16})[0-9a-f]{16})"
    r"-(?P<flags>[0-9a-f]{2})"
    # A comma would be the start of a second header, and nothing says which of the two is right.
    r"(?P<later_fields>-[^,]*)?"
)
# "Sampled" and "random". A flag that is not understood may not be sent on.
_KNOWN_FLAGS = 0b11
_BLANKS = " \t"

# The value is printable ASCII, without "," and "=".
_MEMBER = re.compile(r"(?P<key>[a-z0-9][a-z0-9_*/@-]{0,255})=[ -+\--<>-~]{1,256}")
_MOST_MEMBERS = 32
# What the standard asks every hop to carry. More would use up the room that servers allow for headers.
_LONGEST_STATE = 512
# The standard has members that are longer than this dropped first.
_LONG_MEMBER = 128


def read_traceparent(header: str) -> tuple[str, str, str] | None:
    """Returns the trace id, the span id and the flags, or None if the header is malformed or repeated."""
    match = _TRACEPARENT.fullmatch(header.strip(_BLANKS))
    if not match:
        return None
    if match["version"] == "00" and match["later_fields"]:
        return None
    flags = int(match["flags"], 16) & _KNOWN_FLAGS
    return match["trace_id"], match["span_id"], f"{flags:02x}"


def read_tracestate(header: str) -> str:
    """Returns the list as it is to be sent on. That is empty if a member is malformed, or there are too many."""
    stripped = (member.strip(_BLANKS) for member in header.split(","))
    members = [member for member in stripped if member]
    if len(members) > _MOST_MEMBERS:
        return ""
    by_key: dict[str, str] = {}
    for member in members:
        match = _MEMBER.fullmatch(member)
        if not match:
            return ""
        # Of two with one key, the first is the newer.
        by_key.setdefault(match["key"], member)
    return _joined_within_limit(list(by_key.values()))


def _joined_within_limit(members: list[str]) -> str:
    while len(",".join(members)) > _LONGEST_STATE:
        long_ones = [member for member in members if len(member) > _LONG_MEMBER]
        members.remove((long_ones or members)[-1])
    return ",".join(members)
