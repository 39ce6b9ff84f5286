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
from tests.support.deployments import Postgres, RedisServer

CHAT = "/v1/chat/completions"
RESPONSES = "/v1/responses"
SERVICE = "/service"

RELAY = "minimal aiohttp relay"
MINTING = "minting proxy, with a store"
LITELLM = "LiteLLM"
HISTORY = "history, 20 turns each"
TRIMMED = "history, past the window"
CHAINS = "Responses, 20 turns each"
# Each of these is to reach so many times the rate of another.
TARGETS = {MINTING: (0.6, RELAY), HISTORY: (10, LITELLM), TRIMMED: (5, LITELLM), CHAINS: (8, LITELLM)}
STREAMS = 1000
# Longer than a turn's lease.
HELD_FOR = 35


async def speed(relay: Server, storeless: Server, ours: Server, archiving: Server, litellm: Server) -> None:
    ways = {
        RELAY: (relay, load.conversations, SERVICE, 20),
        "minting proxy": (storeless, load.conversations, SERVICE, 20),
        MINTING: (ours, load.conversations, SERVICE, 20),
        LITELLM: (litellm, load.conversations, CHAT, None),
        "chat with no conversation": (ours, load.conversations, CHAT, None),
        HISTORY: (ours, load.conversations, CHAT, 20),
        "the same with an archive": (archiving, load.conversations, CHAT, 20),
        TRIMMED: (ours, load.conversations, CHAT, 10**9),
        CHAINS: (ours, load.chains, RESPONSES, 20),
    }
    rounds = {
        name: partial(load.rate, server, [caller(path, turns) for _ in range(load.CONNECTIONS)])
        for name, (server, caller, path, turns) in ways.items()
    }
    await rounds[TRIMMED](15)
    rates = await interleave({name: partial(run, 1) for name, run in rounds.items()}, rounds=15, budget=60)
    rows = [
        [name, f"{rate:,.0f}", f"{rate / rates[RELAY]:.2f}", f"{rate / rates[LITELLM]:.1f}"]
        for name, rate in rates.items()
    ]
    report.table(f"One worker, {load.CONNECTIONS} connections", ["", "Requests/s", "x relay", "x LiteLLM"], rows)
    for name, (least, peer) in TARGETS.items():
        ratio = rates[name] / rates[peer]
        report.target(f"{name}: {least} times the rate of {peer}", met=ratio >= least, measured=f"{ratio:.2f}")


async def first_words(model: Server, ours: Server, archiving: Server, litellm: Server) -> None:
    ways = {"the model alone": model, "LiteLLM, no history": litellm, "history": ours, "with an archive": archiving}
    rounds = {name: partial(load.first_word, server, CHAT, 10) for name, server in ways.items()}
    took = await interleave(rounds, rounds=30, budget=20)
    rows = [[name, f"{ms:.1f}", f"{ms - took['the model alone']:.1f}"] for name, ms in took.items()]
    report.table("Time to the first word, after ten turns", ["", "ms", "Added, ms"], rows)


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
        model = stack.enter_context(module("gateway.upstream"))
        upstream = model.url
        with ExitStack() as racing:
            archive = racing.enter_context(Postgres(folder)).new_database()
            servers = [
                module("gateway.relay", upstream),
                contestants.ctxwire(folder, upstream, None),
                contestants.ctxwire(folder, upstream, store),
                contestants.ctxwire(folder, upstream, f"{store}/1", archive),
                contestants.litellm(folder, upstream),
            ]
            relay, storeless, *chats = map(racing.enter_context, servers)
            uvloop.run(speed(relay, storeless, *chats))
            uvloop.run(first_words(model, *chats))
        streams(folder, upstream, store)


main()
