"""What one turn of chat through the gateway costs each part, in conversations of 20 turns."""

import asyncio
from time import perf_counter

from benchmarks import report
from benchmarks.gateway import load
from benchmarks.processes import cpu_seconds
from benchmarks.soak.rig import Rig

SECONDS, TURNS = 30, 20


async def run(rig: Rig) -> None:
    def totals() -> dict[str, float]:
        processes = {"gateway": rig.gateway, "Redis": rig.redis.process, "PostgreSQL": rig.postgres.process}
        with rig.redis.client() as client:
            memory = client.info()["used_memory"]
        return {f"{name}, ms of processor": 1000 * cpu_seconds(one.pid) for name, one in processes.items()} | {
            "Redis, bytes": memory,
            "PostgreSQL, bytes": rig.ask_archive("SELECT pg_database_size(current_database())"),
            "PostgreSQL, bytes of WAL": rig.ask_archive("SELECT pg_current_wal_lsn() - '0/0'"),
        }

    callers = [load.conversations("/v1/chat/completions", TURNS) for _ in range(4 * load.CONNECTIONS)]
    await load.rate(rig.gateway, callers, 3)
    await asyncio.sleep(2)
    before, start = totals(), perf_counter()
    turns = await load.rate(rig.gateway, callers, SECONDS) * (perf_counter() - start)
    await asyncio.sleep(2)
    rows = [[name, f"{(total - before[name]) / turns:,.2f}"] for name, total in totals().items()]
    report.table(f"One turn, as the mean of {turns:,.0f}", ["", "Cost"], rows)
