"""What the scenarios ask of every contestant."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self

# Given to every library.
TTL = 24 * 3600

_serials = itertools.count()


class Contestant(ABC):
    """One client. Only `append` and `last` are timed, and both deal in the library's own type of message."""

    name: str

    def __init__(self, url: str) -> None:
        self.url = url

    @abstractmethod
    def open(self, conversation_id: str) -> Any:
        """A new handle on a conversation, such as each request would make."""

    @abstractmethod
    async def append(self, handle: Any, message: Any) -> None: ...

    @abstractmethod
    async def last(self, handle: Any, count: int) -> list[Any]: ...

    @abstractmethod
    async def close(self) -> None: ...

    def native(self, message: dict) -> Any:
        return message

    def plain(self, message: Any) -> dict:
        return message

    def elsewhere(self) -> Self:
        """The same library as another process would have it, with no connection or cache in common."""
        return type(self)(self.url)

    async def fill(self, handle: Any, messages: list[dict]) -> None:
        for message in messages:
            await self.append(handle, self.native(message))

    async def stored(self, conversation_id: str) -> list[dict]:
        """What reached Redis, whatever this client remembers."""
        async with self.elsewhere() as other:
            return [self.plain(message) for message in await other.last(other.open(conversation_id), 1_000_000)]

    def check(self, found: object, expected: object) -> None:
        if found != expected:
            raise SystemExit(f"{self.name} has the wrong messages, so its figures would mean nothing.")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def new_id() -> str:
    return f"conv_{next(_serials):016x}"


@asynccontextmanager
async def entered(contestants: Iterable[Contestant]) -> AsyncIterator[list[Contestant]]:
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(contestant) for contestant in contestants]
