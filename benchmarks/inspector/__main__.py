"""scripts/benchmark inspector"""

import asyncio
from functools import partial
from tempfile import TemporaryDirectory
from time import perf_counter

import httpx

from benchmarks import report
from benchmarks.timing import interleave
from ctxwire import Store
from ctxwire.inspector.app import create_inspector
from tests.support.chat import small_talk, user
from tests.support.deployments import RedisServer

SHORT, LONG, KEY = 100, 10_000, "a-key-for-the-benchmark"


async def run(url: str) -> None:
    # With no cache, each page is opened as if for the first time.
    async with Store.from_url(url, cache_size=0) as store:
        calls = {}
        for length in SHORT, LONG:
            conversation = store.conversation(f"c{length}", user_id="u")
            await conversation.append(*small_talk(length // 2)[1:], user("What about number 17?"))
            calls[length] = (await conversation.assemble(budget=2000)).snapshot.id
        await store.flush()
        transport = httpx.ASGITransport(create_inspector(store, KEY))
        client = httpx.AsyncClient(transport=transport, headers={"authorization": f"Bearer {KEY}"})

        async def page(path: str, length: int) -> float:
            start = perf_counter()
            query = {"user": "u", "id": f"c{length}", "call": calls[length]}
            (await client.get(f"http://inspector/{path}", params=query)).raise_for_status()
            return 1000 * (perf_counter() - start)

        paths = ("conversation", "call", "compare")
        pages = {(path, length): partial(page, path, length) for path in paths for length in calls}
        took = await interleave(pages, rounds=10, budget=8)
    rows = [[path, f"{took[path, SHORT]:.0f}", f"{took[path, LONG]:.0f}"] for path in paths]
    report.table("Milliseconds to a page", ["", f"{SHORT} messages", f"{LONG:,} messages"], rows)
    ratio = took["conversation", LONG] / took["conversation", SHORT]
    report.target("a long conversation opens in twice a short one's time", met=ratio <= 2, measured=f"{ratio:.1f}")


report.setting("ctxwire")
with TemporaryDirectory() as folder, RedisServer(folder) as server:
    asyncio.run(run(server.url))
