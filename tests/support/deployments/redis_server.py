import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import redis
from redis.backoff import ConstantBackoff, NoBackoff
from redis.retry import Retry

from tests.support.deployments.base import HOST, Deployment
from tests.support.servers import wait_until


class RedisServer(Deployment):
    """One redis-server. `config` is its arguments, such as "--appendonly", "yes"; by default it persists nothing.

    `front` takes the server's port and returns that of a proxy. The server then gives the proxy as its address,
    so that clients go through it even when a Cluster or a Sentinel directs them.

    With a `certificate`, it speaks only TLS, to clients and to other servers.
    """

    def __init__(self, folder, *config, front=None, certificate=None):
        super().__init__(folder, *config)
        self.front = front
        self.certificate = certificate
        self.process = None

    def deploy(self):
        if not shutil.which("redis-server"):
            raise RuntimeError("The tests need redis-server 7+ on PATH. scripts/test installs it.")
        self.port = self.reserve_port()
        self.public_port = self.front(self.port) if self.front else self.port
        self.address = f"{HOST}:{self.public_port}"
        self.url = f"redis://{self.address}"
        self.home = Path(tempfile.mkdtemp(prefix="redis-", dir=self.folder)).resolve()
        # In a file, so that a role which Sentinel assigns outlasts a restart.
        (self.home / "redis.conf").write_text(self.settings() + self._tls_settings())
        self.stack.callback(self.kill)
        self.start()

    def settings(self):
        return f"""
            bind {HOST}
            port {self.port}
            save ""
            repl-diskless-sync-delay 0
            replica-announce-port {self.public_port}
            cluster-announce-port {self.public_port}
        """

    def _tls_settings(self):
        if not self.certificate:
            return ""
        return f"""
            port 0
            tls-port {self.port}
            tls-cert-file {self.certificate.path}
            tls-key-file {self.certificate.path}
            tls-ca-cert-file {self.certificate.authority}
            tls-auth-clients no
            tls-cluster yes
            tls-replication yes
        """

    def client(self, **options):
        """A direct client, which the caller closes."""
        if self.certificate:
            options |= {"ssl": True, "ssl_ca_certs": self.certificate.authority, "ssl_check_hostname": False}
        return redis.Redis(HOST, self.port, **{"retry": Retry(NoBackoff(), 0), "protocol": 2, **options})

    def call(self, *command):
        """Runs one command, and returns its reply as the server gave it."""
        # A replica answers LOADING while it takes a full copy.
        patience = Retry(ConstantBackoff(0.05), 600, supported_errors=(redis.BusyLoadingError,))
        with self.client(decode_responses=True, retry=patience) as client:
            client.response_callbacks.clear()
            return client.execute_command(*command)

    def start(self, *config):
        """Starts it on the same port and files. `config` holds for this start only."""
        command = ["redis-server", self.home / "redis.conf", *map(str, self.config + config)]
        with (self.home / "log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.home, stdout=log, stderr=log)
        wait_until(self._answers, 30)

    def _answers(self):
        assert self.running, (self.home / "log").read_text()
        try:
            self.call("PING")
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False
        return True

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    @property
    def running(self):
        return self.process.poll() is None

    def is_primary(self):
        return self.running and self.call("ROLE")[0] == "master"

    def follows(self, primary):
        """Whether this is a replica of `primary`, with its first copy made."""
        has_copy = self.running and self.call("ROLE")[:4] == ["slave", HOST, primary.public_port, "connected"]
        # The primary learns of it a moment later.
        return has_copy and primary.is_primary() and bool(primary.call("ROLE")[2])
