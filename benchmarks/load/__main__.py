"""scripts/benchmark load [--users N] [--seconds N] [--only locust|peak]"""

import argparse
import resource
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from benchmarks import report
from benchmarks.load import crowd, peak
from benchmarks.processes import KEY, KEYS, module, started
from tests.support.deployments import Postgres, RedisServer
from tests.support.servers import free_port


def main() -> None:
    parser = argparse.ArgumentParser(description="The context server under load.")
    parser.add_argument("--users", type=int, default=2000)
    parser.add_argument("--seconds", type=int, default=60, help="at the full number of users")
    parser.add_argument("--only", choices=("locust", "peak"))
    options = parser.parse_args()
    report.setting("ctxwire", "locust", "starlette", "uvicorn")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * options.users), hard))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        store = stack.enter_context(RedisServer(folder)).url
        archive = stack.enter_context(Postgres(folder)).new_database()

        def serve(*arguments: str):
            command = [sys.executable, "-m", "ctxwire", "serve", "--listen", f"127.0.0.1:{(port := free_port())}"]
            return stack.enter_context(started(port, *command, *arguments, CTXWIRE_KEYS=KEYS, CTXWIRE_METRICS_KEY=KEY))

        ours = serve("--store", store, "--archive", archive)
        if options.only != "peak":
            crowd.run(folder, ours, archive, options.users, options.seconds)
        if options.only != "locust":
            bare = stack.enter_context(module("load.bare", f"{store}/1"))
            uvloop.run(peak.run(bare, ours, serve("--store", f"{store}/2"), store))


main()
