"""What passes between Redis and the archive."""

from typing import Literal, NamedTuple

from ctxwire.storage.records import Commit, Head, Record, Tip

# Redis keeps this much of the end of an archived conversation.
TAIL_ENTRIES = 1000
TAIL_BYTES = 8 * 2**20


class Backlog(NamedTuple):
    """Writes that the archive may lack, which come after `since`. Redis holds nothing up to `base`."""

    name: str
    address: str
    head: Head
    # Under which Redis was asked for all that is unarchived. None for a single write.
    epoch: str | None
    base: Tip
    since: Tip
    commits: list[Commit]
    artifacts: dict[str, bytes]

    @property
    def is_check(self) -> bool:
        """Whether Redis may have rolled back, and is waiting to learn if its copy still stands."""
        return self.epoch != dict(self.head).get("epoch")

    @property
    def tip(self) -> Tip:
        return self.commits[-1].tip if self.commits else self.since


class Verdict(NamedTuple):
    """What the archive made of a backlog, and its own head afterwards.

    diverged: it has other entries at those versions. behind: it lacks `since`. again: the backlog may be outdated.
    """

    outcome: Literal["stored", "diverged", "behind", "erased", "again"]
    head: Head | None = None


class Tail(NamedTuple):
    """What Redis needs to carry on with an archived conversation."""

    address: str
    head: Head
    base: Tip
    base_size: int
    records: list[Record]
    # For each caller's key: the place of its write's last entry, and the digest of its content.
    keyed: dict[str, tuple[Tip, str]]
    # Writes with no key that their writer may still be repeating.
    recent: list[Tip]
    fields: dict[str, Record]
    artifacts: dict[str, bytes]
