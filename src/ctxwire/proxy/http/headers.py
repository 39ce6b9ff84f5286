"""Decides which headers cross the gateway (RFC 9110, section 7.6)."""

from collections.abc import Iterable, Sequence
from ipaddress import IPv4Network, IPv6Network, ip_address

from starlette.types import Scope

RawHeaders = list[tuple[bytes, bytes]]

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade".split()
)
# The gateway's server answers "Expect", and its client sets "Host". CGI servers take "Proxy" for their own setting.
_DROPPED_FROM_REQUESTS = _HOP_BY_HOP | {b"expect", b"host", b"proxy"}
# The gateway's server adds its own.
_DROPPED_FROM_RESPONSES = _HOP_BY_HOP | {b"date", b"server"}
# Anyone can forge headers that begin with these, so only a trusted proxy's are kept.
_ABOUT_THE_CLIENT = (b"x-forwarded-", b"forwarded", b"x-real-ip")


def for_upstream(scope: Scope, trusted_proxies: Sequence[IPv4Network | IPv6Network]) -> RawHeaders:
    """Returns the request's headers for the next hop, with those that say who the client is.

    Call it before a context token is minted, so that "Connection" cannot name the gateway's own headers.
    """
    peer = scope["client"][0] if scope.get("client") else "unknown"
    is_trusted = bool(trusted_proxies) and _is_among(peer, trusted_proxies)
    dropped = _with_connection_options(_DROPPED_FROM_REQUESTS, scope["headers"])
    kept = []
    forwarded_for = []
    host = b""
    for name, value in scope["headers"]:
        # WSGI servers read "_" as "-".
        plain_name = name.replace(b"_", b"-")
        if plain_name.startswith(_ABOUT_THE_CLIENT):
            if is_trusted and name == b"x-forwarded-for":
                forwarded_for.append(value)
            elif is_trusted and name == plain_name:
                kept.append((name, value))
        elif plain_name not in dropped:
            kept.append((name, value))
        elif name == b"host":
            host = value
    forwarded_for.append(peer.encode())

    scheme = b"https" if scope.get("scheme") in ("https", "wss") else b"http"
    added = {b"x-forwarded-proto": scheme, b"x-forwarded-host": host}
    if is_trusted:
        # The proxy saw the client's own request, so what it says stands.
        for name, _ in kept:
            added.pop(name, None)
    added[b"x-forwarded-for"] = b", ".join(forwarded_for)
    added[b"via"] = b"%b ctxwire" % scope.get("http_version", "1.1").encode()
    return [*kept, *added.items()]


def for_caller(given: Iterable[tuple[bytes, bytes]]) -> RawHeaders:
    """Returns those of an upstream's headers that the caller gets, with their names in lower case."""
    headers = [(name.lower(), value) for name, value in given]
    dropped = _with_connection_options(_DROPPED_FROM_RESPONSES, headers)
    return [(name, value) for name, value in headers if name not in dropped]


def as_text(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    # aiohttp takes text. ExactRequest sends the bytes that are escaped here.
    return [(name.decode(), value.decode(errors="surrogateescape")) for name, value in headers]


def _with_connection_options(names: frozenset[bytes], headers: RawHeaders) -> frozenset[bytes]:
    """Adds the names that a "Connection" header lists, since those are for one hop too."""
    for name, value in headers:
        if name == b"connection" and value != b"keep-alive":
            options = {option.strip().replace(b"_", b"-") for option in value.lower().split(b",")}
            # Without its length, a body would be framed differently on the next hop.
            names |= options - {b"content-length"}
    return names


def _is_among(peer: str, networks: Sequence[IPv4Network | IPv6Network]) -> bool:
    try:
        address = ip_address(peer.removeprefix("::ffff:"))
    except ValueError:
        return False
    return any(address in network for network in networks)
