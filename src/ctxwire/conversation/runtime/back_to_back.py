"""Lets calls that follow each other at once share their trips to the store."""

import asyncio
from contextvars import ContextVar
from typing import NamedTuple

from ctxwire.storage.backend import Page
from ctxwire.storage.records import Tip


class Seen(NamedTuple):
    """A page that has all fields, or None if there is no such conversation, and the place that it was read with."""

    page: Page | None
    known: Tip | None


class BackToBack:
    """A block in which a read is answered by the call before it, if that has shown how the conversation stands.

    Taking the turn shows that, and so does appending to what was just read. Such a read misses what others have written
    since that call. So the block must wait for nothing else, also between two times that it is entered. It holds only
    for the task that has made it.
    """

    def __init__(self) -> None:
        self.task = asyncio.current_task()
        self._name = ""
        self._seen: Seen | None = None

    def __enter__(self) -> None:
        self._token = _BLOCK.set(self)

    def __exit__(self, *_: object) -> None:
        _BLOCK.reset(self._token)

    @classmethod
    def current(cls) -> "BackToBack | None":
        block = _BLOCK.get()
        return block if block and block.task is asyncio.current_task() else None

    def seen_of(self, name: str) -> Seen | None:
        return self._seen if name == self._name else None

    def forget(self) -> None:
        self._seen = None

    def keep(self, name: str, seen: Seen | None) -> None:
        self._name = name
        self._seen = seen


_BLOCK: ContextVar[BackToBack | None] = ContextVar("ctxwire.back_to_back", default=None)
