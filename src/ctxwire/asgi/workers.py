"""Keeps several worker processes serving one socket.

uvicorn's own supervisor kills a worker that takes five seconds to import, and does not tell when all have started.
"""

import logging
import multiprocessing
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import uvicorn

from ctxwire.asgi.listener import ReportingServer

logger = logging.getLogger("ctxwire")

# Often enough that a signal seems to act at once.
_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_BETWEEN_HEARTBEATS = 1
# Silence is counted in looks, so that a pause of the whole machine is held against no worker.
_LOOKS_UNTIL_HUNG = 300
# A pause, so that a broken release is not started over and over at full speed.
_SECONDS_AFTER_FAILED_START = 5
# Windows has only the first two.
_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGTTIN", "SIGTTOU")


class Worker:
    """One process, as the supervisor sees it. Its first heartbeat says that it has started, however late that is."""

    def __init__(self, factory: str, options: dict[str, Any], listener: socket.socket) -> None:
        spawning = multiprocessing.get_context("spawn")
        self._heartbeats, its_end = spawning.Pipe(duplex=False)
        self.process = spawning.Process(target=_work, args=(factory, options, listener, its_end))
        with its_end:
            self.process.start()
        self.has_started = False
        self.is_outdated = False
        self._silent_looks = 0

    def failure(self) -> str | None:
        """Takes one look, and returns what has ended the worker, if anything has. A hung worker is killed."""
        code = self.process.exitcode
        self._silent_looks += 1
        with suppress(EOFError, OSError):
            while self._heartbeats.poll():
                self._heartbeats.recv_bytes()
                self.has_started = True
                self._silent_looks = 0
        if code is not None:
            return f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
        if self.has_started and self._silent_looks > _LOOKS_UNTIL_HUNG:
            self.process.kill()
            return f"gave no sign of life for {_LOOKS_UNTIL_HUNG * _SECONDS_BETWEEN_LOOKS:g} seconds"
        return None


class Supervisor:
    """Runs `count` workers, each with the app that the function named by `factory` makes.

    It takes uvicorn's signals: SIGHUP renews the workers, SIGTTIN adds one, and SIGTTOU removes one.
    """

    def __init__(self, factory: str, options: dict[str, Any], listener: socket.socket, count: int) -> None:
        self._factory = factory
        self._options = options
        self._listener = listener
        self._count = count
        self._workers: list[Worker] = []
        self._signals: list[str] = []
        self._is_up = False
        self._next_start = 0.0

    def run(self, on_ready: Callable[[], object]) -> None:
        """Calls `on_ready` when all workers have started, and returns when a signal has stopped them."""
        for name in _SIGNALS:
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), self._note_signal)
        try:
            while self._obey_signals():
                self._drop_failed()
                self._start_missing()
                self._retire_surplus()
                if not self._is_up and all(worker.has_started for worker in self._workers):
                    self._is_up = True
                    on_ready()
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        finally:
            self._stop()

    def _note_signal(self, number: int, _frame: object) -> None:
        self._signals.append(signal.Signals(number).name)

    def _obey_signals(self) -> bool:
        """Acts on the signals that have come, and returns whether to go on."""
        while self._signals:
            match self._signals.pop(0):
                case "SIGHUP":
                    for worker in self._workers:
                        worker.is_outdated = True
                case "SIGTTIN":
                    self._count += 1
                case "SIGTTOU":
                    self._count = max(self._count - 1, 1)
                case _:
                    return False
        return True

    def _drop_failed(self) -> None:
        for worker in list(self._workers):
            failure = worker.failure()
            if failure is None:
                continue
            self._workers.remove(worker)
            pid = worker.process.pid
            if worker.has_started:
                logger.warning("Worker %s %s. Another takes its place.", pid, failure)
            elif self._is_up and any(other.has_started for other in self._workers):
                logger.error(
                    "Worker %s %s as it started. Another follows in %g s.", pid, failure, _SECONDS_AFTER_FAILED_START
                )
                self._next_start = time.monotonic() + _SECONDS_AFTER_FAILED_START
            else:
                logger.error("Worker %s %s as it started, so the server stops.", pid, failure)
                raise SystemExit(1)

    def _start_missing(self) -> None:
        if time.monotonic() < self._next_start:
            return
        current = sum(not worker.is_outdated for worker in self._workers)
        for _ in range(self._count - current):
            self._workers.append(Worker(self._factory, self._options, self._listener))

    def _retire_surplus(self) -> None:
        """Stops the oldest workers, but only as far as others have started in their place."""
        while sum(worker.has_started for worker in self._workers) > self._count:
            oldest = self._workers.pop(0)
            oldest.process.terminate()
        # This reaps those that have ended since.
        multiprocessing.active_children()

    def _stop(self) -> None:
        # While this copy is open, callers would wait in its queue for a worker that never comes.
        self._listener.close()
        for worker in self._workers:
            worker.process.terminate()
        # These include the retired workers that are still finishing their streams.
        for process in multiprocessing.active_children():
            process.join()


def _work(factory: str, options: dict[str, Any], listener: socket.socket, heartbeats: Connection) -> None:
    def beat() -> None:
        with suppress(OSError):
            while True:
                heartbeats.send_bytes(b"")
                time.sleep(_SECONDS_BETWEEN_HEARTBEATS)
        # The supervisor is gone, and nobody else would stop this worker.
        server.should_exit = True

    # A thread, because a worker whose loop is busy or is finishing its streams is not hung.
    heart = threading.Thread(target=beat, daemon=True)
    server = ReportingServer(uvicorn.Config(factory, factory=True, **options), heart.start)
    server.run_until_stopped([listener])
