"""What the deployments share: ports that stay theirs, and cleaning up."""

from contextlib import ExitStack
from pathlib import Path

from tests.support.servers import reserve_port

HOST = "127.0.0.1"


class Deployment:
    """A context manager. What `deploy` puts on the stack is undone on exit, and also if it fails half way."""

    def __init__(self, folder, *config):
        self.folder = Path(folder)
        self.config = config
        self.stack = ExitStack()

    def deploy(self):
        raise NotImplementedError

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.stack:
            self.deploy()
            self.stack = self.stack.pop_all()
        return self

    def __exit__(self, *error):
        self.stack.close()

    def reserve_port(self):
        return reserve_port(self.stack)
