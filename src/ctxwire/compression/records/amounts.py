"""Reads amounts as people write them: with currencies, units, grouped digits, and either decimal mark."""

import re
from collections.abc import Collection
from decimal import Context, Decimal

from ctxwire.compression.readers.values import Number
from ctxwire.compression.units import UNITS

# This has more digits than a sum of the amounts that are read here can have.
EXACT = Context(prec=400)

# With a leading zero it is a code.
_PLAIN = re.compile(r"[-+]?(?:(?:0|[1-9]\d{0,39})(?:\.\d{1,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,2})?", re.ASCII).fullmatch
_DRESSED = re.compile(
    r"(?P<sign>[-+−]?)(?P<symbol>[$€£¥]?) ?(?P<digits>-?\d[\d.,' \xa0]{0,40}?) ?(?P<suffix>[^\W\d]{0,8}|[%€$£]|°[CF]?)"
).fullmatch
_IN_BRACKETS = re.compile(r"\(([$€£¥]? ?\d[\d.,' \xa0]*)\)").fullmatch
_CURRENCY = re.compile(r"[$€£¥]|[A-Z]{3}|元").fullmatch
_WITH_POINT = re.compile(r"-?(?:[1-9]\d{0,2}(?:[,' \xa0]\d{3})+|0|[1-9]\d*)(?:\.\d+)?", re.ASCII).fullmatch
_WITH_COMMA = re.compile(r"-?(?:[1-9]\d{0,2}(?:[.' \xa0]\d{3})+|0|[1-9]\d*)(?:,\d+)?", re.ASCII).fullmatch
# These make what `Decimal` reads from digits with a decimal point, and from those with a decimal comma.
_FROM_POINT = str.maketrans("", "", ",' \xa0")
_FROM_COMMA = str.maketrans(",", ".", ".' \xa0")
# A longer value is no amount, and is spared the search.
_LONGEST_AMOUNT = 59


def read_amounts(values: Collection[str]) -> tuple[dict[str, Decimal], str]:
    """Returns the amounts of the values that can be compared with each other, and the unit that they are in."""
    plain = list(filter(_PLAIN, values))
    if len(plain) == len(values):
        return dict(zip(plain, map(Decimal, plain), strict=True)), ""

    dressed = {}
    for value in values:
        parts = _DRESSED(_with_sign(value)) if len(value) <= _LONGEST_AMOUNT else None
        if parts:
            dressed[value] = parts
    # 1,234 can be read in two ways, so the whole column votes on the decimal mark.
    digits = [parts["digits"] for parts in dressed.values()]
    has_commas = sum(map(bool, map(_WITH_COMMA, digits))) > sum(map(bool, map(_WITH_POINT, digits)))
    is_valid = _WITH_COMMA if has_commas else _WITH_POINT
    marks = _FROM_COMMA if has_commas else _FROM_POINT

    # A number in JSON has a decimal point, whatever the strings beside it have.
    amounts = {value: Decimal(value) for value in plain if not has_commas or type(value) is Number}
    units = {}
    for value, parts in dressed.items():
        if value not in amounts and is_valid(parts["digits"]):
            amount = Decimal(parts["digits"].translate(marks))
            amounts[value] = amount.copy_negate() if parts["sign"] in ("-", "−") else amount
            units[value] = parts["symbol"] + parts["suffix"]
    return _in_one_unit(amounts, units)


def _in_one_unit(amounts: dict[str, Decimal], units: dict[str, str]) -> tuple[dict[str, Decimal], str]:
    """Returns the amounts that have one unit or can be converted to it, and that unit."""
    named = set(units.values()) - {""}
    # Zero needs no unit, so it does not count as lacking one.
    bare = {value for value, amount in amounts.items() if amount and not units.get(value)}
    if len(named) <= 1 and (not bare or all(map(_CURRENCY, named))):
        return amounts, "".join(named)
    # A suffix that only some have may be a multiplier, as in 900 and 1.5K, so the two do not compare.
    if len(bare) * 2 > len(amounts):
        return {value: amount for value, amount in amounts.items() if not units.get(value)}, ""
    amounts = {value: amount for value, amount in amounts.items() if value not in bare}
    if len(named) == 1:
        return amounts, named.pop()
    # Amounts in several units compare only if those convert, which currencies do not.
    bases = {UNITS[unit.lower()].base if unit.lower() in UNITS else "" for unit in named}
    if len(bases) > 1 or "" in bases:
        return {}, ""
    for value, unit in units.items():
        if unit:
            amounts[value] = EXACT.multiply(amounts[value], UNITS[unit.lower()].factor)
    return amounts, bases.pop()


def _with_sign(value: str) -> str:
    """Returns the value with a minus for its brackets, in which accounts put what is negative."""
    value = value.strip()
    bracketed = _IN_BRACKETS(value)
    return f"-{bracketed[1]}" if bracketed else value
