from tests.support.deployments.base import HOST, Deployment
from tests.support.deployments.redis_server import RedisServer
from tests.support.servers import wait_until

NAME = "main"


class Watcher(RedisServer):
    """The sentinel process."""

    def __init__(self, folder, primary):
        super().__init__(folder, "--sentinel", certificate=primary.certificate)
        self.watched = primary

    def settings(self):
        return f"""
            bind {HOST}
            port {self.port}
            sentinel monitor {NAME} {HOST} {self.watched.public_port} 1
            sentinel down-after-milliseconds {NAME} 700
            sentinel failover-timeout {NAME} 3000
        """

    def start(self, *config):
        super().start(*config)
        # By default it looks for replicas every 10 seconds, and stands still for 30 after a busy moment.
        self.call("SENTINEL", "DEBUG", "INFO-PERIOD", 200, "PING-PERIOD", 200, "TILT-PERIOD", 500)


class Sentinel(Deployment):
    """A primary, a replica and one sentinel. `config` and `front` are RedisServer's, for the first two.

    With a `certificate`, all three speak only TLS.
    """

    def __init__(self, folder, *config, front=None, certificate=None):
        super().__init__(folder, *config)
        self.options = {"front": front, "certificate": certificate}

    def deploy(self):
        self.nodes = [RedisServer(self.folder, *self.config, **self.options) for _ in range(2)]
        primary, replica = map(self.stack.enter_context, self.nodes)
        replica.call("REPLICAOF", HOST, primary.public_port)
        replica.call("CONFIG", "REWRITE")
        self.watcher = self.stack.enter_context(Watcher(self.folder, primary))
        self.url = f"redis+sentinel://{self.watcher.address}/{NAME}"
        self.settle()

    def primary(self):
        """The node that the sentinel names."""
        _, port = self.watcher.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", NAME)
        return next(node for node in self.nodes if node.public_port == int(port))

    def replica(self):
        primary = self.primary()
        return next(node for node in self.nodes if node is not primary)

    def primaries(self):
        return [self.primary()]

    def flushall(self):
        self.primary().call("FLUSHALL")

    def fail_over(self):
        """Kills the primary, waits for the promotion, and brings it back as the replica. Returns the new primary."""
        self.settle()
        primary = self.primary()
        primary.kill()
        return self.replace(primary)

    def replace(self, dead):
        """The rest of a failover, for a primary that the caller has killed."""
        wait_until(lambda: self.primary() is not dead, 30)
        new = self.primary()
        dead.start("--replicaof", HOST, new.public_port)
        dead.call("CONFIG", "REWRITE")
        self.settle()
        return new

    def settle(self):
        """Waits until the replica has its copy, and the sentinel knows that it could promote it."""

        def settled():
            with self.watcher.client() as client:
                flags = client.sentinel_master(NAME)["flags"]
                replicas = [(seen["flags"], seen["master-link-status"]) for seen in client.sentinel_slaves(NAME)]
            return flags == "master" and replicas == [("slave", "ok")] and self.replica().follows(self.primary())

        wait_until(settled, 30)
