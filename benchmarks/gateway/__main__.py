"""scripts/benchmark gateway"""

import resource
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from benchmarks import report
from benchmarks.gateway import contestants, load
from benchmarks.processes import Server, module
from benchmarks.timing import interleave
from tests.support.deployments import RedisServer

CHAT, SERVICE = "/v1/chat/completions", "/service"
RELAY, MINTING, LITELLM, HISTORY = "minimal aiohttp relay", "minting proxy", "LiteLLM", "history, 20 turns each"
STREAMS = 1000
# Longer than a turn's lease.
HELD_FOR = 35


async def speed(relay: Server, storeless: Server, ours: Server, litellm: Server) -> None:
    ways = {
        RELAY: (relay, SERVICE, 20),
        MINTING: (storeless, SERVICE, 20),
        "minting proxy, with a store": (ours, SERVICE, 20),
        LITELLM: (litellm, CHAT, None),
        "chat with no conversation": (ours, CHAT, None),
        HISTORY: (ours, CHAT, 20),
        "history, past the window": (ours, CHAT, 10**9),
    }
    rounds = {
        name: partial(load.rate, server, [load.conversations(path, turns) for _ in range(load.CONNECTIONS)])
        for name, (server, path, turns) in ways.items()
    }
    await rounds["history, past the window"](10)
    rates = await interleave({name: partial(run, 1) for name, run in rounds.items()}, rounds=15, budget=60)
    rows = [
        [name, f"{rate:,.0f}", f"{rate / rates[RELAY]:.2f}", f"{rate / rates[LITELLM]:.1f}"]
        for name, rate in rates.items()
    ]
    report.table(f"One worker, {load.CONNECTIONS} connections", ["", "Requests/s", "x relay", "x LiteLLM"], rows)
    minting, history = rates[MINTING] / rates[RELAY], rates[HISTORY] / rates[LITELLM]
    report.target("minting, half the relay's rate", met=minting >= 0.5, measured=f"{minting:.2f}")
    report.target("with history, 5 times LiteLLM's rate", met=history >= 5, measured=f"{history:.1f}")


def streams(folder: Path, upstream: str, store: str) -> None:
    rows = []
    for name, path in ("route", SERVICE), ("history", CHAT):
        with contestants.ctxwire(folder, upstream, store) as server:
            _, idle = uvloop.run(load.hold_streams(server, path, 1, 0))
            live, loaded = uvloop.run(load.hold_streams(server, path, STREAMS, HELD_FOR))
        rows.append([name, str(live), f"{idle:.0f}", f"{loaded:.0f}"])
    report.table(f"{STREAMS:,} streams for {HELD_FOR} s", ["", "Live", "MB with one", "MB with all"], rows)
    least = min(int(row[1]) for row in rows)
    report.target("all streams held", met=least == STREAMS, measured=str(least))


def main() -> None:
    report.setting("ctxwire", "aiohttp", "uvicorn")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 3 * STREAMS), hard))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        store = stack.enter_context(RedisServer(folder)).url
        upstream = stack.enter_context(module("gateway.upstream")).url
        with ExitStack() as racing:
            servers = [
                module("gateway.relay", upstream),
                contestants.ctxwire(folder, upstream, None),
                contestants.ctxwire(folder, upstream, store),
                contestants.litellm(folder, upstream),
            ]
            uvloop.run(speed(*map(racing.enter_context, servers)))
        streams(folder, upstream, store)


main()
