"""Runs one of the demo's processes, and ends it when the demo is gone, even if that was killed.

Usage: child.py app MODULE SOCKET_FD HOP_FILE, or child.py command PROGRAM [ARGUMENT ...].
"""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import uvicorn
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send


def when_orphaned(stop: Callable[[], None]) -> None:
    def watch() -> None:
        # The demo holds the other end of this pipe, and never writes to it.
        os.read(sys.stdin.fileno(), 1)
        stop()

    threading.Thread(target=watch, daemon=True).start()


def recording_hops(app: ASGIApp, name: str, hop_file: Path) -> ASGIApp:
    """Notes what each request really carried, so that the samples need no code for the display."""

    async def observed(scope: Scope, receive: Receive, send: Send) -> None:
        arrived = time.time()

        async def note_status(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = Headers(scope=scope)
                hop = {
                    "arrived": arrived,
                    "service": name,
                    "route": f"{scope['method']} {scope['path']}",
                    "status": message["status"],
                    "request_id": headers.get("x-request-id"),
                    "trace_id": headers.get("x-trace-id"),
                    "has_token": "x-ai-context-token" in headers,
                    "has_turn": "x-ai-context-turn" in headers,
                }
                with hop_file.open("a") as hops:
                    hops.write(json.dumps(hop) + "\n")
            await send(message)

        await app(scope, receive, note_status)

    return observed


def run_app(module: str, socket_fd: str, hop_file: str) -> None:
    from ctxwire.telemetry.exporters import flush_exports, start_exporting

    def stop() -> None:
        flush_exports()
        os._exit(0)

    when_orphaned(stop)
    # Whatever name the demo itself was given, each process is a service of its own.
    name = module.removeprefix("services.").partition(".")[0]
    os.environ["OTEL_SERVICE_NAME"] = name
    start_exporting(name)
    app = recording_hops(import_module(module).app, name, Path(hop_file))
    # Idle connections outlast httpx's five seconds, so that no client picks one up as it closes.
    config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=60)
    uvicorn.Server(config).run([socket.socket(fileno=int(socket_fd))])


def run_command(*command: str) -> None:
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    when_orphaned(process.kill)
    process.wait()


if __name__ == "__main__":
    if sys.argv[1] == "app":
        run_app(*sys.argv[2:])
    else:
        run_command(*sys.argv[2:])
