"""The part of an index that still grows."""

from array import array
from bisect import bisect_left, insort
from collections.abc import Sequence

import numpy as np

from ctxwire.assembly.index.rows import Rows
from ctxwire.assembly.index.segment import TERM, TERM_BYTES, Hits, Segment

# Terms are filed under this many first bytes.
_FILED_BYTES = 4
# These estimate memory: one more number in an array, and a new term with its array and its entries.
_BYTES_PER_OCCURRENCE = 5
_BYTES_PER_TERM = 220
_NOWHERE = array("I")


def keys_of(terms: Sequence[str]) -> list[bytes]:
    """Returns the terms as an index knows them."""
    return [term.encode(errors="replace")[:TERM_BYTES] for term in terms]


class Postings:
    """Knows which passages hold each term. It only grows, so it can be read meanwhile. `size` is in bytes."""

    def __init__(self) -> None:
        # For each term, the places of the passages that hold it, in order and once for each occurrence.
        self._holders: dict[bytes, array[int]] = {}
        self._by_start: dict[bytes, list[bytes]] = {}
        self._last_place = 0
        self.size = 0

    def add(self, place: int, keys: Sequence[bytes]) -> None:
        holders = self._holders
        known_before = len(holders)
        # The last place belongs at the end, which spares a search.
        enter = array.append if place >= self._last_place else insort
        self._last_place = max(place, self._last_place)
        for key in keys:
            if key in holders:
                enter(holders[key], place)
            else:
                holders[key] = array("I", [place])
                self._by_start.setdefault(key[:_FILED_BYTES], []).append(key)
        self.size += _BYTES_PER_OCCURRENCE * len(keys) + _BYTES_PER_TERM * (len(holders) - known_before)

    def starting_with(self, start: bytes) -> list[bytes]:
        """`start` has at least _FILED_BYTES."""
        return [key for key in self._by_start.get(start[:_FILED_BYTES], ()) if key.startswith(start)]

    def holders(self, keys: Sequence[bytes], below: int) -> list[int]:
        """Returns how many of the places under `below` hold each term."""
        found = [self._holders.get(key, _NOWHERE) for key in keys]
        return [len(set(places[: bisect_left(places, below)])) for places in found]

    def hits(self, keys: Sequence[bytes], below: int) -> Hits:
        """Returns those of the places under `below`."""
        # As bytes, since an array that NumPy looks at cannot grow.
        found = [self._holders[key].tobytes() if key in self._holders else b"" for key in keys]
        places = np.frombuffer(b"".join(found), "I")
        terms = np.repeat(np.arange(len(keys)), [len(each) // places.itemsize for each in found])
        is_new = np.ones(len(places), bool)
        is_new[1:] = (places[1:] != places[:-1]) | (terms[1:] != terms[:-1])
        firsts = is_new.nonzero()[0]
        counts = np.bincount(is_new.cumsum())[1:]
        kept = places[firsts] < below
        firsts = firsts[kept]
        return Hits(terms[firsts], places[firsts].astype(int), counts[kept])

    def frozen(self, rows: Rows) -> Segment:
        keys = sorted(self._holders.copy())
        return Segment.of(rows, np.array(keys, TERM), self.hits(keys, len(rows)))
