"""The inspector on the demo's store, in a thread of the demo's own process."""

import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from ctxwire.conversation.store import Store
from ctxwire.inspector.app import create_inspector
from ctxwire.inspector.rendering import link
from ctxwire.model.identity import Address


@contextmanager
def inspecting(store: Store, address: Address) -> Iterator[str]:
    """Yields the link to that conversation."""
    key = secrets.token_urlsafe(24)
    server = uvicorn.Server(uvicorn.Config(create_inspector(store, key), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{link('/conversation', address, key=key)}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(5)
