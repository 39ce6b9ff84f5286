"""Finds the ids of a query that a payload surely lacks. Otherwise an omitted record could pass for a missing one."""

import re
import unicodedata

from ctxwire.compression.query import Query
from ctxwire.compression.terms import WORD_WEIGHT

_LIKE_AN_ID = re.compile(r"(?=.*\d{3})(?:[a-z][\w-]{3,}|\d{6,})", re.ASCII).fullmatch
# These may stand within a number, as in 358,000 or (555) 123-4567.
_SEPARATORS = b" ,.'_-/()"
# JSON and markup can spell any character by its number.
_ESCAPED_DIGIT = re.compile(r"\\u(?:003\d|ff1\d|06[6f]\d|00a0|202f)|&(?:#|nbsp)", re.IGNORECASE)
_OTHER_DIGIT_OR_SPACE = re.compile(r"[^\D0-9]|[\xa0\u202f\u2009’]")
# Each id that is looked for takes one more pass over the payload.
_MOST_IDS = 3


def absent_ids(payload: str, query: Query) -> list[str]:
    """Returns the ids whose digits are nowhere in the payload's text, however they are grouped, padded or scaled."""
    ids = [term.text for term in query.terms if term.weight == WORD_WEIGHT and _LIKE_AN_ID(term.text)][:_MOST_IDS]
    missing = [word for word in ids if _telling_digits(word) not in payload]
    if not missing or _ESCAPED_DIGIT.search(payload):
        return []
    if not payload.isascii():
        payload = _OTHER_DIGIT_OR_SPACE.sub(lambda found: str(unicodedata.digit(found[0], "")), payload)
    joined = payload.encode(errors="replace").translate(None, _SEPARATORS)
    return [word for word in missing if _telling_digits(word).encode() not in joined]


def _telling_digits(word: str) -> str:
    """Returns the word's longest number, less the zeros that another spelling might not have, as in "358k"."""
    numbers: list[str] = re.findall("[0-9]+", word)
    return max((number.strip("0") for number in numbers), key=len)
