"""Finds a request's route by whole path segments, however its upstream would read the path."""

import re
from typing import Generic, TypeVar
from urllib.parse import unquote

from ctxwire.errors import InvalidConfig, InvalidInput
from ctxwire.proxy.errors import NotFound

T = TypeVar("T")

_UNUSUAL = re.compile(r"[%\\;#A-Z]|/[/.]")
# Some servers end a segment at one of these.
_AFTER_THE_NAME = re.compile(r"[;?#\x00].*", re.DOTALL)


class Routes(Generic[T]):
    def __init__(self) -> None:
        self._exact: dict[tuple[str, ...], T] = {}
        self._folded: dict[tuple[str, ...], T] = {}
        self._depth = 0

    def add(self, prefix: str, target: T) -> None:
        segments = tuple(filter(None, prefix.split("/")))
        if (folded := tuple(map(str.lower, segments))) in self._folded:
            raise InvalidConfig(f"The prefix {prefix} is taken, by another route or by the gateway itself.")
        self._exact[segments] = self._folded[folded] = target
        self._depth = max(self._depth, len(segments))

    def find(self, path: str) -> T:
        """By the longest prefix. `path` is as it was sent, which is also how it is forwarded."""
        segments = path.split("/")[1:]
        if not _UNUSUAL.search(path):
            target = self._longest(self._exact, segments)
        else:
            target = self._longest(self._exact, list(map(unquote, segments)))
            readings = [self._longest(self._folded, _leniently(form)) for form in _decodings(path)]
            if target is not None and any(reading is not target for reading in readings):
                raise InvalidInput("The path could be read as that of another route.")
        if target is None or not path.startswith("/"):
            raise NotFound("No route has this path.")
        return target

    def _longest(self, table: dict[tuple[str, ...], T], segments: list[str]) -> T | None:
        for length in range(min(len(segments), self._depth), -1, -1):
            if (target := table.get(tuple(segments[:length]))) is not None:
                return target
        return None


def _decodings(path: str) -> set[str]:
    # Twice, for an upstream that is itself a proxy.
    return {unquote(path), unquote(unquote(path))}


def _leniently(path: str) -> list[str]:
    """As the laxest server reads it: in any case, with either slash, and with no empty segments or parameters."""
    segments = [_AFTER_THE_NAME.sub("", segment).strip() for segment in re.split(r"[/\\]", path.lower())]
    if "." in segments or ".." in segments:
        raise InvalidInput('A path must have no "." or ".." segment.')
    return list(filter(None, segments))
