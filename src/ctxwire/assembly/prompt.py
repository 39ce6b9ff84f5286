"""What assembly is given and what it returns."""

import hashlib
from bisect import bisect_left
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, Literal

from ctxwire.assembly.anthropic.messages import to_anthropic
from ctxwire.errors import InvalidInput
from ctxwire.model.values import check_count, to_json

Reason = Literal[
    "system", "turn", "window", "pinned", "referred", "recalled", "spare", "summarised", "low value", "no room",
    "superseded", "stray",
]  # fmt: skip
KEPT: tuple[Reason, ...] = ("system", "turn", "window", "pinned", "referred", "recalled", "spare")


@dataclass(frozen=True, slots=True)
class Budget:
    """A model's context window, and the part of it to leave for the reply."""

    window: int
    reserve: int = 1024

    def __post_init__(self) -> None:
        check_count("window", self.window)
        check_count("reserve", self.reserve)
        if self.reserve >= self.window:
            raise InvalidInput(f"A reserve of {self.reserve} leaves nothing of a window of {self.window}.")


@dataclass(frozen=True, slots=True)
class Decision:
    """What became of the `count` messages from version `first` to `last`, and why."""

    first: int
    last: int
    count: int
    kept: bool
    reason: Reason


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    """How a prompt was made. docs/snapshots.md explains each field."""

    id: str = field(compare=False)
    request_id: str | None = field(compare=False)
    at: datetime = field(compare=False)
    conversation_id: str
    version: int
    policy: str
    budget: int
    limit: int
    tokens: dict[str, int]
    demand: int
    summarise_at: int | None
    trim_at: int
    truncated: bool
    decisions: list[Decision]
    compressed: list[int]
    summary: int | None
    documents: list[str]
    omitted_documents: list[str]
    expired_entities: list[str]
    hash: str

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON."""
        return asdict(self) | {"at": self.at.isoformat()}

    def decision(self, version: int) -> Decision | None:
        """On the message that has this version."""
        at = bisect_left(self.decisions, version, key=lambda decision: decision.last)
        return self.decisions[at] if at < len(self.decisions) and self.decisions[at].first <= version else None


@dataclass(frozen=True, slots=True)
class Prompt:
    """`messages` is ready for the provider, and costs `tokens`."""

    # Any, so that a type checker accepts the list for an SDK's own message types.
    messages: list[Any]
    tokens: int
    snapshot: Snapshot

    @property
    def hash(self) -> str:
        """Of the messages as they are now."""
        return hash_of(self.messages)

    def to_anthropic(self) -> dict[str, Any]:
        """`system` and `messages`, as arguments for Anthropic's Messages API."""
        return to_anthropic(self.messages)


def hash_of(messages: list[Any]) -> str:
    return hashlib.sha256(to_json(messages, checked=False)).hexdigest()[:32]
