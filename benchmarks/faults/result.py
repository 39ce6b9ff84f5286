"""What a run showed, and whether its mode allows that."""

from collections import Counter
from dataclasses import asdict, dataclass
from functools import cached_property

from benchmarks.faults.checker import blame, check
from benchmarks.faults.journal import Event
from benchmarks.faults.plan import Plan


@dataclass
class Result:
    plan: Plan
    events: list[Event]
    histories: dict[str, list[str]]
    # As read from the archive alone, if there is one.
    archived: dict[str, list[str]] | None = None
    dropped_replies: int = 0
    evicted_keys: int = 0
    seconds: float = 0

    @cached_property
    def findings(self):
        return check(self.events, self.histories)

    @cached_property
    def causes(self):
        return blame(self.events, self.findings.lost, self.plan.lossy_faults())

    @property
    def faults(self):
        return Counter(event.name for event in self.events if event.kind == "fault")

    def violations(self):
        """The guarantees that were broken, each with the writes or conversations that show it."""
        found = asdict(self.findings)
        found["lost"] = [name for name, cause in self.causes.items() if cause is None]
        found["unexpected_error"] = [event.name for event in self.events if event.kind == "failed"]
        if self.archived is not None:
            found["archive_differs"] = [name for name, kept in self.histories.items() if kept != self.archived[name]]
        return {kind: sorted(names) for kind, names in found.items() if names}

    def __str__(self):
        kinds = Counter(event.kind for event in self.events)
        acknowledged = kinds["acked"] + kinds["replayed"]
        writes = {
            "acknowledged": acknowledged,
            "of them as repeats": kinds["replayed"],
            "never acknowledged": kinds["sent"] - acknowledged,
        }
        stored = {"conversations": len(self.histories), "longest": max(map(len, self.histories.values()))}
        broken = [f"{kind} ({len(names)}): {', '.join(names[:5])}" for kind, names in self.violations().items()]
        rows = {
            "run": " ".join(f"--{name} {value}" for name, value in asdict(self.plan).items()),
            "faults": _listed(self.faults),
            "effects": _listed(
                {
                    "replies dropped": self.dropped_replies,
                    "keys evicted": self.evicted_keys,
                    "StoreUnavailable": kinds["unavailable"],
                }
            ),
            "writes": f"{_listed(writes)}, in {self.seconds:.0f} s",
            "stored": _listed(stored),
            "checker": _listed({kind: len(names) for kind, names in asdict(self.findings).items()}),
            "lost to": _listed(Counter(filter(None, self.causes.values()))),
            "verdict": "BROKEN: " + "; ".join(broken) if broken else "the mode's guarantees held",
        }
        return "\n".join(f"{label:9}{row}" for label, row in rows.items() if row)


def _listed(counts):
    return ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in counts.items())
