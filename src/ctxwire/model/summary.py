"""What stands in a prompt for the middle of a conversation."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """A summary's `text` stands for the messages from version `first` to `last`. `version` is its own entry's.

    Only a model's structured summary has the user's `goal`, the points that are `confirmed` and `open`, and the
    `objects` that were discussed.
    """

    version: int
    first: int
    last: int
    text: str
    goal: str = ""
    confirmed: list[str] = field(default_factory=list)
    open: list[str] = field(default_factory=list)
    objects: list[str] = field(default_factory=list)
