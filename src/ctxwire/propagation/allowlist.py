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
_Origin = tuple[str, bytes, int | None]


class AllowList:
    """Says with `url in allow_list` whether a request to that URL gets the context headers."""

    def __init__(self, entries: Iterable[str]) -> None:
        if isinstance(entries, str):
            raise InvalidConfig(f"allow takes a list, as in allow=[{entries!r}].")
        self._origins = {_parse(entry) for entry in entries}

    def __contains__(self, url: httpx.URL) -> bool:
        origin = _origin(url)
        if origin in self._origins:
            return True
        scheme, host, port = origin
        label, _, parent = host.partition(b".")
        return bool(label) and (scheme, b"*." + parent, port) in self._origins


def _origin(url: httpx.URL) -> _Origin:
    port = _DEFAULT_PORTS.get(url.scheme) if url.port is None else url.port
    return url.scheme, url.raw_host.lower(), port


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
        scheme, host, port = _origin(httpx.URL(entry.replace("*.", "", 1)))
    except httpx.InvalidURL:
        raise error from None
    if not match["wildcard"]:
        return scheme, host, port
    # Under a wildcard, "*.0.0.1" would match IP addresses all over the internet.
    last_label = host.rstrip(b".").rpartition(b".")[2]
    if b":" in host or last_label.isdigit():
        raise error
    return scheme, b"*." + host, port
