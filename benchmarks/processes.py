"""Servers as processes on loopback, and what they use."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

from tests.support.servers import accepts_connections, free_port, wait_until

KEY = "sk-benchmark-benchmark-benchmark-key"
KEYS = f"k1:hs256:{KEY}"


class Server(NamedTuple):
    port: int
    pid: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def megabytes(self) -> float:
        return psutil.Process(self.pid).memory_info().rss / 10**6


@contextmanager
def started(port: int, *command: object, **variables: str) -> Iterator[Server]:
    quiet = {"stdout": subprocess.DEVNULL, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), env=os.environ | variables, **quiet) as process:
        try:
            wait_until(lambda: accepts_connections(port) or process.poll() is not None, 180)
            assert process.poll() is None, f"{command} did not start."
            yield Server(port, process.pid)
        finally:
            process.kill()


def module(name: str, *arguments: object):
    """One of the benchmarks' own, whose first argument is its port."""
    return started(port := free_port(), sys.executable, "-m", f"benchmarks.{name}", port, *arguments, CTXWIRE_KEYS=KEYS)


def cpu_seconds(pid: int) -> float:
    """With its children, such as PostgreSQL's for each connection."""
    parent, seconds = psutil.Process(pid), 0.0
    for process in parent, *parent.children():
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds
