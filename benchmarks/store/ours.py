"""ctxwire, through its public API."""

import itertools

from benchmarks.store.contestant import TTL, Contestant
from ctxwire import Store

_keys = itertools.count()


class Ctxwire(Contestant):
    name = "ctxwire"

    def __init__(self, url, **options):
        super().__init__(url)
        self._store = Store.from_url(url, ttl=TTL, **options)

    def open(self, conversation_id):
        # An owner each, so that conversations can share nothing that real users' would not.
        return self._store.conversation(conversation_id, user_id=f"user_{conversation_id[-8:]}")

    async def append(self, handle, message):
        await handle.append(message)

    async def last(self, handle, count):
        return [message.to_openai() for message in await handle.messages(last=count)]

    async def fill(self, handle, messages):
        for start in range(0, len(messages), 100):
            await handle.append(*messages[start : start + 100])

    async def close(self):
        await self._store.close()


class Keyed(Ctxwire):
    name = "ctxwire, key="

    async def append(self, handle, message):
        await handle.append(message, key=f"msg_{next(_keys):032x}")


class Cold(Ctxwire):
    name = "ctxwire, cache_size=0"

    def __init__(self, url):
        super().__init__(url, cache_size=0)


class Archived(Ctxwire):
    name = "ctxwire, archive="

    def __init__(self, url, archive, **options):
        super().__init__(url, archive=archive, **options)

    async def flush(self):
        await self._store.flush()


class WrittenBehind(Archived):
    name = "ctxwire, write_through=False"

    def __init__(self, url, archive):
        super().__init__(url, archive, write_through=False)
