"""One call after another to an instant server on loopback, with and without the propagating transport."""

from functools import partial
from time import perf_counter

import httpx

from benchmarks import report
from benchmarks.processes import KEY
from benchmarks.timing import interleave
from ctxwire import AsyncPropagatingTransport, Keyring, use_token

CALLS_A_ROUND = 10


async def run(url: str) -> None:
    keyring = Keyring({"k1": KEY})

    async def timed(client: httpx.AsyncClient) -> float:
        seconds = 0.0
        for _ in range(CALLS_A_ROUND):
            with use_token(keyring.mint("c1", user_id="alice")):
                start = perf_counter()
                answer = await client.post(url, json={"query": "Where is my order?"})
                seconds += perf_counter() - start
            assert answer.status_code == 200
        return seconds / CALLS_A_ROUND * 10**6

    async with (
        httpx.AsyncClient(transport=httpx.AsyncHTTPTransport()) as plain,
        httpx.AsyncClient(transport=AsyncPropagatingTransport(allow=[url])) as ours,
    ):
        clients = {"httpx": plain, "AsyncPropagatingTransport": ours}
        took = await interleave({name: partial(timed, one) for name, one in clients.items()}, rounds=600, budget=15)
    rows = [[name, f"{cost:.0f}", f"{cost / took['httpx']:.3f}"] for name, cost in took.items()]
    report.table("A call on loopback", ["", "µs", "x httpx"], rows)
    added = took["AsyncPropagatingTransport"] / took["httpx"] - 1
    report.target("at most 12% more", met=added <= 0.12, measured=f"{added:.1%}")
