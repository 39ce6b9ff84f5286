import secrets
import sys
from types import SimpleNamespace

import httpx
import pytest

from ctxwire.testing import signed_headers
from tests.proxy.support import KEYRING, running
from tests.support.servers import PATIENCE, free_port


@pytest.fixture(scope="package")
def server(redis_server):
    port, grpc_at = free_port(), f"127.0.0.1:{free_port()}"
    options = ["--store", redis_server.url, "--listen", f"127.0.0.1:{port}", "--grpc-listen", grpc_at]
    # The HTTP port opens last, so gRPC accepts too when this has seen it open.
    with running([sys.executable, "-m", "ctxwire", "serve", *options], port):
        yield SimpleNamespace(url=f"http://127.0.0.1:{port}", grpc=grpc_at)


@pytest.fixture
def headers():
    return signed_headers(KEYRING, secrets.token_hex(4), user_id="alice")


@pytest.fixture
def client(server, headers):
    with httpx.Client(base_url=f"{server.url}/v1", headers=headers, timeout=PATIENCE) as client:
        yield client
