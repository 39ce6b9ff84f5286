"""scripts/benchmark live"""

import asyncio
import secrets
from contextlib import aclosing
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import httpx

from benchmarks import report
from benchmarks.live.service import WAYS, WORDS
from benchmarks.processes import cpu_seconds, module
from benchmarks.timing import interleave
from ctxwire import Store
from tests.support.deployments import RedisServer

AT_ONCE = 20
PAUSES = {"50 words a second": 0.02, "as fast as they can": 0}
FOLLOWERS = 1000


async def unfollowed(name: str, url: str, pids: list[int]) -> list[list[str]]:
    with module("live.service", url, "") as model, module("live.service", url, model.url) as service:
        client = httpx.AsyncClient(base_url=service.url, trust_env=False, timeout=60)

        async def cost(way: str, pause: float) -> float:
            before = sum(map(cpu_seconds, [service.pid, *pids]))
            count = AT_ONCE if pause else 4 * AT_ONCE
            for _ in range(count // AT_ONCE):
                asked = [client.get(f"/{way}/{secrets.token_hex(4)}?pause={pause}") for _ in range(AT_ONCE)]
                assert all(each.text.count("data:") == WORDS for each in await asyncio.gather(*asked))
            return 1000 * (sum(map(cpu_seconds, [service.pid, *pids])) - before) / count

        rows = []
        for pace, pause in PAUSES.items():
            took = await interleave({way: partial(cost, way, pause) for way in WAYS}, rounds=21, budget=30)
            ratio = took["live"] / took["plain"]
            rows.append([f"{name}, {pace}", f"{took['plain']:.1f}", f"{took['live']:.1f}", f"{ratio:.2f}"])
        return rows


async def followed(name: str, url: str, server: RedisServer | None) -> list[str]:
    """Each follower has a conversation of its own, which is the costly case. Twenty of them get an answer."""
    async with Store.from_url(url) as reading, Store.from_url(url) as writing:
        delays = []

        async def follow(number: int) -> None:
            async with aclosing(reading.conversation(f"f{number}", user_id="u").follow(after=0)) as events:
                async for event in events:
                    if event.kind == "chunk":
                        delays.extend(perf_counter() - float(sent) for sent in event.text.split())

        async def answer(number: int) -> float:
            conversation = writing.conversation(f"f{number}", user_id="u")
            async with conversation.reply() as reply:
                for _ in range(WORDS):
                    reply.add(f"{perf_counter()} ")
                    await asyncio.sleep(0.02)
                start = perf_counter()
                await reading.conversation(f"f{number}", user_id="u").stop()
                return perf_counter() - start

        followers = [asyncio.create_task(follow(number)) for number in range(FOLLOWERS)]
        await asyncio.sleep(2)
        stops = await asyncio.gather(*map(answer, range(AT_ONCE)))
        await asyncio.sleep(1)
        connections = len(server.client().client_list()) - 1 if server else 0
    await asyncio.gather(*followers)
    assert len(delays) == AT_ONCE * WORDS
    report.target(f"{name}: a stop takes under a second", met=max(stops) < 1, measured=f"{max(stops):.2f} s")
    return [name, f"{1000 * median(delays):.0f}", f"{1000 * max(stops):.0f}", str(connections)]


async def run(folder: str, redis: RedisServer) -> None:
    sqlite = f"sqlite:///{folder}/store.db"
    rows = [*await unfollowed("Redis", redis.url, [redis.process.pid]), *await unfollowed("SQLite", sqlite, [])]
    report.table(f"CPU ms for an answer of {WORDS} words", ["", "Joined and stored", "With reply()", "Ratio"], rows)
    for name, *_, ratio in rows:
        report.target(f"{name}: at most a tenth more with no follower", met=float(ratio) <= 1.1, measured=ratio)
    rows = [await followed("Redis", redis.url, redis), await followed("SQLite", sqlite, None)]
    report.table(f"{FOLLOWERS:,} followers", ["", "Median delay, ms", "Slowest stop, ms", "Connections"], rows)


report.setting("ctxwire")
with TemporaryDirectory() as folder, RedisServer(folder) as server:
    asyncio.run(run(folder, server))
