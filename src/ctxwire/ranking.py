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
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.5
_KIN_FROM = 4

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
_READ_AS = dict.fromkeys(_FUNCTION_WORDS.split(), "") | {
    form: base for base, forms in (entry.split(":") for entry in _IRREGULAR.split()) for form in forms.split(",")
}


class _PerThread(threading.local):
    """A stemmer must not be shared between threads."""

    def __init__(self) -> None:
        # With no cache, whose upkeep costs more than it saves.
        self.stem = Stemmer.Stemmer("english", 0).stemWords


_local = _PerThread()


def terms(text: str) -> list[str]:
    words = _WORD.findall(text.casefold())
    stems: list[str] = _local.stem(filter(None, map(_READ_AS.get, words, words)))
    return stems if text.isascii() else stems + _BIGRAM.findall(text)


def plain_words(text: str) -> list[str]:
    """Without function words, and not stemmed, so that each can be searched for in another text."""
    return [word for word in _WORD.findall(text.casefold()) if _READ_AS.get(word, word)] + _BIGRAM.findall(text)


class Postings:
    """Which of some numbered texts hold each term. It only grows, so it can be read while it is added to."""

    def __init__(self) -> None:
        self._holders: dict[str, array[int]] = {}
        self._by_start: dict[str, list[str]] = {}
        self.lengths = array("I")
        self.size = 0

    def add(self, number: int, found: Sequence[str]) -> int:
        """To the next text, or to one that is there. Returns how many of the terms no text had before."""
        if number == len(self.lengths):
            self.lengths.append(0)
        self.lengths[number] += len(found)
        holders, known = self._holders, len(self._holders)
        enter = array.append if number == len(self.lengths) - 1 else insort
        for term in found:
            if term in holders:
                enter(holders[term], number)
            else:
                holders[term] = array("I", [number])
                if len(term) >= _KIN_FROM and term.isalpha():
                    self._by_start.setdefault(term[:_KIN_FROM], []).append(term)
        self.size += 5 * len(found) + 220 * (len(holders) - known)
        return len(holders) - known

    def kin(self, term: str) -> list[str]:
        """Terms that the stemmer left apart, such as "child" and "childhood"."""
        others = self._by_start.get(term[:_KIN_FROM], [])[:200] if len(term) >= _KIN_FROM else []
        return [other for other in others if other != term and other.startswith(term[:5]) | term.startswith(other)][:4]

    def first(self, term: str) -> float:
        return self._holders[term][0] if term in self._holders else math.inf

    def occurrences(self, term: str) -> int:
        return len(self._holders.get(term, ()))

    def holders_among(self, term: str, numbers: Sequence[int]) -> Iterable[int]:
        holders = self._holders[term]
        # A search for each number costs about as much as passing over ten holders.
        if len(holders) < 10 * len(numbers):
            return set(numbers).intersection(holders)
        return [at for at in numbers if at <= holders[-1] and holders[bisect_left(holders, at)] == at]

    def _counts(self, term: str, below: int) -> dict[int, int]:
        """How often it is in each text that has it."""
        holders = self._holders.get(term, ())
        return Counter(holders[: bisect_left(holders, below)])

    def weights(self, term: str, below: int, mean_length: float, factor: float = 1) -> dict[int, float]:
        """What the term adds to the score of each text that has it."""
        counts, lengths = self._counts(term, below), self.lengths
        weight = factor * rarity(len(counts), below) * (_SATURATION + 1)
        least, slope = _SATURATION * (1 - _LENGTH_WEIGHT), _SATURATION * _LENGTH_WEIGHT / (mean_length or 1)
        return {at: weight * n / (n + least + slope * lengths[at]) for at, n in counts.items()}

    def scores(self, wanted: Iterable[str], below: int) -> dict[int, float]:
        mean_length, scores = sum(self.lengths[:below]) / (below or 1), dict[int, float]()
        for term in dict.fromkeys(wanted):
            for at, weight in self.weights(term, below, mean_length).items():
                scores[at] = scores.get(at, 0) + weight
        return scores


def rarity(holders: float, among: float) -> float:
    return math.log(1 + (among - holders + 0.5) / (holders + 0.5))


def bm25(query: str, texts: Sequence[str]) -> list[float]:
    """One score a text: 0 if it shares no term with the query."""
    postings, wanted = Postings(), dict.fromkeys(terms(query))
    for number, found in enumerate(map(terms, texts) if wanted else ()):
        postings.add(number, [term for term in found if term in wanted])
        postings.lengths[number] = len(found)
    scores = postings.scores(wanted, len(postings.lengths))
    return [scores.get(number, 0) for number in range(len(texts))]
