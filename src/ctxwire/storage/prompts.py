"""Recorded prompts as the backends hold them: a record, "p…", and the texts that records share, "t…"."""

from collections.abc import Mapping
from typing import NamedTuple

from ctxwire.errors import InvalidInput


class Recording(NamedTuple):
    """One call of `keep`. The record is the first of its values."""

    name: str
    incarnation: str
    values: Mapping[str, bytes]
    most: int

    @classmethod
    def checked(cls, name: str, incarnation: str, values: Mapping[str, bytes], most: int) -> "Recording":
        ids = sorted(values)
        if [each[:1] for each in ids] != ["p", *"t" * (len(ids) - 1)]:
            raise InvalidInput('A recorded prompt has one id that starts with "p", and the others start with "t".')
        if most < 1:
            raise InvalidInput("At least one recorded prompt must be kept.")
        return cls(name, incarnation, {each: values[each] for each in ids}, most)

    @property
    def id(self) -> str:
        return next(iter(self.values))

    @property
    def size(self) -> int:
        return sum(map(len, self.values.values()))


# A recording and its place.
Placed = tuple[Recording, int]


class Kept(NamedTuple):
    """A later record has a higher place, in whichever tier it is."""

    id: str
    place: int
    value: bytes


def by_id(found: list[Kept]) -> dict[str, bytes]:
    return {kept.id: kept.value for kept in found}
