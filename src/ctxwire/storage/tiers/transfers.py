"""What passes between Redis and the archive."""

from typing import Literal, NamedTuple

from ctxwire.storage.prompts import RecordedPrompt
from ctxwire.storage.records import Commit, Head, StoredEntry, Tip
from ctxwire.storage.redis.encoding import RedisHead, base_of

# Redis keeps this much of the end of an archived conversation.
TAIL_ENTRIES = 1000
TAIL_BYTES = 8 * 2**20


# What a round of the archiver is for. A request may wait for entries, so prompts have rounds of their own.
Cargo = Literal["entries", "prompts", "both"]


class PromptBacklog(NamedTuple):
    """Recorded prompts that the archive may lack, oldest first."""

    prompts: list[RecordedPrompt]
    # How many of the conversation's last prompts are to stay.
    most: int
    # The serial numbers of the last of these, and of the newest that Redis has.
    reached: int
    newest: int


class Backlog(NamedTuple):
    """What the archive may lack of one conversation: the writes after `since`, and recorded prompts."""

    name: str
    address: str
    head: RedisHead
    # The run of Redis in which it was asked for its unarchived entries. None for a single write, or only prompts.
    epoch: str | None
    since: Tip
    commits: list[Commit]
    artifacts: dict[str, bytes]
    prompts: PromptBacklog | None = None

    @property
    def is_check(self) -> bool:
        """Whether Redis may have rolled back, and is waiting to learn if its copy still stands."""
        return self.epoch is not None and self.epoch != self.head.get("epoch")

    @property
    def has_only_prompts(self) -> bool:
        return self.epoch is None and not self.commits

    @property
    def base(self) -> Tip:
        """The last entry that has left Redis."""
        return base_of(self.head)

    @property
    def tip(self) -> Tip:
        return self.commits[-1].tip if self.commits else self.since

    @property
    def last_prompt(self) -> str | None:
        """The id of its newest prompt's record."""
        return self.prompts.prompts[-1].id if self.prompts else None

    @property
    def size(self) -> int:
        size = sum(commit.effects["size"] for commit in self.commits)
        if self.prompts:
            size += sum(len(value) for prompt in self.prompts.prompts for value in prompt.values.values())
        return size


class Verdict(NamedTuple):
    """What the archive made of a backlog.

    - stored: it has the backlog now, and `head` is its own head.
    - diverged: it has other entries at those versions.
    - behind: it lacks the entry that the backlog follows.
    - erased: that incarnation was erased.
    - again: an erasure may have overtaken the backlog, which must be read again.
    """

    outcome: Literal["stored", "diverged", "behind", "erased", "again"]
    head: Head | None = None


class Tail(NamedTuple):
    """What Redis needs to carry on with an archived conversation."""

    address: str
    head: Head
    base: Tip
    base_size: int
    records: list[StoredEntry]
    # For each caller's key: the place of its write's last entry, and the digest of its content.
    keyed: dict[str, tuple[Tip, str]]
    # Writes with no key that their writer may still be repeating.
    recent: list[Tip]
    fields: dict[str, StoredEntry]
    artifacts: dict[str, bytes]
