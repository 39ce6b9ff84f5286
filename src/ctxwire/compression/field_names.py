"""Judges whether a query speaks of a field, by the field's name."""

import re
from functools import cache, cached_property

from ctxwire.compression.terms import LONGEST_WORD, UNSPACED_RUN, WORD_PART, Stem, is_function_word

# A question uses an adjective where a field has the noun.
_MEASURES = {
    r"cheap|expensive|pric|cost|paid|how much|贵|便宜|多少钱": "price cost amount total fee 价 金额 费",
    r"slow|fast|quick|long|took|\btake|慢|快|耗时": "time duration elapsed latency seconds length 时",
    r"\bbig|large|small|heav|lightest": "size bytes length weight mass area",
    r"\bwhen\b|(?:new|old|lat|earli)est|recent|时候|最[新早晚]": "date time created updated published year 日期 时间",
    r"\bhot|warm|cold|cool": "temperature",
    r"north|south": "latitude",
    r"east|\bwest": "longitude",
    r"\bwhere\b|哪里": "location address place city 地址",
}
_CUES = [(re.compile(cue), nouns.split()) for cue, nouns in _MEASURES.items()]
_SUBJECT = re.compile(r"\bwhich (\w+)")

# What a part of a name scores, where 1 is for a word that the query has itself.
# Fields are often abbreviated, and words often derived: "temp" and "temperature", "windiest" and "wind".
_SAME_START = 0.7
_IMPLIED = 0.6
# In "the cheapest", the adjective is all that tells which field is meant.
_IMPLIED_BY_SUPERLATIVE = 0.9
# In "which test was slowest", the measure is not the number of tests but the time.
_SUBJECT_FACTOR = 0.6

# Two words start the same if they share this many letters. A part of only three letters must share all three.
_SHARED_LETTERS = 4
_FEWEST_SHARED_LETTERS = 3


class NameScorer:
    """A name scorer compares the names of fields with the words of one query."""

    def __init__(self, text: str, stem: Stem, *, wants_extreme: bool) -> None:
        self._text = text
        self._lower = text.lower()
        self._stem = stem
        subject = _SUBJECT.search(self._lower) if wants_extreme else None
        self._subject = stem(subject[1]) if subject else None
        self._implied_score = _IMPLIED_BY_SUPERLATIVE if wants_extreme else _IMPLIED
        self._cached_part_score = cache(self._weighted_part_score)

    def score(self, name: str) -> float:
        """Returns how surely the query speaks of a field of this name, from 0 to 1."""
        name = name[-LONGEST_WORD:]
        parts = list(map(str.lower, WORD_PART.findall(name)))
        for run in [] if name.isascii() else UNSPACED_RUN.findall(name):
            parts += [run[at : at + 2] for at in range(len(run) - 1 or 1)]
        if not parts:
            return 0
        scores = list(map(self._cached_part_score, parts))
        # One part is enough to be noticed, and the mean favours a name that has no other parts.
        mean = sum(scores) / len(scores)
        return (max(scores) + mean) / 2

    def _weighted_part_score(self, part: str) -> float:
        score = self._part_score(part)
        return score * _SUBJECT_FACTOR if score and self._stem(part) == self._subject else score

    def _part_score(self, part: str) -> float:
        if UNSPACED_RUN.match(part):
            if part in self._text:
                return 1
            return self._implied_score * any(noun in part for noun in self._implied_nouns)
        if part in self._words or (part[0] in self._initials and self._stem(part) in self._stems):
            return 1
        return self._starts.get(part[:_SHARED_LETTERS], 0)

    @cached_property
    def _initials(self) -> set[str]:
        return {word[0] for word in self._words}

    @cached_property
    def _starts(self) -> dict[str, float]:
        """What a part scores that begins with each of these letters, or is just those."""
        candidates = sorted([(_SAME_START, list(self._words)), (self._implied_score, self._implied_nouns)])
        lengths = (_FEWEST_SHARED_LETTERS, _SHARED_LETTERS)
        return {word[:n]: score for score, words in candidates for word in words for n in lengths if len(word) >= n}

    @cached_property
    def _words(self) -> set[str]:
        return {part.lower() for part in WORD_PART.findall(self._text) if not is_function_word(part)}

    @cached_property
    def _stems(self) -> set[str]:
        return set(map(self._stem, self._words))

    @cached_property
    def _implied_nouns(self) -> list[str]:
        return [noun for cue, nouns in _CUES if cue.search(self._lower) for noun in nouns]
