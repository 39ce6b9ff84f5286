import signal
import socket
import subprocess
import sys

from tests.support.servers import accepts_connections, free_port, wait_until

# Each answer is the number of the loop's tick in which its request was read.
PROGRAM = """
import asyncio, sys
from starlette.responses import PlainTextResponse
from ctxwire.asgi.running import run_server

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
