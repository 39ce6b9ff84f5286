"""Finds how a column writes its numbers. Babel judges each form once, so the cost does not grow with the rows."""

import re
import unicodedata
from decimal import localcontext
from functools import cache, lru_cache
from typing import NamedTuple

from babel.numbers import NumberFormatError, format_decimal, get_group_symbol, list_currencies, parse_decimal

# Between them, these locales have each decimal mark and each way of grouping digits.
_LOCALES = {".": ("en_US", "en_IN"), ",": ("de_DE",)}
# No locale has one of these for its decimal mark.
ONLY_GROUPING = " \xa0\u202f\u2009'’"
_GROUPING = re.compile(f"[{ONLY_GROUPING}]")

_PARTS = re.compile(
    r"(?P<open>\(?)(?P<sign>[-+−]?)(?P<prefix>[^\d\s()+−-]{0,4})\s?(?P<inner_sign>[-−]?)"
    rf"(?P<digits>1(?:[1.,{ONLY_GROUPING}]*1)?)"
    r"\s?(?P<suffix>[^\W\d]{0,8}\.?|%|°[CF]?|\w{0,2}[^\w\s().,+−-])(?P<last_sign>-?)(?P<close>\)?)"
).fullmatch
_EVERY_DIGIT_ONE = str.maketrans("0123456789", "1" * 10)
# Currencies' signs that are written with letters alone.
_LETTERED_SIGNS = frozenset(["kr", "kr.", "zł", "Kč", "Ft", "lei", "Rp", "Rs", "Rs.", "RM", "Fr.", "元", "円", "원"])
# A longer value is no amount, and is spared the search.
LONGEST_AMOUNT = 59


class Form(NamedTuple):
    """A form is how an amount is written, whatever its digits are."""

    digits: slice
    is_negative: bool
    unit: str
    is_unit_first: bool
    # The decimal marks under which it is a well-formed number, and the one mark that it has if it has just one.
    valid_marks: frozenset[str]
    only_mark: str


def patterns_of(values: list[str]) -> list[str]:
    """Returns each value with a 1 for every digit."""
    return "\0".join(values).translate(_EVERY_DIGIT_ONE).split("\0")


@lru_cache(maxsize=4096)
def form_of(pattern: str) -> Form | None:
    """Returns the form that a pattern such as "-$1,111.11" stands for, or None if it is no amount."""
    parts = _PARTS(pattern)
    if not parts or bool(parts["open"]) != bool(parts["close"]):
        return None
    prefix, digits, suffix = parts.group("prefix", "digits", "suffix")
    if prefix and not is_currency(prefix):
        return None
    # Accounts put what is negative in brackets, or a minus after it.
    minuses = [sign for sign in parts.group("open", "sign", "inner_sign", "last_sign") if sign not in ("", "+")]
    valid_marks = frozenset(
        mark for mark, locales in _LOCALES.items() if any(_is_valid(digits, one) for one in locales)
    )
    if len(minuses) > 1 or not valid_marks:
        return None
    marks = digits.replace("1", "")
    only_mark = marks if marks in _LOCALES else ""
    return Form(slice(*parts.span("digits")), bool(minuses), prefix + suffix, bool(prefix), valid_marks, only_mark)


def is_currency(text: str) -> bool:
    """Returns whether the text is a currency's code or sign, such as "USD", "₹" or "R$"."""
    has_sign = any(unicodedata.category(character) == "Sc" for character in text)
    return has_sign or text in _LETTERED_SIGNS or (len(text) == len("USD") and text in _currency_codes())


@cache
def _currency_codes() -> frozenset[str]:
    return frozenset(list_currencies())


def _is_valid(digits: str, locale: str) -> bool:
    """Returns whether the locale would write the number that it reads just so, with or without its groups."""
    group = get_group_symbol(locale)
    if group not in digits:
        digits = _GROUPING.sub(group, digits)
    with localcontext(prec=LONGEST_AMOUNT):
        try:
            number = parse_decimal(digits, locale)
        except NumberFormatError:
            return False
        written = format_decimal(number, locale=locale, decimal_quantization=False, group_separator=group in digits)
    return written == digits
