"""Finds how much of a text that will go on can be redacted already."""

import re
from collections.abc import Iterable
from functools import cache

import regex

from ctxwire.words import UNSPACED

# No built-in kind that has spaces is longer, with the word after it that may say what it is.
_LONGEST_NUMBER = 80
_DIGIT = re.compile(r"\d")
# This is matched against the text backwards.
_WORD = re.compile(rf"[^\s{UNSPACED}]*")
# The two libraries have the same values for these flags.
_SHARED_FLAGS = re.IGNORECASE | re.MULTILINE | re.DOTALL | re.VERBOSE


def settled_length(text: str, patterns: Iterable[re.Pattern[str]]) -> int:
    """Returns where the end begins that may yet be a match: the last word, a recent number, or a pattern's start."""
    digit = _DIGIT.search(text, max(len(text) - _LONGEST_NUMBER, 0))
    end = digit.start() if digit else len(text)
    end -= _WORD.match(text[:end][::-1]).end()  # type: ignore[union-attr]
    for pattern in patterns:
        # `re` cannot say whether a text ends in the first part of a match.
        matches = _with_partial_matches(pattern).finditer(text, partial=True)
        end = min([end, *(match.start() for match in matches if match.end() == len(text))])
    return end


@cache
def _with_partial_matches(pattern: re.Pattern[str]) -> regex.Pattern[str]:
    only_ascii = regex.ASCII if pattern.flags & re.ASCII else 0
    return regex.compile(pattern.pattern, int(pattern.flags & _SHARED_FLAGS) | only_ascii)
