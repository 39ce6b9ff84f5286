"""How likely a message is to be wanted later, whatever the question."""

import math
import re

_SPECIFIC = re.compile(r"[a-z,] [A-Z][a-z]|\"|\d+|[《「“]")
_WORD = re.compile(r"[a-z]+|\d+|我")
_SELF, _LISTENER = frozenset(["i", "my", "me", "we", "our", "我"]), frozenset(["you", "your"])
_TIME_WORDS = frozenset(["yesterday", "today", "tomorrow", "tonight", "ago", "recently", "lately", "just", "since"])
_TIME = re.compile(
    r"(?:last|next|this|past) (?:\w*day|week|month|year|night|summer|winter|spring|fall|few)|(?:19|20)\d\d\b|"
    r"[昨今明前]天|[上下]个?[周月]|去年|[0-9][月日号点]"
)
_READ = 600


def asks(text: str) -> bool:
    return "?" in text[-80:] or "？" in text[-80:]


def salience(text: str, new_terms: int) -> tuple[float, bool]:
    """In log odds, and whether it tells a time. Names, numbers, new words and facts about the speaker get asked for."""
    start = text[:_READ]
    words = _WORD.findall(lower := start.lower())
    odds = (
        0.4 * min(len(_SPECIFIC.findall(start)), 3)
        + 0.2 * min(new_terms, 5)
        + 0.1 * min(sum(map(_SELF.__contains__, words)), 3)
        - 0.2 * min(sum(map(_LISTENER.__contains__, words)), 3)
        - 0.5 * asks(text)
    )
    return odds, not _TIME_WORDS.isdisjoint(words) or bool(_TIME.search(lower))


def price(tokens: int) -> float:
    """In the same measure. A long message can be compressed, so its price is bounded."""
    return math.log(min(tokens, 300))
