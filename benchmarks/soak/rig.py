"""The servers of a soak, and what they hold at one moment."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
import psutil
import psycopg

from benchmarks.processes import Server, module
from tests.support.deployments import Postgres, RedisServer


class Rig(NamedTuple):
    redis: RedisServer
    postgres: Postgres
    archive: str
    gateway: Server
    server: Server

    def ask_archive(self, query: str) -> int:
        with psycopg.connect(self.archive) as connection:
            return int(connection.execute(query).fetchone()[0])

    def held(self) -> dict[str, float]:
        figures = {}
        for name, one in ("gateway", self.gateway), ("server", self.server):
            counts = httpx.get(f"{one.url}/probe", trust_env=False, timeout=30).json()
            counts |= {"MB": one.megabytes(), "descriptors": psutil.Process(one.pid).num_fds()}
            figures |= {f"{name} {what}": count for what, count in counts.items()}
        with self.redis.client() as client:
            info = client.info()
            figures |= {"Redis MB": info["used_memory"] / 10**6, "Redis connections": info["connected_clients"]}
            figures["leases"] = sum(1 for _ in client.scan_iter("*:turn", count=10_000))
        connected = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        return figures | {"PostgreSQL connections": self.ask_archive(connected)}


@contextmanager
def rig() -> Iterator[Rig]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        redis, postgres = stack.enter_context(RedisServer(folder)), stack.enter_context(Postgres(folder))
        archive, model = postgres.new_database(), stack.enter_context(module("gateway.upstream")).url
        gateway = stack.enter_context(module("soak.server", redis.url, archive, model))
        yield Rig(redis, postgres, archive, gateway, stack.enter_context(module("soak.server", redis.url, archive)))
