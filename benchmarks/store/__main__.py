"""Starts private servers and runs the scenarios."""

import argparse
import asyncio
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import report
from benchmarks.store import append, durability, memory, read, tasks, writers
from tests.support.deployments import Postgres, RedisServer

SCENARIOS = ("append", "read", "writers", "tasks", "durability", "memory")
# PostgreSQL's own pause before each flush stands in for a slower disk, such as one on a cloud's network.
DISKS = {"this machine's disk": 0, "a disk that takes 1 ms longer to flush": 1000}


def main():
    options = _options()
    with TemporaryDirectory() as folder, RedisServer(folder) as server, server.client() as redis:
        report.setting("ctxwire", "openai-agents", "langchain-community", "llama-index-storage-chat-store-redis")
        print(f"Redis {redis.info()['redis_version']} on loopback; every contestant runs on {_driver()}")
        for scenario in options.only or SCENARIOS:
            _run(scenario, server.url, options)
            redis.flushall()


def _run(scenario, url, options):
    # A round of concurrent appends is much longer than one of single calls, so there are fewer.
    many, few = (3, 1) if options.quick else (40, 12)
    match scenario:
        case "append":
            asyncio.run(append.run(url, many))
        case "read":
            asyncio.run(read.run(url, many))
        case "writers":
            asyncio.run(writers.run(url, few))
        case "tasks":
            asyncio.run(tasks.run(url, few))
        case "durability" if options.archive:
            for disk, delay in DISKS.items():
                settings = "-c", "fsync=on", "-c", f"commit_delay={delay}", "-c", "commit_siblings=0"
                with TemporaryDirectory() as folder, Postgres(folder, *settings) as postgres:
                    asyncio.run(durability.run(url, postgres, few, f"With an archive on {disk}"))
        case "durability":
            print("\nDurability is skipped: it needs --archive.")
        case "memory" if options.data:
            asyncio.run(memory.run(url, options.data))
        case "memory":
            print("\nMemory is skipped: it needs --data.")


def _driver():
    return f"redis-py {version('redis')} with hiredis {version('hiredis')}, and on asyncio's own loop"


def _options():
    parser = argparse.ArgumentParser(prog="scripts/benchmark store")
    parser.add_argument("--only", choices=SCENARIOS, action="append", help="run this scenario; may be repeated")
    parser.add_argument("--archive", action="store_true", help="also measure durability, which needs PostgreSQL")
    parser.add_argument("--data", type=Path, help="a folder with trajectories.jsonl and payloads/, for memory")
    parser.add_argument("--quick", action="store_true", help="too few rounds to trust, to see that it works")
    options = parser.parse_args()
    if options.data and not all((options.data / name).exists() for name in ("trajectories.jsonl", "payloads")):
        parser.error(f"{options.data} must hold trajectories.jsonl and payloads/.")
    return options


main()
