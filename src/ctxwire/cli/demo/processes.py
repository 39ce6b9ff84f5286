"""Starts child processes, and sees to it that none outlives the demo."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from ctxwire.errors import CtxwireError

# In seconds. Six interpreters import at once, perhaps on a busy machine.
_START_WITHIN = 60.0


class DemoFailed(CtxwireError):
    """The demo could not go on."""


class Processes:
    def __init__(self, log_folder: Path) -> None:
        self._log_folder = log_folder
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A second Ctrl-C must not cut the clean-up short.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            for process in self._running.values():
                assert process.stdin
                process.stdin.close()
            for process in self._running.values():
                process.wait()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def start(
        self, name: str, arguments: Sequence[str], environment: Mapping[str, str], inherit: Sequence[int] = ()
    ) -> None:
        with (self._log_folder / f"{name}.log").open("wb") as log:
            self._running[name] = subprocess.Popen(
                # -P keeps the script's own folder off the path.
                [sys.executable, "-P", Path(__file__).with_name("child.py"), *arguments],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=inherit,
                # Ctrl-C then reaches only the demo, which stops its children in good order.
                start_new_session=True,
            )

    def wait_until(self, name: str, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_WITHIN
        while not is_ready():
            if self._running[name].poll() is not None or time.monotonic() > deadline:
                raise DemoFailed(f"{name} did not start: {self._last_line(name) or 'it printed nothing'}")
            time.sleep(0.05)

    def last_errors(self) -> str:
        lines = {name: self._last_line(name) for name in self._running}
        return "\n".join(f"  {name}: {line}" for name, line in lines.items() if line)

    def _last_line(self, name: str) -> str:
        return (self._log_folder / f"{name}.log").read_text(errors="replace").strip().rpartition("\n")[2]
