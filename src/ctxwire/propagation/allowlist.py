"""The origins that may be sent a context token."""

import re
from collections.abc import Iterable

import httpx

from ctxwire.errors import InvalidConfig

_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_ENTRY = re.compile(
    r"(?P<scheme>https?|wss?)://(?P<wildcard>\*\.)?"
    r"(?P<host>[\w-]+(?:\.[\w-]+)*\.?|\[[0-9a-f:.]+\])(?::(?P<port>[0-9]{1,5}))?/?",
    re.IGNORECASE,
)
_HIGHEST_PORT = 65_535
# The scheme, the host and the port.
_Origin = tuple[str, str, int | None]


class AllowList:
    """Says which requests get the context headers."""

    def __init__(self, entries: Iterable[str]) -> None:
        if isinstance(entries, str):
            raise InvalidConfig(f"allow takes a list, as in allow=[{entries!r}].")
        self._origins = {_parse(entry) for entry in entries}

    def allows(self, scheme: str, host: str, port: int | None) -> bool:
        """Takes a URL's parts as the client's own parser gives them, since two parsers can see different hosts."""
        scheme, host, port = _origin(scheme, host, port)
        if (scheme, host, port) in self._origins:
            return True
        label, _, parent = host.partition(".")
        return bool(label) and (scheme, f"*.{parent}", port) in self._origins


def _origin(scheme: str, host: str, port: int | None) -> _Origin:
    return scheme, host.lower(), _DEFAULT_PORTS.get(scheme) if port is None else port


def _parse(entry: str) -> _Origin:
    # Userinfo may be a password.
    shown = re.sub(r"//.*@", "//…@", str(entry))
    error = InvalidConfig(
        f"The allow-list entry {shown!r} must be scheme://host[:port], with no path or userinfo, "
        'as in "http://rag:8000". A leading "*." stands for one label, as in "http://*.svc.cluster.local".'
    )
    match = _ENTRY.fullmatch(entry) if isinstance(entry, str) else None
    if not match:
        raise error
    if match["port"] and not 1 <= int(match["port"]) <= _HIGHEST_PORT:
        raise error
    try:
        url = httpx.URL(entry.replace("*.", "", 1))
    except httpx.InvalidURL:
        raise error from None
    scheme, host, port = _origin(url.scheme, url.raw_host.decode(), url.port)
    if not match["wildcard"]:
        return scheme, host, port
    # Under a wildcard, "*.0.0.1" would match IP addresses all over the internet.
    last_label = host.rstrip(".").rpartition(".")[2]
    if ":" in host or last_label.isdigit():
        raise error
    return scheme, f"*.{host}", port
