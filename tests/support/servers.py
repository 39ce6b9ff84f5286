"""Real servers on loopback, for the length of a test."""

import asyncio
import atexit
import random
import socket
import threading
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import NamedTuple

import httpx_sse
import uvicorn

from tests.support.loops import StillLoop

# The limit on a wait for what must happen. Only a failing test spends it, so it can outlast a stalled machine.
PATIENCE = 120


def reserve_port(stack):
    """A TCP port that nobody takes until `stack` closes, even while nothing listens on it.

    It is below the range from which the kernel serves outgoing connections, and the UDP port of the same number is the
    lock that keeps other test processes off it.
    """
    for port in random.SystemRandom().sample(range(15000, 32000), 100):
        with suppress(OSError), ExitStack() as attempt:
            attempt.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            stack.push(attempt.pop_all())
            return port
    raise RuntimeError("There is no free port.")


_reserved = ExitStack()
atexit.register(_reserved.close)


def free_port():
    return reserve_port(_reserved)


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


async def eventually(condition, seconds=PATIENCE):
    async with asyncio.timeout(seconds):
        while not await condition():
            await asyncio.sleep(0.01)


def accepts_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serve(app, loop=None):
    """Runs an ASGI app under uvicorn in a thread, on asyncio's own loop or on the one given. Yields its URL."""
    config = uvicorn.Config(
        app,
        loop=(lambda: loop) if loop else "asyncio",
        log_config=None,
        ws="websockets-sansio",
        ws_ping_interval=None,
        timeout_keep_alive=60,
        proxy_headers=False,
    )
    server = uvicorn.Server(config)
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            if isinstance(loop, StillLoop):
                loop.release()
            thread.join(10)


@asynccontextmanager
async def lossy_proxy(port):
    """A TCP proxy. Yields its port and a list: a request with the bytes put there is served, but not answered."""
    markers, relays = [], []

    async def relay(client_reader, client_writer):
        relays.append(asyncio.current_task())
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        losing = False

        async def forward_requests():
            nonlocal losing
            while data := await client_reader.read(65536):
                if markers and markers[0] in data:
                    markers.pop(0)
                    losing = True
                server_writer.write(data)
            server_writer.close()

        forwarding = asyncio.create_task(forward_requests())
        while (data := await server_reader.read(65536)) and not losing:
            client_writer.write(data)
        client_writer.close()
        await forwarding

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1], markers
        await asyncio.gather(*relays)


class ServerSent(NamedTuple):
    id: str
    kind: str
    data: dict


def server_sent(response):
    """Yields a response's events, as the package httpx-sse reads them."""
    for event in httpx_sse.EventSource(response).iter_sse():
        if event.data:
            yield ServerSent(event.id, event.event, event.json())
