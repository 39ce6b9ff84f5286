"""The servers and processes of a run."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.faults.journal import Journal
from benchmarks.faults.proxy import Proxies
from tests.support.deployments import Cluster, Postgres, RedisServer, Sentinel
from tests.support.deployments.base import Deployment

ROOT = Path(__file__).parents[2]


class Rig(Deployment):
    def __init__(self, folder, plan):
        super().__init__(Path(folder).resolve())
        self.plan = plan
        self.evicted = 0

    def deploy(self):
        enter = self.stack.enter_context
        self.journal = Journal(self.folder / "journal")
        self.log = enter((self.folder / "processes.log").open("a"))
        self.proxies = enter(Proxies())
        self.redis = enter(self._redis())
        self.archive = self.archiver = None
        if self.plan.archived:
            self.postgres = enter(Postgres(self.folder))
            self.archive = self.postgres.new_database()
            self.start_archiver()
        self.writers = [self.start_writer(number) for number in range(self.plan.writers)]
        for writer in self.writers:
            writer.stdout.readline()

    def _redis(self):
        fsync, front = self.plan.appendfsync, self.proxies.front
        config = () if fsync == "off" else ("--appendonly", "yes", "--appendfsync", fsync)
        if self.plan.topology == "cluster":
            return Cluster(self.folder, *config, replicas=1, front=front)
        return (Sentinel if self.plan.topology == "sentinel" else RedisServer)(self.folder, *config, front=front)

    def primaries(self):
        return [self.redis] if self.plan.topology == "single" else self.redis.primaries()

    def settle(self):
        if self.plan.topology != "single":
            self.redis.settle()

    def store_options(self, archiver):
        options = self.plan.store_options(self.archive)
        return {**options, "archiver": archiver} if self.archive else options

    def start_writer(self, number):
        settings = {
            "url": self.redis.url,
            # One writer archives too, so that two archivers compete.
            "options": self.store_options(archiver=number == 0),
            "journal": str(self.journal.path),
            "seed": self.plan.seed,
            "number": number,
        }
        return self._start("benchmarks.faults.writer", json.dumps(settings), stdout=subprocess.PIPE)

    def start_archiver(self):
        arguments = ("archive", "--store", self.redis.url, "--archive", self.archive)
        self.archiver = self._start("ctxwire", *arguments, stdout=self.log)

    def _start(self, *arguments, stdout):
        command = [sys.executable, "-m", *arguments]
        process = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=stdout, stderr=self.log)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def check_processes(self):
        for process in filter(None, [*self.writers, self.archiver]):
            if process.poll() is not None:
                raise RuntimeError(f"{process.args[2]} ended by itself. See {self.log.name}.")

    def stop_processes(self):
        for writer in self.writers:
            writer.stdin.close()
        if any(writer.wait(60) for writer in self.writers):
            raise RuntimeError(f"A writer could not finish. See {self.log.name}.")
        if self.archiver:
            self.archiver.terminate()
            self.archiver.wait(60)
