"""What is searched for, and where."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

import numpy as np

from ctxwire.assembly.index.index import Index
from ctxwire.assembly.index.rows import Rows
from ctxwire.assembly.index.segment import Array, Hits
from ctxwire.assembly.recall.query import Weights
from ctxwire.ranking import LENGTH_WEIGHT, SATURATION


@dataclass(kw_only=True)
class Search:
    index: Index
    query: str
    terms: Weights
    # So many passages are searched. Those from the place `window` on are in the prompt already.
    length: int
    window: int
    today: date
    # About how many tokens can be recalled.
    room: int
    # The source whose passages match nothing.
    left_out: int | None = None
    speakers: Iterable[str] = ()
    # These two are by place. The first is how far a passage's meaning stands out, in standard deviations.
    similarity: Mapping[int, float] = field(default_factory=dict)
    feedback: Mapping[int, float] = field(default_factory=dict)

    @cached_property
    def rows(self) -> Rows:
        return self.index.rows[: self.length]

    @cached_property
    def hits(self) -> Hits:
        hits = self.index.hits(list(self.terms), self.length)
        if self.left_out is None:
            return hits
        is_wanted = self.rows["source"][hits.places] != self.left_out
        return Hits(*(column[is_wanted] for column in hits))

    @cached_property
    def worths(self) -> Array:
        """What each term is worth, by its weight and its rarity. One that no passage has is worth nothing."""
        holders = np.bincount(self.hits.terms, minlength=len(self.terms))
        rarities = np.log1p((self.length - holders + 0.5) / (holders + 0.5))
        worths: Array = np.array(list(self.terms.values()), float) * rarities * (holders > 0)
        return worths

    @cached_property
    def worth_by_term(self) -> dict[bytes, float]:
        return dict(zip(self.terms, self.worths.tolist(), strict=True))

    @cached_property
    def hit_scores(self) -> Array:
        """What each hit adds to its passage's BM25 score."""
        lengths = self.rows["length"].astype(float)
        damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * lengths / (lengths.mean() or 1))
        terms, places, counts = self.hits
        scores: Array = self.worths[terms] * (SATURATION + 1) * counts / (counts + damping[places])
        return scores

    @cached_property
    def scores(self) -> Array:
        """The BM25 score of each passage."""
        return np.bincount(self.hits.places, self.hit_scores, self.length).astype(float)
