"""Appends with no think time, beside a bare Starlette endpoint."""

import asyncio
import json
import secrets
from collections.abc import Iterator
from functools import partial
from time import perf_counter

from redis.asyncio import Redis

from benchmarks import report
from benchmarks.gateway.load import rate
from benchmarks.processes import KEY, Server
from benchmarks.timing import interleave
from ctxwire import Keyring
from ctxwire.storage.redis.keys import BUCKETS, key_in

BARE, OURS = "Starlette with one RPUSH", "ctxwire serve, archiving"
CONNECTIONS, SECONDS_A_ROUND = 64, 10
_UNARCHIVED = [key_in(bucket, "unarchived") for bucket in range(BUCKETS)]
TEXT = "Where is my order? I was told on Monday that it would be here by now, and I am away from Friday on. " * 2


def appends(keyring: Keyring) -> Iterator[bytes]:
    """One conversation after another, of 50 messages each. A token serves for five, as if they were of one request."""
    body = json.dumps({"messages": [{"role": "user", "content": TEXT}]})
    for name in iter(partial(secrets.token_hex, 8), None):
        for _ in range(10):
            headers = keyring.mint(name, user_id=name).headers | {
                "X-Conversation-Id": name,
                "Content-Length": len(body),
            }
            lines = "".join(f"{header}: {value}\r\n" for header, value in headers.items())
            request = f"POST /v1/conversation/messages HTTP/1.1\r\nHost: server\r\n{lines}\r\n{body}".encode()
            for _ in range(5):
                yield request


async def run(bare: Server, archiving: Server, redis_only: Server, store: str) -> None:
    keyring = Keyring({"k1": KEY})

    async def sustained(server: Server, callers: list[Iterator[bytes]]) -> float:
        """The archive's catching up counts as part of the round, and does not disturb the next."""
        start = perf_counter()
        answers = await rate(server, callers, SECONDS_A_ROUND, b'"version"') * (perf_counter() - start)
        while server is archiving and await redis.exists(*_UNARCHIVED):
            await asyncio.sleep(0.03)
        return answers / (perf_counter() - start)

    servers = {BARE: bare, OURS: archiving, "ctxwire serve, Redis alone": redis_only}
    rounds = {
        name: partial(sustained, server, [appends(keyring) for _ in range(CONNECTIONS)])
        for name, server in servers.items()
    }
    async with Redis.from_url(store) as redis:
        rates = await interleave(rounds, rounds=5, budget=90)
    rows = [[name, f"{found:,.0f}", f"{found / rates[BARE]:.2f}"] for name, found in rates.items()]
    report.table(f"One process, {CONNECTIONS} connections", ["", "Appends/s", "x bare"], rows)
    ratio = rates[OURS] / rates[BARE]
    report.target("half the bare endpoint's rate", met=ratio >= 0.5, measured=f"{ratio:.2f}")
