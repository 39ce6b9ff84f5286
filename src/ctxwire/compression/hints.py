"""What a model can add to a compression. The model runs elsewhere, and only its answers come here."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeVar

from ctxwire.compression.scores import best_first, spread

T = TypeVar("T")

# A model is paid for each passage that it reads.
MOST_PASSAGES = 256
# The other half is kept for passages that share no word with the query, which only a model can find.
MOST_MATCHING_PASSAGES = MOST_PASSAGES // 2
# Nearness is raised to this power, so that only the nearest passages rival a match of words.
_NEARNESS_POWER = 3


class Outline(NamedTuple):
    """An outline is what a model needs to see of a payload. The same payload and query give the same outline."""

    # Only records have fields: each field's name, and an example of its values.
    fields: dict[str, str]
    # Records, lines or sentences: those that match the query's words, then a spread of the others.
    passages: list[str]


@dataclass(frozen=True, slots=True)
class Hints:
    """Hints are what models have said about an outline. Any of them may be missing."""

    # Names from the outline, the most important first.
    fields: Sequence[str] = ()
    summary: str | None = None
    # For each of the outline's passages: how near it is to the query, and the first passage that says the same.
    similarity: Sequence[float] = ()
    same_as: Sequence[int] = ()


NO_HINTS = Hints()


def shortlist(scores: dict[int, float], count: int) -> list[int]:
    """Returns which of `count` passages go in the outline."""
    matching = best_first(scores)[:MOST_MATCHING_PASSAGES]
    others = islice(spread(count), MOST_PASSAGES)
    return list(dict.fromkeys([*matching, *others]))[:MOST_PASSAGES]


def nearness(hints: Hints, listed: Sequence[T]) -> dict[T, float]:
    """Returns how near each listed passage is to the query, scaled from 0 to 1 since each model has its own range."""
    low = min(hints.similarity, default=0)
    high = max(hints.similarity, default=0)
    if not low < high:
        return {}
    return {
        passage: ((similarity - low) / (high - low)) ** _NEARNESS_POWER
        for passage, similarity in zip(listed, hints.similarity, strict=False)
    }


def repeats(hints: Hints, listed: Sequence[T]) -> dict[T, T]:
    """Maps each listed passage that says the same as an earlier one to that earlier one."""
    same_as = hints.same_as[: len(listed)]
    return {listed[at]: listed[first] for at, first in enumerate(same_as) if 0 <= first < at}
