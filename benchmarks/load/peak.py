"""Appends with no think time, beside a bare Starlette endpoint."""

import asyncio
import json
import secrets
from collections.abc import Iterator
from functools import partial
from time import perf_counter

import httpx

from benchmarks import report
from benchmarks.gateway.load import rate
from benchmarks.processes import KEY, Server
from benchmarks.timing import interleave
from ctxwire import Keyring

BARE, OURS = "Starlette with one RPUSH", "ctxwire serve, archiving"
CONNECTIONS, SECONDS_A_ROUND = 64, 3
TEXT = "Where is my order? I was told on Monday that it would be here by now, and I am away from Friday on. " * 2


def appends(keyring: Keyring) -> Iterator[bytes]:
    """One conversation after another, of 50 messages each."""
    body = json.dumps({"messages": [{"role": "user", "content": TEXT}]})
    while True:
        token = keyring.mint(name := secrets.token_hex(8), user_id=secrets.token_hex(4))
        headers = token.headers | {"X-Conversation-Id": name, "Content-Length": len(body), "Host": "server"}
        lines = "".join(f"{header}: {value}\r\n" for header, value in headers.items())
        yield from [f"POST /v1/conversation/messages HTTP/1.1\r\n{lines}\r\n{body}".encode()] * 50


async def run(bare: Server, archiving: Server, redis_only: Server) -> None:
    keyring = Keyring({"k1": KEY})

    async def sustained(server: Server, callers: list[Iterator[bytes]]) -> float:
        """The archive's catching up counts as part of the round, and does not disturb the next."""
        start = perf_counter()
        answers = await rate(server, callers, SECONDS_A_ROUND, b'"version"') * (perf_counter() - start)
        while server is archiving and "ctxwire_archive_backlog 0.0" not in (await client.get("/metrics")).text:
            await asyncio.sleep(0.05)
        return answers / (perf_counter() - start)

    servers = {BARE: bare, OURS: archiving, "ctxwire serve, Redis alone": redis_only}
    rounds = {
        name: partial(sustained, server, [appends(keyring) for _ in range(CONNECTIONS)])
        for name, server in servers.items()
    }
    async with httpx.AsyncClient(base_url=archiving.url, trust_env=False) as client:
        rates = await interleave(rounds, rounds=7, budget=60)
    rows = [[name, f"{found:,.0f}", f"{found / rates[BARE]:.2f}"] for name, found in rates.items()]
    report.table(f"One process, {CONNECTIONS} connections", ["", "Appends/s", "x bare"], rows)
    ratio = rates[OURS] / rates[BARE]
    report.target("half the bare endpoint's rate", met=ratio >= 0.5, measured=f"{ratio:.2f}")
