import asyncio
from contextlib import aclosing

from tests.support.servers import PATIENCE


class Speaker:
    """An answer whose words come when the test gives them."""

    def __init__(self, conversation):
        self.conversation = conversation
        self.words = asyncio.Queue()
        self.runs = 0

    async def answer(self):
        self.runs += 1
        async with self.conversation.reply() as self.reply:
            while (word := await self.words.get()) is not None:
                if isinstance(word, Exception):
                    raise word
                self.reply.add(word)

    def say(self, *words):
        for word in words:
            self.words.put_nowait(word)
        return self

    def start(self):
        return asyncio.create_task(self.answer())


async def take(events, until):
    """Returns the events up to the one with which `until` holds for all so far."""
    taken = []
    async with asyncio.timeout(PATIENCE):
        while not (taken and until(taken)):
            taken.append(await anext(events))
    return taken


async def read(events, until):
    async with aclosing(events):
        return await take(events, until)


async def all_of(events):
    async with asyncio.timeout(PATIENCE):
        return [event async for event in events]


def said(events):
    return "".join(event.text for event in events if event.kind == "chunk")


def has_said(text):
    return lambda events: said(events) == text


def last_is(kind):
    return lambda events: events[-1].kind == kind
