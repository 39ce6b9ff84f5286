"""Which headers cross the gateway (RFC 9110, section 7.6)."""

from collections.abc import Iterable, Sequence
from ipaddress import IPv4Network, IPv6Network, ip_address

from starlette.types import Scope

RawHeaders = list[tuple[bytes, bytes]]

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade".split()
)
# The gateway's server answers "Expect", and its client sets "Host". CGI servers take "Proxy" for their own setting.
_OF_THIS_REQUEST = _HOP_BY_HOP | {b"expect", b"host", b"proxy"}
# The gateway's server adds its own.
_OF_THIS_RESPONSE = _HOP_BY_HOP | {b"date", b"server"}
_ABOUT_THE_CLIENT = (b"x-forwarded-", b"forwarded", b"x-real-ip")


def for_upstream(scope: Scope, trusted_proxies: Sequence[IPv4Network | IPv6Network]) -> RawHeaders:
    """Comes before a token is minted, so that "Connection" cannot name the gateway's own headers."""
    given = scope["headers"]
    peer = scope["client"][0] if scope.get("client") else "unknown"
    is_trusted = bool(trusted_proxies) and _is_among(peer, trusted_proxies)
    dropped = _with_those_named(_OF_THIS_REQUEST, given)
    kept, chain, host = [], [], b""
    for name, value in given:
        # WSGI servers read "_" as "-".
        if (plain := name.replace(b"_", b"-")).startswith(_ABOUT_THE_CLIENT):
            if is_trusted and name == b"x-forwarded-for":
                chain.append(value)
            elif is_trusted and name == plain:
                kept.append((name, value))
        elif plain not in dropped:
            kept.append((name, value))
        elif name == b"host":
            host = value

    scheme = b"https" if scope.get("scheme") in ("https", "wss") else b"http"
    own = {b"x-forwarded-proto": scheme, b"x-forwarded-host": host}
    for name, _ in kept if is_trusted else ():
        own.pop(name, None)
    via = b"%b ctxwire" % scope.get("http_version", "1.1").encode()
    return [*kept, *own.items(), (b"x-forwarded-for", b", ".join([*chain, peer.encode()])), (b"via", via)]


def for_caller(given: Iterable[tuple[bytes, bytes]]) -> RawHeaders:
    headers = [(name.lower(), value) for name, value in given]
    dropped = _with_those_named(_OF_THIS_RESPONSE, headers)
    return [header for header in headers if header[0] not in dropped]


def as_text(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    # aiohttp takes text, and sends it as UTF-8.
    return [(name.decode(), value.decode(errors="replace")) for name, value in headers]


def _with_those_named(names: frozenset[bytes], headers: RawHeaders) -> frozenset[bytes]:
    for name, value in headers:
        if name == b"connection" and value != b"keep-alive":
            # Without its length, a body would be framed differently on the next hop.
            names |= {option.strip().replace(b"_", b"-") for option in value.lower().split(b",")} - {b"content-length"}
    return names


def _is_among(peer: str, networks: Sequence[IPv4Network | IPv6Network]) -> bool:
    try:
        address = ip_address(peer.removeprefix("::ffff:"))
    except ValueError:
        return False
    return any(address in network for network in networks)
