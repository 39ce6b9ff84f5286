from itertools import combinations

from tests.support.deployments.base import HOST, Deployment
from tests.support.deployments.redis_server import RedisServer
from tests.support.servers import wait_until

SLOTS = 16384
SETTINGS = (
    *("--cluster-enabled", "yes"),
    *("--cluster-node-timeout", 1000),
    *("--cluster-replica-validity-factor", 0),
    *("--cluster-allow-replica-migration", "no"),
    # Clients are not told of a replica until it has been sent something.
    *("--repl-ping-replica-period", 1),
)


class Cluster(Deployment):
    """A Redis Cluster of three primaries, each with `replicas` replicas. The other arguments are RedisServer's."""

    def __init__(self, folder, *config, replicas=0, front=None, certificate=None):
        super().__init__(folder, *config)
        self.replicas = replicas
        self.options = {"front": front, "certificate": certificate}

    def deploy(self):
        buses = {}
        for _ in range(3 * (1 + self.replicas)):
            bus = self.reserve_port()
            node = RedisServer(self.folder, *SETTINGS, "--cluster-port", bus, *self.config, **self.options)
            buses[self.stack.enter_context(node)] = bus
        self.nodes = list(buses)
        self.ids = {node: node.call("CLUSTER", "MYID") for node in self.nodes}
        self.url = "redis://" + ",".join(node.address for node in self.nodes[:3])

        for index, node in enumerate(self.nodes):
            node.call("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for index, node in enumerate(self.nodes[:3]):
            node.call("CLUSTER", "ADDSLOTSRANGE", SLOTS * index // 3, SLOTS * (index + 1) // 3 - 1)
        for node, other in combinations(self.nodes, 2):
            node.call("CLUSTER", "MEET", HOST, other.port, buses[other])
        wait_until(lambda: all(self._view(node).keys() == set(self.ids.values()) for node in self.nodes), 30)
        for index, node in enumerate(self.nodes[3:]):
            node.call("CLUSTER", "REPLICATE", self.ids[self.nodes[index % 3]])
        self.settle()

    def primaries(self):
        return [node for node in self.nodes if node.is_primary()]

    def replicas_of(self, primary):
        return [node for node in self.nodes if node.follows(primary)]

    def slot(self, key):
        return self.primaries()[0].call("CLUSTER", "KEYSLOT", key)

    def owner(self, slot):
        ranges = self.primaries()[0].call("CLUSTER", "SLOTS")
        owner = next(primary[2] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if self.ids[node] == owner)

    def flushall(self):
        for node in self.primaries():
            node.call("FLUSHALL")

    def move_slot(self, slot, midway=None):
        """Moves a slot to another primary, and returns that. Calls `midway()` when half of the keys have gone."""
        source = self.owner(slot)
        others = [node for node in self.primaries() if node is not source]
        target = others[0]

        def keys():
            return source.call("CLUSTER", "GETKEYSINSLOT", slot, 1_000_000)

        def migrate(keys):
            if keys:
                source.call("MIGRATE", HOST, target.port, "", 0, 10_000, "KEYS", *keys)

        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", self.ids[source])
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", self.ids[target])
        try:
            migrate(keys()[::2])
            if midway:
                midway()
        finally:
            while rest := keys():
                migrate(rest)
            for node in (target, source, *others[1:]):
                node.call("CLUSTER", "SETSLOT", slot, "NODE", self.ids[target])
        self.settle()
        return target

    def fail_over(self, primary=None):
        """Kills a primary, waits for its replica's promotion, and brings it back as a replica. Returns the new one."""
        self.settle()
        primary = primary or self.primaries()[0]
        primary.kill()
        return self.replace(primary)

    def replace(self, dead):
        """The rest of a failover, for a primary that the caller has killed."""
        assert self.replicas, "A failover needs Cluster(replicas=1)."
        heirs = [node for node in self.nodes if node.running and self._primary_id(node) == self.ids[dead]]
        wait_until(lambda: any(node.is_primary() for node in heirs), 30)
        dead.start()
        self.settle()
        return next(node for node in self.nodes if self.ids[node] == self._primary_id(dead))

    def settle(self):
        """Waits until every node serves, all agree on the roles and slots, and the replicas have their copies."""

        def settled():
            views = [self._view(node) for node in self.nodes]
            return (
                all(view == views[0] and len(view) == len(self.nodes) for view in views)
                and all("cluster_state:ok" in node.call("CLUSTER", "INFO") for node in self.nodes)
                and [len(self.replicas_of(node)) for node in self.primaries()] == [self.replicas] * 3
            )

        wait_until(settled, 30)

    def _primary_id(self, node):
        return self._view(node)[self.ids[node]][0]

    def _view(self, node):
        """The primary and the slots of each node that `node` takes to be well."""
        rows = [line.split() for line in node.call("CLUSTER", "NODES").splitlines()]
        return {row[0]: (row[3], row[8:]) for row in rows if "fail" not in row[2] and "handshake" not in row[2]}
