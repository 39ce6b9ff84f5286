"""Ranks texts against a query by BM25, on English stems and Chinese bigrams."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import Stemmer

_HAN = "\u3400-\u9fff"
_WORD = re.compile(rf"[^\W_{_HAN}]+")
_BIGRAM = re.compile(rf"(?=([{_HAN}]{{2}}|(?<![{_HAN}])[{_HAN}]))")
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75


def bm25(query: str, texts: Sequence[str]) -> list[float]:
    """One score a text: 0 if it shares no term with the query."""
    # One stemmer a call, since a stemmer must not be shared between threads.
    stemmer = Stemmer.Stemmer("english")

    def terms(text: str) -> list[str]:
        return [*stemmer.stemWords(_WORD.findall(text.casefold())), *_BIGRAM.findall(text)]

    wanted = set(terms(query))
    if not wanted or not texts:
        return [0.0] * len(texts)

    lengths, matches = [], []
    for found in map(terms, texts):
        lengths.append(len(found))
        matches.append(Counter(term for term in found if term in wanted))
    holders = Counter(term for match in matches for term in match)
    rarity = {term: math.log(1 + (len(texts) - n + 0.5) / (n + 0.5)) for term, n in holders.items()}
    mean_length = sum(lengths) / len(texts) or 1

    def score(match: Counter[str], length: int) -> float:
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * length / mean_length)
        return sum(rarity[term] * n * (_SATURATION + 1) / (n + damping) for term, n in match.items())

    return list(map(score, matches, lengths))
