"""Recorded prompts as the backends hold them: a record, "p…", and the texts that records share, "t…"."""

from collections.abc import Mapping
from typing import NamedTuple

from ctxwire.errors import InvalidInput


class RecordedPrompt(NamedTuple):
    """One prompt's values by their ids, the record first. A later prompt has a higher place, in any tier."""

    values: Mapping[str, bytes]
    place: int

    @property
    def id(self) -> str:
        return next(iter(self.values))


class PromptValue(NamedTuple):
    """A record or a text, with the place of the last prompt that named it."""

    id: str
    place: int
    value: bytes


def validate_prompt(values: Mapping[str, bytes], most: int) -> dict[str, bytes]:
    """Returns the values with the record first. Raises InvalidInput unless they are one record and its texts."""
    ids = sorted(values)
    if not (ids and ids[0].startswith("p") and all(text_id.startswith("t") for text_id in ids[1:])):
        raise InvalidInput('A recorded prompt has one id that starts with "p", and the others start with "t".')
    if most < 1:
        raise InvalidInput("At least one recorded prompt must be kept.")
    return {value_id: values[value_id] for value_id in ids}


def by_id(found: list[PromptValue]) -> dict[str, bytes]:
    return {each.id: each.value for each in found}
