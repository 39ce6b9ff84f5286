"""The terms of a query: its words, their parts and their pairs, each with a weight and a pattern to search for."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from ctxwire.words import MARKS, UNSPACED, common_start

ALNUM = rf"(?:[^\W_{UNSPACED}]|[{MARKS}])"
LETTER = rf"(?:[^\W\d_{UNSPACED}]|[{MARKS}])"

UNSPACED_RUN = re.compile(rf"[{UNSPACED}]+")
_ALNUMS = re.compile(f"{ALNUM}+")
_LETTERS = re.compile(f"{LETTER}+")
_ENDS_IN_A_SIGN = re.compile(f"[{MARKS}]$")
NUMBER = re.compile(r"\d+(?:\.\d+)?")
# The parts of "parseHTTPHeader2" are "parse", "HTTP", "Header" and "2".
WORD_PART = re.compile(rf"[A-Z]+(?![a-z])|[A-Z]?(?:(?![A-Z]){LETTER})+|\d+")
# A path, an address or an id is one word, with its punctuation.
_COMPOUND = re.compile(rf"{ALNUM}+(?:[-_./:@+]+{ALNUM}+)*")
_GROUPING = "[,.'’ \xa0\u202f]"
# A separator may come before so many last digits, in the Western or the Indian way.
_GROUP_ENDS = (3, 5, 6, 7, 9, 12)
_GROUPED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:(?:,\d{3})+|(?:\.\d{3}){2,})(?![\d]|,\d)")
_FUNCTION_WORDS = re.compile(
    "a|about|all|also|am|an|and|any|are|as|at|be|been|but|by|can|could|did|do|does|for|from|give|goes|got|had|has|have|"
    "he|her|here|him|his|how|i|if|in|into|is|it|its|m|many|me|much|my|of|on|or|our|per|please|s|she|should|show|so|some|"
    "t|tell|than|that|the|their|them|then|there|these|they|this|those|to|us|was|we|went|were|what|when|where|which|who|"
    "whom|whose|why|will|with|would|you|your"
)
# These say what kind of answer is wanted, more than they say what it is about.
_ASKING_WORDS = re.compile(
    r"fail\w*|errors?|wrong|problems?|caus\w+|happen\w*|lines?|ones?|get|most|exact\w*|files|changed"
)
_CHINESE_QUESTION = re.compile("为什么|什么时候|什么|怎么样?|怎样|多少|哪[个些里家一]?|如何|请问|[谁吗呢]")
_CHINESE_PARTICLES = "的是了在有"

# What a term weighs. Pairs and parts only add to the words that they are made from, so they weigh less.
WORD_WEIGHT = 1
_PAIR_WEIGHT = 0.5
_ASKING_WORD_WEIGHT = 0.45
_PART_WEIGHT = 0.35
# These are by the number of characters. Most Chinese words have two, and one alone is ambiguous.
_UNSPACED_WEIGHTS = {1: 0.25, 2: 0.8}
# From this weight up, a term says what the query is about, and is worth counting or filtering by.
TOPICAL_WEIGHT = 0.5

# A word is cut here, which keeps its pattern small.
LONGEST_WORD = 120
# Fewer letters than this turn up by chance inside other words.
SHORTEST_ROOT = 3
# A shorter word with a digit is more likely an amount than an id.
_SHORTEST_ID = 4

Stem = Callable[[str], str]


@dataclass(frozen=True)
class Term:
    """A term is something to search a payload for, in lower case."""

    text: str
    weight: float
    # This starts with a literal, which lets the regex engine skip ahead.
    expression: str
    # Every match has these in it. Looking for them takes less time than compiling the expression does.
    parts: tuple[str, ...]
    # Only a word has a stem. A match with another stem, or inside another word, counts for less.
    stem: str | None = None

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.expression)

    def may_be_in(self, text: str) -> bool:
        return all(part in text for part in self.parts)


def spaced_terms(text: str, stem: Stem) -> list[Term]:
    """Returns the terms of the text's words. Whole words come last, so that they override a part spelt the same."""
    text = _GROUPED.sub(lambda number: number[0].replace(",", "").replace(".", ""), text)
    words = [word[:LONGEST_WORD] for word in _COMPOUND.findall(text)]
    parts = []
    wholes = []
    for word in words:
        if is_function_word(word):
            continue
        weight = _ASKING_WORD_WEIGHT if _ASKING_WORDS.fullmatch(word.lower()) else WORD_WEIGHT
        wholes.append(_word_term(word.lower(), weight, stem))
        pieces = WORD_PART.findall(word) if word.isalnum() else _ALNUMS.findall(word)
        if len(pieces) > 1 and not NUMBER.fullmatch(word):
            parts += [_word_term(piece.lower(), _PART_WEIGHT, stem) for piece in pieces if len(piece) >= SHORTEST_ROOT]
    pairs = [
        _pair_term(first, second, stem)
        for first, second in pairwise(word.lower() for word in words)
        if (first + second).isalnum() and not (is_function_word(first) or is_function_word(second))
    ]
    return [*parts, *pairs, *wholes]


def unspaced_terms(text: str) -> list[Term]:
    """Returns a term for each character of a script with no spaces, and for each two in a row."""
    runs = UNSPACED_RUN.findall(_CHINESE_QUESTION.sub(" ", text))
    terms = []
    for size, weight in _UNSPACED_WEIGHTS.items():
        grams = [run[at : at + size] for run in runs for at in range(len(run) - size + 1)]
        terms += [Term(gram, weight, gram, (gram,)) for gram in grams if gram not in _CHINESE_PARTICLES]
    return terms


def id_terms(text: str) -> list[Term]:
    """Returns a term for each word of the text that looks like an id."""
    return [_literal_term(word.lower(), WORD_WEIGHT) for word in _COMPOUND.findall(text) if is_id(word)]


def is_id(word: str) -> bool:
    """Returns whether the word has a digit and the length of an id."""
    return _SHORTEST_ID <= len(word) <= LONGEST_WORD and any(map(str.isdigit, word))


def is_function_word(word: str) -> bool:
    """Returns whether it is a word such as "the". One in capitals may be a code, such as the state OR."""
    return bool(_FUNCTION_WORDS.fullmatch(word.lower())) and not (len(word) > 1 and word.isupper())


def _word_term(word: str, weight: float, stem: Stem) -> Term:
    """Returns a term that finds a word in any of its forms, or a number with any trailing zeros."""
    if NUMBER.fullmatch(word):
        zeros = "0*" if "." in word else r"(?:\.0+)?"
        return Term(word, weight, rf"{_in_any_locale(word)}{zeros}(?!\.?\d)", (word.partition(".")[0][-3:],))
    if not _LETTERS.fullmatch(word) or len(word) < SHORTEST_ROOT:
        return _literal_term(word, weight)
    root = _root(word, stem)
    letter = _letter_class(word)
    # The shortest roots count only at the start of a word.
    boundary = "" if len(root) > SHORTEST_ROOT else f"(?<!{letter}{root})"
    return Term(word, weight, rf"{root}{boundary}{letter}{{0,20}}", (root,), stem(word))


def _in_any_locale(number: str) -> str:
    """Returns a pattern for the number with any separators: 358000 may be 358,000 or 3,58,000, and 2.5 may be 2,5."""
    whole, _, fraction = number.partition(".")
    digits = [f"{digit}{_GROUPING}?" if len(whole) - at in _GROUP_ENDS else digit for at, digit in enumerate(whole, 1)]
    # The first digit stays in front, as the literal that the search skips to.
    grouped = "".join(digits)
    return rf"{grouped[0]}(?<![\d.]{grouped[0]}){grouped[1:]}" + (f"[.,]{fraction}" if fraction else "")


def _pair_term(first: str, second: str, stem: Stem) -> Term:
    """Returns a term that finds two words side by side, as in "order id", "order_id" and "orderId"."""
    root = _root(first, stem)
    expression = rf"{root}{_letter_class(first)}{{0,6}}[\W_]{{0,4}}{second}"
    return Term(f"{first} {second}", _PAIR_WEIGHT, expression, (root, second))


def _literal_term(word: str, weight: float) -> Term:
    """Returns a term that finds the word only as it is spelt, and not within another."""
    text = re.escape(word)
    neighbour = "[a-z0-9]" if word.isascii() else r"[^\W_]"
    return Term(word, weight, rf"{text}(?<!{neighbour}{text})(?!{neighbour})", (word,))


def _root(word: str, stem: Stem) -> str:
    """Returns what all forms of the word start with."""
    stemmed = stem(word)
    # An Arabic stem has lost a prefix too.
    root = stemmed if stemmed in word else common_start(word, stemmed)
    if len(root) < SHORTEST_ROOT:
        return word
    if _ENDS_IN_A_SIGN.search(root) and len(root) > 2 * SHORTEST_ROOT:
        # In scripts with vowel signs, an ending changes the last syllable.
        return root[:-2]
    # A last "i" or "e" comes and goes, as in "cities" and "city", or "time" and "timing".
    if len(root) > SHORTEST_ROOT and root[-1] in "ie":
        return root[:-1]
    return root


def _letter_class(word: str) -> str:
    # This is not `LETTER`, whose wide ranges take a millisecond to compile each time.
    return "[a-z]" if word.isascii() else r"[^\W\d_]" if word.isalpha() else LETTER
