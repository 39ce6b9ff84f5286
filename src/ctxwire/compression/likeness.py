"""Sorts texts into those that say the same, and finds the rare ones among the common."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeVar

V = TypeVar("V", bound=Hashable)

# Hashes have these letters. Words that differ only in them are told apart later.
_VARYING = b"0123456789abcdef "
_END = b" \xff "
_BETWEEN_WORDS = bytes.maketrans(b",;=()[]{}<>\"'/|", b" " * 15)
_IS_TIME = re.compile(rb"\d\d:\d\d|\d{4}-\d\d-\d\d").search
_AMOUNT = re.compile(rb"[$:]?(\d{1,15}(?:\.\d+)?)[a-zA-Z%]{0,3}").fullmatch

# Fewer of one kind are not worth the tokens of saying how many there are.
_FEWEST_ALIKE = 3
# Values are codes, such as statuses, if one is in most places, or if there are few and each comes this often.
_MOST_CODES = 20
_PLACES_PER_CODE = 5
# A value is rare if it is in one place or in no more than this share, and all rare ones together in no more than that.
_RARE_SHARE = 0.05
_ALL_RARE_SHARE = 0.2
_FEWEST_FOR_RARITY = 8
# An amount stands apart if it is this many times the next, among so many of the longest.
_OUTLIER_FACTOR = 10
_LONGEST_COMPARED = 6


class Likeness:
    """This compares texts word by word. Two are of one kind only if they differ in times, ids and ordinary amounts.

    Attributes:
        templates: For each text, a loose key that it shares with those in the same wording. It claims nothing.
        kinds: For each text, a key that it shares with those that are alike.
        rarity: For each text that stands out among its like, how much it does, from 1 up.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        encoded = [text.encode(errors="replace") for text in texts]
        self.templates = [text.translate(None, _VARYING) for text in encoded]
        self.kinds: list[Hashable] = list(range(len(texts)))
        self.rarity: dict[int, float] = {}
        self._with_other_numbers: set[int] = set()

        sizes = Counter(self.templates)
        groups: dict[bytes, list[int]] = defaultdict(list)
        for at, template in enumerate(self.templates):
            groups[template].append(at)
        for numbers in groups.values():
            if len(numbers) >= _FEWEST_ALIKE:
                for same_length, places in _words_by_place(encoded, numbers):
                    self._sort(same_length, places)
        rare_templates = rare_values(sizes)
        if rare_templates:
            self.rarity |= {at: rare_templates[key] for at, key in enumerate(self.templates) if key in rare_templates}
        self._sizes = Counter(self.kinds)

    def mark(self, at: int) -> str:
        """Returns the note that says how many texts this one stands for, or "" if they are few."""
        return alike_mark(self._sizes[self.kinds[at]], has_other_numbers=self.has_other_numbers(at))

    def has_other_numbers(self, at: int) -> bool:
        """Returns whether the texts of this one's kind differ in more than their times."""
        return at in self._with_other_numbers

    def _sort(self, numbers: list[int], places: list[list[bytes]]) -> None:
        """Gives kinds to texts of one wording, by the words that could matter."""
        telling: list[Sequence[Hashable]] = [[numbers[0]] * len(numbers)]
        has_other_numbers = False
        for words in places:
            if _IS_TIME(words[0]) or words.count(words[0]) == len(words):
                continue
            different = set(words)
            counts = Counter(words) if len(different) <= len(words) / 2 + 1 else None
            if any(map(bytes.isalpha, different)) or (counts and _are_codes(counts)):
                telling.append(words)
                rare = rare_values(counts) if counts else {}
            else:
                has_other_numbers = True
                rare = _outliers(different)
                if rare:
                    telling.append([word if word in rare else None for word in words])
            if rare:
                self.rarity |= {at: rare[word] for at, word in zip(numbers, words, strict=True) if word in rare}
        for at, kind in zip(numbers, zip(*telling, strict=True), strict=True):
            self.kinds[at] = kind
        if has_other_numbers:
            self._with_other_numbers.update(numbers)


def _words_by_place(texts: list[bytes], numbers: list[int]) -> Iterator[tuple[list[int], list[list[bytes]]]]:
    """Yields those of the texts that have equally many words, with all their first words, their second, and so on."""
    # One split of them all is much quicker than one of each. UTF-8 never has the byte that ends each text here.
    words = (_END.join(map(texts.__getitem__, numbers)) + _END).translate(_BETWEEN_WORDS).split()
    step = words.index(_END.strip()) + 1
    if len(words) == step * len(numbers) and set(words[step - 1 :: step]) == {_END.strip()}:
        yield numbers, [words[place::step] for place in range(step - 1)]
        return
    by_length = defaultdict(list)
    for at in numbers:
        by_length[len(texts[at].translate(_BETWEEN_WORDS).split())].append(at)
    for same_length in by_length.values():
        yield from _words_by_place(texts, same_length)


def alike_mark(count: int, *, has_other_numbers: bool) -> str:
    if count < _FEWEST_ALIKE:
        return ""
    return f" [1 of {count} alike but for numbers]" if has_other_numbers else f" [1 of {count} alike]"


def rare_values(counts: Counter[V]) -> dict[V, float]:
    """Returns the few values that are rare where the others are common, each with how many times rarer it is."""
    total = counts.total()
    if total < _FEWEST_FOR_RARITY or len(counts) > _ALL_RARE_SHARE * total + _MOST_CODES:
        return {}
    rare = {value: count for value, count in counts.items() if count <= max(_RARE_SHARE * total, 1)}
    if sum(rare.values()) > _ALL_RARE_SHARE * total:
        return {}
    return {value: total / count / len(counts) for value, count in rare.items()}


def _are_codes(counts: Counter[bytes]) -> bool:
    total = counts.total()
    return max(counts.values()) > total / 2 or len(counts) <= min(total / _PLACES_PER_CODE, _MOST_CODES)


def _outliers(words: set[bytes]) -> dict[bytes, float]:
    """Returns the amount that dwarfs all others, if there is one, with how many times the next it is."""
    longest = max(map(len, words))
    long_words = [word for word in words if len(word) == longest]
    if len(words) < _FEWEST_FOR_RARITY or len(long_words) >= _LONGEST_COMPARED:
        return {}
    amounts = sorted((float(amount[1]), amount[0]) for amount in map(_AMOUNT, words) if amount)
    if len(amounts) < len(words):
        return {}
    (next_greatest, _), (greatest, word) = amounts[-2:]
    return {word: _OUTLIER_FACTOR} if greatest > _OUTLIER_FACTOR * next_greatest else {}
