"""scripts/benchmark soak [--minutes N]"""

import argparse
import asyncio
from collections import Counter

import aiohttp
import uvloop

from benchmarks import report
from benchmarks.soak import cost, visitors
from benchmarks.soak.rig import Rig, rig

VISITORS, SAMPLES = 8, 10
# Longer than a lease, so that abandoned turns have lapsed.
QUIET_SECONDS = 35
# A pool opens connections and starts threads as load needs them, up to its limit.
POOLED = 10


async def visit(servers: Rig, seconds: float, samples: int, done: Counter[str]) -> list[dict[str, float]]:
    """Returns what the servers held at even intervals, and last when they had been left alone."""
    is_over = False

    async def keep_visiting(visitor, server) -> None:
        while not is_over:
            await visitor(session, server, done)

    async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as tasks:
        for _ in range(VISITORS):
            tasks.create_task(keep_visiting(visitors.chat, servers.gateway))
            tasks.create_task(keep_visiting(visitors.use_tools, servers.server))
        held = []
        for _ in range(samples):
            await asyncio.sleep(seconds / samples)
            held.append(await asyncio.to_thread(servers.held))
        is_over = True
    await asyncio.sleep(QUIET_SECONDS)
    return [*held, servers.held()]


async def soak(servers: Rig, minutes: float) -> None:
    done = Counter[str]()
    _, before = await visit(servers, 10, 1, Counter())
    *during, after = await visit(servers, 60 * minutes, SAMPLES, done)
    times = [f"{minutes * (number + 1) / SAMPLES:g}" for number in range(SAMPLES)]
    rows = [[name, *(f"{held[name]:.0f}" for held in (before, *during, after))] for name in before]
    title = "By minute, through {chats:,} chats, {tools:,} turns with tools and {requests:,} requests".format(**done)
    report.table(title, ["", "Idle", *times, "Idle"], rows)

    for name in "gateway MB", "server MB":
        growth = during[-1][name] / during[-4][name] - 1
        report.target(f"{name} levels off", met=growth < 0.02, measured=f"{growth:+.1%} in the last three samples")
    allowed = {name: 0 if name.endswith(("tasks", "leases")) else POOLED for name in before if not name.endswith("MB")}
    leaked = [name for name in allowed if after[name] > before[name] + allowed[name]]
    report.target("no connection, task or lease leaks", met=not leaked, measured=", ".join(leaked) or "none")


parser = argparse.ArgumentParser(description="Ever new conversations through the gateway and the context server.")
parser.add_argument("--minutes", type=float, default=10, help="0 for only the cost of a turn")
length = parser.parse_args().minutes
report.setting("ctxwire")
with rig() as running:
    uvloop.run(cost.run(running))
if length:
    with rig() as running:
        uvloop.run(soak(running, length))
