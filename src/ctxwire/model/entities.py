"""The things that a conversation is about."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Protocol

from ctxwire.errors import InvalidInput
from ctxwire.model.values import check_name


@dataclass(frozen=True, slots=True)
class Entity:
    """An entity is a thing that a conversation is about, such as `Entity("contract", "C-2041")`.

    It ends at `expires_at` or, if it is `short_lived`, at the conversation's next suspension.
    Raises InvalidInput unless `type` and `value` have 1 to 256 characters, and `expires_at` has a time zone.
    """

    type: str
    value: str
    _: KW_ONLY
    expires_at: datetime | None = None
    short_lived: bool = False

    def __post_init__(self) -> None:
        check_name("An entity's type", self.type)
        check_name("An entity's value", self.value)
        if self.expires_at is None:
            return
        if not isinstance(self.expires_at, datetime) or self.expires_at.utcoffset() is None:
            raise InvalidInput("expires_at must be a datetime with a time zone, such as datetime.now(UTC).")


class Extractor(Protocol):
    """An extractor finds the entities and the intent of each message whose metadata does not give them.

    It may be called from any thread.
    """

    def entities(self, text: str, /) -> Iterable[Entity]:
        """Returns the entities that a message's text names."""

    def intent(self, text: str, /) -> str | None:
        """Returns a label for what the writer wants, such as "refund", or None if the text does not show it."""
