"""What a run does, and what it may lose."""

import random
from dataclasses import dataclass

TOPOLOGIES = ("single", "sentinel", "cluster")
MODES = ("redis", "write-behind", "replicas", "write-through")
PERSISTENCE = ("always", "everysec", "off")
WRITES_PER_ROUND = 20_000


@dataclass(frozen=True)
class Plan:
    topology: str = "single"
    mode: str = "write-through"
    appendfsync: str = "everysec"
    writes: int = 2000
    seed: int = 1
    writers: int = 3
    rounds: int = 1

    def __post_init__(self):
        if self.mode == "replicas" and self.topology == "single":
            raise ValueError("The replicas mode needs the sentinel or cluster topology.")
        if min(self.writes, self.writers, self.rounds) < 1:
            raise ValueError("A run needs at least one write, one writer and one round.")

    @property
    def archived(self):
        return self.mode != "redis"

    def store_options(self, archive):
        if not self.archived:
            return {}
        if self.mode == "write-through":
            # It is the default.
            return {"archive": archive}
        return {"archive": archive, "write_through": False, "replicas": int(self.mode == "replicas")}

    def faults(self):
        applies = {
            "drop_replies": True,
            "kill_writer": True,
            "flush_scripts": True,
            "restart_redis": True,
            "evict_expiring": self.archived,
            # In any other mode Redis has writes that the archive lacks, which this policy would take too.
            "evict_any": self.mode == "write-through",
            "fail_over": self.topology != "single",
            "move_slot": self.topology == "cluster",
            "kill_archiver": self.archived,
            "stop_postgres": self.archived,
            # Left out of the shortest runs, for their time.
            "stop_both": self.archived and self.rounds > 1,
        }
        return [fault for fault in applies if applies[fault]]

    def schedule(self):
        """Pairs of a number of acknowledged writes and the fault that is then due. Each round has every fault."""
        chance, kinds = random.Random(self.seed), self.faults()
        faults = [fault for _ in range(self.rounds) for fault in chance.sample(kinds, len(kinds))]
        return list(zip(sorted(chance.randrange(self.writes) for _ in faults), faults, strict=True))

    def lossy_faults(self):
        """The faults that may take acknowledged writes with them."""
        if self.mode == "write-through":
            return set()
        lossy, restarts = set(), {"restart_redis", "stop_both"}
        if self.appendfsync != "always":
            # Replicas are no help: they copy a primary that comes back with less.
            lossy |= restarts
        if self.topology != "single" and self.mode != "replicas":
            # A slow restart becomes a failover, just when the primary has no replica to wait for.
            lossy |= restarts
        if self.topology != "single" and self.mode == "write-behind":
            lossy.add("fail_over")
        return lossy
