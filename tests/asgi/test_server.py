import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from tests.support.servers import accepts_connections, free_port, wait_until

# Each answer is the number of the loop's tick in which its request was read.
PROGRAM = """
import asyncio, sys
from starlette.responses import PlainTextResponse
from ctxwire.asgi.server import run_server

ticks = 0

def tick():
    global ticks
    ticks += 1
    asyncio.get_running_loop().call_soon(tick)

async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        tick()
    else:
        await PlainTextResponse(str(ticks))(scope, receive, send)

run_server("test", app, sys.argv[1])
"""


def test_callers_who_connect_together_are_not_taken_one_a_tick():
    port = free_port()
    with subprocess.Popen([sys.executable, "-c", PROGRAM, f"127.0.0.1:{port}"]) as server:
        try:
            wait_until(lambda: accepts_connections(port), 60)
            ask([socket.create_connection(("127.0.0.1", port))])
            server.send_signal(signal.SIGSTOP)
            callers = [socket.create_connection(("127.0.0.1", port)) for _ in range(100)]
            ticks = ask(callers, then=lambda: server.send_signal(signal.SIGCONT))
        finally:
            server.kill()
    assert max(ticks) - min(ticks) < 25


def ask(callers, then=lambda: None):
    for caller in callers:
        caller.sendall(b"GET / HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n")
    then()
    ticks = []
    for caller in callers:
        with caller, caller.makefile("rb") as answer:
            ticks.append(int(answer.read().rpartition(b"\n")[2]))
    return ticks


# A start-up notes its process, and waits while the file "hold" exists. It fails if "fail" does.
GATED = """
import os, signal, sys, time
from contextlib import asynccontextmanager
from pathlib import Path
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

@asynccontextmanager
async def lifespan(app):
    Path(f"starting-{os.getpid()}").touch()
    while Path("hold").exists():
        time.sleep(0.01)
    if Path("fail").exists():
        raise RuntimeError("The start-up failed.")
    yield

def make_app():
    return Starlette(routes=[Route("/healthz", PlainTextResponse(str(os.getpid())))], lifespan=lifespan)

if __name__ == "__main__":
    from ctxwire.asgi import server
    from ctxwire.asgi import workers

    signal.signal(signal.SIGUSR1, lambda *_: setattr(workers, "_LOOKS_UNTIL_HUNG", 3))
    signal.signal(signal.SIGUSR2, lambda *_: setattr(workers, "_LOOKS_UNTIL_HUNG", 10_000))
    count = int(sys.argv[2])
    server.run_server("test", make_app() if count == 1 else "gated:make_app", sys.argv[1], workers=count)
"""


class Gated:
    """A server whose start-up the test holds back."""

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.hold = folder / "hold"
        self.fail = folder / "fail"
        self.announcement = f"ctxwire test on http://127.0.0.1:{self.port}\n"

    def start(self, workers):
        (self.folder / "gated.py").write_text(GATED)
        command = [sys.executable, "gated.py", f"127.0.0.1:{self.port}", str(workers)]
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stderr=log, start_new_session=True)

    def log(self):
        return (self.folder / "log").read_text()

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log())

    def starters(self, count):
        """Waits until that many start-ups have begun, and returns their process ids."""
        wait_until(lambda: len(list(self.folder.glob("starting-*"))) >= count)
        return {int(path.name.removeprefix("starting-")) for path in self.folder.glob("starting-*")}

    def answering_process(self):
        return int(httpx.get(f"http://127.0.0.1:{self.port}/healthz", timeout=60).text)


@pytest.fixture
def gated(tmp_path):
    server = Gated(tmp_path)
    yield server
    with suppress(ProcessLookupError):
        os.killpg(server.process.pid, signal.SIGKILL)
    server.process.wait()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_server_neither_accepts_nor_announces_itself_until_it_has_started(gated, workers):
    gated.hold.touch()
    gated.start(workers)
    starters = gated.starters(workers)
    assert gated.log() == ""
    assert not accepts_connections(gated.port)

    gated.hold.unlink()
    gated.wait_for_log(gated.announcement)
    assert gated.answering_process() in starters
    assert gated.log() == gated.announcement


@pytest.mark.parametrize("workers", [1, 2])
def test_a_start_up_that_fails_announces_nothing_and_exits_with_an_error(gated, workers):
    gated.fail.touch()
    gated.start(workers)
    assert gated.process.wait() > 0
    assert "The start-up failed." in gated.log()
    assert gated.announcement not in gated.log()


def test_an_address_that_is_taken_during_start_up_is_an_error(gated):
    gated.hold.touch()
    gated.start(1)
    gated.starters(1)
    with socket.create_server(("127.0.0.1", gated.port)):
        gated.hold.unlink()
        assert gated.process.wait() > 0
    assert "its address was taken during start-up" in gated.log()
    assert gated.announcement not in gated.log()


def test_a_dead_or_hung_worker_is_replaced_and_logged_but_a_slow_starter_is_waited_for(gated):
    gated.start(2)
    gated.wait_for_log(gated.announcement)
    dead, hung = gated.starters(2)

    gated.hold.touch()
    os.kill(dead, signal.SIGKILL)
    gated.wait_for_log(f"Worker {dead} was ended by signal 9. Another takes its place.")
    [slow] = gated.starters(3) - {dead, hung}

    # The starter falls silent first, so it has outlasted the supervisor's patience when the other is found hung.
    os.kill(slow, signal.SIGSTOP)
    os.kill(hung, signal.SIGSTOP)
    gated.process.send_signal(signal.SIGUSR1)
    gated.wait_for_log(f"Worker {hung} gave no sign of life")
    gated.process.send_signal(signal.SIGUSR2)
    [last] = gated.starters(4) - {dead, hung, slow}

    os.kill(last, signal.SIGSTOP)
    os.kill(slow, signal.SIGCONT)
    gated.hold.unlink()
    assert gated.answering_process() == slow
    assert gated.log().count("Worker") == 2
    assert gated.log().count(gated.announcement) == 1


def test_sighup_renews_the_workers_and_they_end_with_their_supervisor(gated):
    gated.start(2)
    gated.wait_for_log(gated.announcement)
    old = gated.starters(2)

    gated.hold.touch()
    gated.process.send_signal(signal.SIGHUP)
    new = gated.starters(4) - old
    assert gated.answering_process() in old

    gated.hold.unlink()
    wait_until(lambda: not any(map(is_running, old)))
    assert gated.answering_process() in new

    gated.process.kill()
    wait_until(lambda: not accepts_connections(gated.port))


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
