"""An index as of one moment: its segments, and then the passages that came after them."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ctxwire.assembly.index.postings import Postings
from ctxwire.assembly.index.rows import Rows
from ctxwire.assembly.index.segment import MOST_COUNT, TERM, Array, Hits, Segment

# This bounds the time that a common start such as "inte" can take.
_MOST_WITH_A_START = 200


class Index:
    """`rows` has one for each passage. The places of `live` are counted from the end of the segments."""

    def __init__(self, rows: Rows, segments: Sequence[Segment], live: Postings | None = None) -> None:
        self.rows = rows
        self._segments = segments
        self._live = live or Postings()
        self._firsts = [0, *accumulate(len(segment.rows) for segment in segments)]

    def hits(self, keys: Sequence[bytes], below: int) -> Hits:
        """Returns which passages under the place `below` hold the terms."""
        wanted = np.array(keys, TERM)
        live = self._live.hits(keys, below - self._firsts[-1])
        parts = [Hits(live.terms, live.places + self._firsts[-1], np.minimum(live.counts, MOST_COUNT))]
        for first, segment in zip(self._firsts, self._segments, strict=False):
            starts, ends = (edge.astype(int) for edge in segment.spans(wanted))
            lengths = ends - starts
            terms = np.repeat(np.arange(len(keys)), lengths)
            at = np.arange(len(terms)) + (starts - (np.cumsum(lengths) - lengths))[terms]
            parts.append(Hits(terms, segment.places[at].astype(int) + first, segment.counts[at]))
        # In the order of the passages, so that sums come out the same wherever the segments end.
        hits = Hits(*map(np.concatenate, zip(*parts[1:], parts[0], strict=True)))
        return hits if below >= self._firsts[-1] else Hits(*(column[hits.places < below] for column in hits))

    def holders(self, keys: Sequence[bytes]) -> Array:
        """Returns how many passages hold each term."""
        wanted = np.array(keys, TERM)
        counts = np.array(self._live.holders(keys, len(self.rows) - self._firsts[-1]), int)
        for segment in self._segments:
            starts, ends = segment.spans(wanted)
            counts += ends - starts
        return counts

    def starting_with(self, starts: Sequence[bytes]) -> list[list[bytes]]:
        """Returns for each start the first terms that have it."""
        found = [set(self._live.starting_with(start)) for start in starts]
        lows = np.array(starts, TERM)
        # No text has this byte.
        highs = np.array([start + b"\xff" for start in starts], TERM)
        for segment in self._segments:
            edges = zip(
                segment.terms.searchsorted(lows).tolist(), segment.terms.searchsorted(highs).tolist(), strict=True
            )
            for terms, (low, high) in zip(found, edges, strict=True):
                terms.update(segment.terms[low : min(high, low + _MOST_WITH_A_START)].tolist())
        return [sorted(terms)[:_MOST_WITH_A_START] for terms in found]

    def segments_from(self, version: int) -> list[Segment]:
        """Returns the passages that begin at this version or later."""
        live = self._live.frozen(self.rows[self._firsts[-1] :])
        later = [each for each in (*self._segments, live) if len(each.rows) and each.rows["version"][-1] >= version]
        return [
            each if each.rows["version"][0] >= version else each.only(each.rows["version"] >= version) for each in later
        ]
