"""Compares passages with a query and with each other, by their embeddings."""

import math
import re
from collections.abc import Sequence

from ctxwire.errors import InvalidInput

_SAME_FROM = 0.95
_NUMBER = re.compile(r"\d+")

_Vector = tuple[float, ...]


def compare(passages: Sequence[str], vectors: Sequence[Sequence[float]]) -> tuple[tuple[float, ...], tuple[int, ...]]:
    """For each passage: its cosine with the query, and the first that says the same. The query's vector is first."""
    if len(vectors) != len(passages) + 1:
        raise InvalidInput(f"it returned {len(vectors)} vectors for {len(passages) + 1} texts")
    query, *units = map(_unit, vectors)
    firsts: dict[tuple[str, ...], list[int]] = {}
    same_as = []
    for index, (passage, unit) in enumerate(zip(passages, units, strict=True)):
        # Embeddings barely tell one number from another, and a reader does.
        earlier = firsts.setdefault(tuple(_NUMBER.findall(passage)), [])
        same_as.append(next((first for first in earlier if _cosine(unit, units[first]) >= _SAME_FROM), index))
        if same_as[-1] == index:
            earlier.append(index)
    return tuple(_cosine(query, unit) for unit in units), tuple(same_as)


def _unit(vector: Sequence[float]) -> _Vector:
    if not 0 < (length := math.hypot(*vector)) < math.inf:
        raise InvalidInput("it returned a vector that is zero or not finite")
    return tuple(float(part) / length for part in vector)


def _cosine(one: _Vector, other: _Vector) -> float:
    # By the distance, which Python computes in C.
    return 1 - math.dist(one, other) ** 2 / 2
