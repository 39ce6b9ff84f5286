"""The inspector on the demo's store, in a thread of the demo's own process."""

import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from ctxwire.asgi.listener import ReportingServer
from ctxwire.cli.demo.processes import DemoFailed
from ctxwire.conversation.store import Store
from ctxwire.inspector.app import create_inspector
from ctxwire.inspector.markup import link
from ctxwire.model.identity import Address


@contextmanager
def inspecting(store: Store, address: Address) -> Iterator[str]:
    """Serves the inspector during a block, and yields the link to the conversation at `address`."""
    key = secrets.token_urlsafe(24)
    ready = threading.Event()
    server = ReportingServer(uvicorn.Config(create_inspector(store, key), log_level="warning"), ready.set)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{link('/conversation', address, key=key)}"
        thread.start()
        try:
            while not ready.wait(0.05):
                if not thread.is_alive():
                    raise DemoFailed("The inspector did not start.")
            yield url
        finally:
            server.should_exit = True
            thread.join(5)
