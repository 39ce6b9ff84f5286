"""How likely a message is to be wanted later, whatever the question. The measure is log odds."""

import math
import re
from typing import NamedTuple

# A capital within a sentence, a quotation or a number.
_SPECIFIC = re.compile(r"[a-z,] [A-Z][a-z]|\"|\d+|[《「“]")
_WORD = re.compile(r"[a-z]+|\d+|我")
_SPEAKER_WORDS = frozenset(["i", "my", "me", "we", "our", "我"])
_LISTENER_WORDS = frozenset(["you", "your"])
_TIME_WORDS = frozenset(["yesterday", "today", "tomorrow", "tonight", "ago", "recently", "lately", "just", "since"])
_TIME_PHRASE = re.compile(
    r"(?:last|next|this|past) (?:\w*day|week|month|year|night|summer|winter|spring|fall|few)|(?:19|20)\d\d\b|"
    r"[昨今明前]天|[上下]个?[周月]|去年|[0-9][月日号点]"
)

# Names, numbers and new words are what later questions ask for.
_PER_SPECIFIC = 0.4
_PER_NEW_TERM = 0.2
# Speakers state facts about themselves, and mostly just react to their listeners.
_PER_SPEAKER_WORD = 0.1
_PER_LISTENER_WORD = -0.2
# A question holds less than its answer.
_FOR_A_QUESTION = -0.5
# Each sign counts only so often, so that length alone makes nothing salient.
_MOST_OF_A_SIGN = 3
_MOST_NEW_TERMS = 5

# Only the start of a message is read, which bounds the work.
_READ_CHARACTERS = 600
# A message asks something if a question mark is this near to its end.
_ENDING_CHARACTERS = 80
# A longer message can be compressed, so it is priced as one of this many tokens.
_MOST_PRICED_TOKENS = 300


class Salience(NamedTuple):
    odds: float
    tells_time: bool


def asks(text: str) -> bool:
    ending = text[-_ENDING_CHARACTERS:]
    return "?" in ending or "？" in ending


def salience(text: str, new_terms: int) -> Salience:
    """Judges a text that has `new_terms` terms which the conversation has not had before."""
    start = text[:_READ_CHARACTERS]
    lower = start.lower()
    words = _WORD.findall(lower)
    odds = (
        _PER_SPECIFIC * min(len(_SPECIFIC.findall(start)), _MOST_OF_A_SIGN)
        + _PER_NEW_TERM * min(new_terms, _MOST_NEW_TERMS)
        + _PER_SPEAKER_WORD * min(sum(map(_SPEAKER_WORDS.__contains__, words)), _MOST_OF_A_SIGN)
        + _PER_LISTENER_WORD * min(sum(map(_LISTENER_WORDS.__contains__, words)), _MOST_OF_A_SIGN)
        + _FOR_A_QUESTION * asks(text)
    )
    tells_time = not _TIME_WORDS.isdisjoint(words) or bool(_TIME_PHRASE.search(lower))
    return Salience(odds, tells_time)


def price(tokens: int) -> float:
    """Returns what a message's length takes from its salience."""
    return math.log(min(tokens, _MOST_PRICED_TOKENS))
