"""What a backend keeps of an answer under way, beside the log. All of it lapses by itself.

A draft is the text so far. The write that stores its answer deletes it, so a reader finds one or the other.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

# A mark that a conversation is followed lasts so many milliseconds, and one that it was stopped so many.
FOLLOWED_FOR = 5000
STOPPED_FOR = 600_000
# The length of a draft that the store does not hold, since it has not begun or another is in its place.
NOT_HELD = -1


class Beat(NamedTuple):
    """What the writer of an answer says now and then."""

    # With None, the beat only listens.
    draft_id: str | None
    turn_id: str | None
    # The microseconds since the answer began. A stop before then was meant for another.
    age: int
    # The text is added if the draft has just `offset` bytes. A draft that the beat begins stays empty.
    # Only NOT_HELD begins one, so a draft that was erased does not come back under an id that followers know.
    offset: int
    text: bytes
    # The milliseconds for which the draft outlasts its last beat.
    life: int


class Echo(NamedTuple):
    """What the store answers to a beat."""

    is_stopped: bool
    is_followed: bool
    # The bytes that the draft has now, or NOT_HELD.
    length: int
    # Whether this beat began it.
    is_new: bool


class Glimpse(NamedTuple):
    """A conversation to look at, and how much of which draft the reader has."""

    name: str
    draft_id: str = ""
    length: int = 0


class Pulse(NamedTuple):
    """What is going on in a conversation. Each part is empty if there is none."""

    # The id of the log's last entry. With an archive, it is empty too while Redis lacks the conversation.
    last_id: str
    turn_id: str
    draft_id: str
    # What the draft has beyond what the reader has of it.
    text: bytes


class Live(Protocol):
    async def beat(self, name: str, beat: Beat) -> Echo: ...

    async def end(self, name: str, draft_id: str) -> None:
        """Deletes a draft whose answer will not be stored."""

    async def stop(self, name: str, own_turn_id: str | None) -> None:
        """Stops the answers that have begun, and those that the current turn begins before the next user message.

        The caller's own turn may go on.
        """

    async def pulses(self, glimpses: Sequence[Glimpse], *, follows: bool) -> list[Pulse]:
        """Returns a pulse for each glimpse. With `follows`, it also marks them as followed."""
