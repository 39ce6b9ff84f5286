from functools import partial

import pytest

from ctxwire import Store
from tests.support.deployments import RedisServer


@pytest.fixture
def server(tmp_path):
    """A Redis that the test may restart. It comes back as of its last SAVE."""
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture(params=["postgres", "sqlite"])
def archive(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def open_store(server, archive, clock):
    """Writing behind with no archiver in the background, so that each test says when the archive is written."""
    return partial(Store.from_url, server.url, archive=archive, write_through=False, archiver=False, clock=clock)
