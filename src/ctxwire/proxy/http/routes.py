"""Finds a request's route by whole path segments, however its upstream would read the path."""

import re
from typing import Generic, TypeVar
from urllib.parse import unquote

from ctxwire.errors import InvalidConfig, InvalidInput
from ctxwire.proxy.errors import NotFound

T = TypeVar("T")

# A path with none of these reads the same to every server.
_UNUSUAL = re.compile(r"[%\\;#A-Z]|/[/.]")
# Some servers end a segment at one of these.
_AFTER_THE_NAME = re.compile(r"[;?#\x00].*", re.DOTALL)


class Routes(Generic[T]):
    """A table of path prefixes, each with its target."""

    def __init__(self) -> None:
        self._exact: dict[tuple[str, ...], T] = {}
        self._lower_case: dict[tuple[str, ...], T] = {}
        self._most_segments = 0

    def add(self, prefix: str, target: T) -> None:
        """Raises InvalidConfig if the table has the prefix already, in upper or lower case."""
        segments = tuple(segment for segment in prefix.split("/") if segment)
        lower_case = tuple(segment.lower() for segment in segments)
        if lower_case in self._lower_case:
            raise InvalidConfig(f"The prefix {prefix} is taken, by another route or by the gateway itself.")
        self._exact[segments] = target
        self._lower_case[lower_case] = target
        self._most_segments = max(self._most_segments, len(segments))

    def find(self, path: str) -> T:
        """Returns the target of the longest prefix. `path` is as it was sent, which is also how it is forwarded.

        Raises NotFound if there is none, and InvalidInput if an upstream could read the path as another route's.
        """
        segments = path.split("/")[1:]
        if _UNUSUAL.search(path):
            target = self._longest_match(self._exact, [unquote(segment) for segment in segments])
            readings = [self._longest_match(self._lower_case, _lax_segments(form)) for form in _decodings(path)]
            if target is not None and any(reading is not target for reading in readings):
                raise InvalidInput("The path could be read as that of another route.")
        else:
            target = self._longest_match(self._exact, segments)
        if target is None or not path.startswith("/"):
            raise NotFound("No route has this path.")
        return target

    def _longest_match(self, table: dict[tuple[str, ...], T], segments: list[str]) -> T | None:
        longest = min(len(segments), self._most_segments)
        for length in range(longest, -1, -1):
            target = table.get(tuple(segments[:length]))
            if target is not None:
                return target
        return None


def _decodings(path: str) -> set[str]:
    # Twice, for an upstream that is itself a proxy.
    return {unquote(path), unquote(unquote(path))}


def _lax_segments(path: str) -> list[str]:
    """Splits a path as the laxest server does: in any case, at either slash, with no empty segments or parameters."""
    segments = [_AFTER_THE_NAME.sub("", segment).strip() for segment in re.split(r"[/\\]", path.lower())]
    if "." in segments or ".." in segments:
        raise InvalidInput('A path must have no "." or ".." segment.')
    return [segment for segment in segments if segment]
