"""Ranks texts against a query by BM25, on English stems and Chinese bigrams."""

import math
import re
import threading
from array import array
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Sequence

import Stemmer

_HAN = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W_{_HAN}]{{1,40}}")
_BIGRAM = re.compile(rf"(?=([{_HAN}]{{2}}|(?<![{_HAN}])[{_HAN}](?![{_HAN}])))")

# This is BM25's k1. The lower it is, the sooner more repeats of a term stop adding to a score.
_SATURATION = 1.2
# This is BM25's b. At 0 a text's length is ignored, and at 1 a long text is marked down in full.
_LENGTH_WEIGHT = 0.5

# Terms are filed under this many first letters. One is kin to another that it begins with, or if they share five.
_FILED_LETTERS = 4
_SHARED_LETTERS = 5
# These bound the time that a common start such as "inte" can take, and the terms that it adds to a query.
_MOST_KIN_CANDIDATES = 200
_MOST_KIN = 4

# A search for one number costs about as much as passing over this many holders.
_HOLDERS_PER_SEARCH = 10
# These estimate memory: one more number in an array, and a new term with its array and its entries.
_BYTES_PER_OCCURRENCE = 5
_BYTES_PER_TERM = 220

_FUNCTION_WORDS = """
    a about again all also am an and any are as at be been being both but by can could d did do does doing for from had
    has have having he her here hers him his how i if in into is it its just ll m me my of on or our re s she should so
    some t than that the their them then there these they this those to too us ve very was we were what when where which
    while who whom whose why will with would you your
"""
# The forms that a stemmer cannot relate. A question has the first of each, and its answer often another.
_IRREGULAR = """
    become:became begin:began,begun break:broke,broken bring:brought build:built buy:bought catch:caught child:children
    choose:chose,chosen come:came draw:drew,drawn drink:drank drive:drove,driven eat:ate,eaten fall:fell feel:felt
    find:found fly:flew,flown forget:forgot get:got,gotten give:gave,given go:went,gone,goes grow:grew,grown hear:heard
    hold:held keep:kept know:knew,known leave:left lose:lost make:made meet:met pay:paid ride:rode run:ran say:said
    see:saw,seen sell:sold send:sent sing:sang,sung sleep:slept speak:spoke,spoken spend:spent swim:swam take:took,taken
    teach:taught tell:told think:thought throw:threw wear:wore win:won write:wrote,written
"""


def _base_forms() -> dict[str, str]:
    """Maps each irregular form to its base, and each function word to the empty string."""
    bases = dict.fromkeys(_FUNCTION_WORDS.split(), "")
    for entry in _IRREGULAR.split():
        base, forms = entry.split(":")
        bases |= dict.fromkeys(forms.split(","), base)
    return bases


_READ_AS = _base_forms()


class _PerThread(threading.local):
    """This gives each thread a stemmer of its own, since one must not be shared."""

    def __init__(self) -> None:
        # It has no cache, whose upkeep costs more than it saves.
        self.stem = Stemmer.Stemmer("english", 0).stemWords


_local = _PerThread()


def terms(text: str) -> list[str]:
    """Returns the stems of the text's words, less the function words, and then its Chinese bigrams."""
    words = _WORD.findall(text.casefold())
    # Each word is its own default, so only those in the table change.
    bases = map(_READ_AS.get, words, words)
    stems: list[str] = _local.stem(filter(None, bases))
    return stems if text.isascii() else stems + _BIGRAM.findall(text)


def plain_words(text: str) -> list[str]:
    """Returns what `terms` does, but unstemmed, so that each word can be searched for in another text."""
    words = [word for word in _WORD.findall(text.casefold()) if _READ_AS.get(word, word)]
    return words + _BIGRAM.findall(text)


class Postings:
    """This index knows which of some numbered texts hold each term. It only grows, so it can be read meanwhile.

    Attributes:
        lengths: The number of terms in each text.
        size: About how many bytes the index takes.
    """

    def __init__(self) -> None:
        # For each term, the numbers of the texts that hold it, in order and once for each occurrence.
        self._holders: dict[str, array[int]] = {}
        self._by_start: dict[str, list[str]] = {}
        self.lengths = array("I")
        self.size = 0

    def add(self, number: int, found: Sequence[str]) -> int:
        """Adds terms to the next text, or to one that is there. Returns how many of them no text had before."""
        if number == len(self.lengths):
            self.lengths.append(0)
        self.lengths[number] += len(found)
        holders = self._holders
        known_before = len(holders)
        # The last text's number belongs at the end, which spares a search.
        enter = array.append if number == len(self.lengths) - 1 else insort
        for term in found:
            if term in holders:
                enter(holders[term], number)
            else:
                holders[term] = array("I", [number])
                if len(term) >= _FILED_LETTERS and term.isalpha():
                    self._by_start.setdefault(term[:_FILED_LETTERS], []).append(term)
        new_terms = len(holders) - known_before
        self.size += _BYTES_PER_OCCURRENCE * len(found) + _BYTES_PER_TERM * new_terms
        return new_terms

    def kin(self, term: str) -> list[str]:
        """Returns a few related terms that the stemmer left apart, such as "childhood" for "child"."""
        candidates = self._by_start.get(term[:_FILED_LETTERS], [])[:_MOST_KIN_CANDIDATES]
        start = term[:_SHARED_LETTERS]
        kin = [other for other in candidates if other != term and (other.startswith(start) or term.startswith(other))]
        return kin[:_MOST_KIN]

    def first(self, term: str) -> float:
        """Returns the number of the first text that holds the term, or infinity if none does."""
        return self._holders[term][0] if term in self._holders else math.inf

    def occurrences(self, term: str) -> int:
        """Returns how often the term occurs in all the texts."""
        return len(self._holders.get(term, ()))

    def holders_among(self, term: str, numbers: Sequence[int]) -> Iterable[int]:
        """Returns those of the numbered texts that hold the term, which must be in the index."""
        holders = self._holders[term]
        if len(holders) < _HOLDERS_PER_SEARCH * len(numbers):
            return set(numbers).intersection(holders)
        return [at for at in numbers if at <= holders[-1] and holders[bisect_left(holders, at)] == at]

    def weights(self, term: str, below: int, mean_length: float, factor: float = 1) -> dict[int, float]:
        """Returns what the term adds to the BM25 score of each text that holds it.

        Args:
            term: One of a query's terms.
            below: Only the texts with a lower number are considered.
            mean_length: The mean number of terms in those texts.
            factor: Every weight is multiplied by this.
        """
        holders = self._holders.get(term, ())
        counts = Counter(holders[: bisect_left(holders, below)])
        ceiling = factor * rarity(len(counts), below) * (_SATURATION + 1)
        # More occurrences bring a text nearer to the ceiling, and a longer text needs more of them.
        damping = _SATURATION * (1 - _LENGTH_WEIGHT)
        damping_per_term = _SATURATION * _LENGTH_WEIGHT / (mean_length or 1)
        lengths = self.lengths
        return {
            at: ceiling * count / (count + damping + damping_per_term * lengths[at]) for at, count in counts.items()
        }

    def scores(self, wanted: Iterable[str], below: int) -> dict[int, float]:
        """Returns the BM25 score of each text that holds any wanted term and whose number is under `below`."""
        mean_length = sum(self.lengths[:below]) / (below or 1)
        scores: dict[int, float] = {}
        for term in dict.fromkeys(wanted):
            for at, weight in self.weights(term, below, mean_length).items():
                scores[at] = scores.get(at, 0) + weight
        return scores


def rarity(holders: float, among: float) -> float:
    """Returns BM25's inverse document frequency for a term that `holders` of `among` texts hold."""
    return math.log(1 + (among - holders + 0.5) / (holders + 0.5))


def bm25(query: str, texts: Sequence[str]) -> list[float]:
    """Returns a score for each text, which is 0 if it shares no term with the query."""
    wanted = dict.fromkeys(terms(query))
    if not wanted:
        return [0] * len(texts)
    postings = Postings()
    for number, found in enumerate(map(terms, texts)):
        # Only the query's terms are indexed, but the others still count towards the text's length.
        postings.add(number, [term for term in found if term in wanted])
        postings.lengths[number] = len(found)
    scores = postings.scores(wanted, len(texts))
    return [scores.get(number, 0) for number in range(len(texts))]
