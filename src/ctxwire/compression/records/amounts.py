"""Reads a column as amounts, if every value of it can be read in one way and one unit."""

import re
from collections.abc import Iterable
from decimal import Context, Decimal
from typing import NamedTuple

from ctxwire.compression.readers.values import Number
from ctxwire.compression.records.notations import LONGEST_AMOUNT, ONLY_GROUPING, Form, form_of, is_currency, patterns_of
from ctxwire.compression.units import UNITS

# This has more digits than a sum of the amounts that are read here can have.
EXACT = Context(prec=400)

_LIKE_AN_AMOUNT = re.compile(
    rf"(?:[^\w]{{0,3}}|\W?[^\d\s]{{1,4}}\s?-?)\d[\d.,{ONLY_GROUPING}]*+(?:[eE][-+]?\d+|\D{{0,10}})"
).fullmatch
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
# Each of these is matched against all values at once, with a line break before and after each.
_ALL_PLAIN = re.compile(
    r"\n(?:[-+]?(?:(?:0|[1-9]\d{0,39}+)(?:\.\d{1,40}+)?|\.\d{1,40}+)(?:[eE][-+]?\d{1,2}+)?\n)++", re.ASCII
).fullmatch
_ALL_MAY_BE_GROUPED = re.compile(r"\n(?:[-+]?(?:\d{1,4}|[1-9]\d{0,2}\.\d{3})\n)++").fullmatch
_ALL_ADDRESSES = re.compile(r"\n(?:(?:\d{1,3}(?:\.\d{1,3}){3}|\+\d[\d ]{8,})\n)++").fullmatch
# With a leading zero it is a code.
_HAS_CODE = re.compile(r"\n[^\d\n]*0\d").search
_BELOW_ONE = re.compile(r"\n[^\d\n]*0([.,])").search
_PADDED_WITH_ZERO = re.compile(r"[.,]\d\d0(?!\d)").search
_WHOLE_NUMBER = re.compile(r"\n[^\d\n]*[1-9]\d*[^\d\n]*\n").search
_LONG_WHOLE_NUMBER = re.compile(r"\n[^\d\n]*\d{5,}[^\d\n]*\n").search
_ALL_LIKE_VERSIONS = re.compile(r"\n(?:\d{1,2}(?:\.(?:\d|[1-9]\d))?\n)++").fullmatch

# These make what `Decimal` reads from digits with each decimal mark.
_TO_DECIMAL = {".": str.maketrans("", "", f",{ONLY_GROUPING}"), ",": str.maketrans(",", ".", f".{ONLY_GROUPING}")}
_OTHER_MARK = {".": ",", ",": "."}
# `du` and `ls` mean powers of 1024 by these, and people powers of 1000.
_POWERS = {"": 0, "K": 1, "M": 2, "G": 3, "T": 4}
_BASES = (Decimal(1000), Decimal(1024))


class Amounts(NamedTuple):
    """These are a column's values as numbers in one `unit`."""

    by_value: dict[str, Decimal]
    unit: str = ""
    # If not, only their order is certain, as it is for 1.200 and 3.400.
    is_exact: bool = True
    # The decimal mark, where the values themselves show it.
    mark: str = ""


def may_be_amount(value: str) -> bool:
    return bool(_LIKE_AN_AMOUNT(value))


def read_amounts(values: list[str], known_mark: str = "") -> Amounts | None:
    """Returns the amounts, or None if any value is none. `known_mark` settles what the values leave open."""
    joined = "\n" + "\n".join(values) + "\n"
    if not joined.isascii() and _OTHER_DIGIT.search(joined):
        return _read_in_other_digits(values, known_mark)
    if joined.count("\n") != len(values) + 1 or "\0" in joined or _ALL_ADDRESSES(joined) or _are_versions(joined):
        return None
    has_point = "." in joined
    # A number in JSON has a decimal point, whatever the strings beside it have.
    has_typed_point = has_point and any(type(value) is Number and "." in value for value in values)
    if _ALL_PLAIN(joined) and (has_typed_point or not has_point or not _ALL_MAY_BE_GROUPED(joined)):
        return Amounts(dict(zip(values, map(Decimal, values), strict=True)), mark="." * has_point)
    if max(map(len, values)) > LONGEST_AMOUNT or _HAS_CODE(joined):
        return None

    patterns = patterns_of(values)
    forms = {}
    for pattern in set(patterns):
        form = form_of(pattern)
        if not form:
            return None
        forms[pattern] = form
    marks = _possible_marks(list(forms.values()), joined)
    if has_typed_point:
        marks &= {"."}
    shown_mark = next(iter(marks)) if len(marks) == 1 else ""
    mark = shown_mark or known_mark or "."
    is_exact = bool(shown_mark or known_mark) or not any(form.only_mark for form in forms.values())
    has_sure_order = is_exact or len({(form.only_mark, form.unit) for form in forms.values()}) == 1
    if not marks or not has_sure_order:
        return None

    numbers = {}
    units = {}
    for value, pattern in zip(values, patterns, strict=True):
        form = forms[pattern]
        number = Decimal(value[form.digits].translate(_TO_DECIMAL[mark]))
        numbers[value] = number.copy_negate() if form.is_negative else number
        # Zero needs no unit.
        if number or form.unit:
            units[value] = form.unit
    return _in_one_unit(Amounts(numbers, "", is_exact, shown_mark), units)


def _read_in_other_digits(values: list[str], known_mark: str) -> Amounts | None:
    """Reads amounts whose digits are full-width, Arabic or of any other script."""
    spelled = {value: _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), value) for value in values}
    amounts = read_amounts(list(spelled.values()), known_mark)
    return amounts and amounts._replace(by_value={value: amounts.by_value[text] for value, text in spelled.items()})


def _are_versions(joined: str) -> bool:
    """Returns whether 3.9 comes before 3.10 here. Decimals would have 3.1 for that, and sometimes 3.05."""
    if "." not in joined or not _ALL_LIKE_VERSIONS(joined):
        return False
    minors = {int(minor) for minor in re.findall(r"\.(\d+)", joined)}
    two_digits = {minor for minor in minors if minor >= 10}
    is_padded = any(minor % 10 == 0 for minor in two_digits)
    return bool(two_digits) and two_digits != minors and (is_padded or min(two_digits) <= 12)


def _possible_marks(forms: list[Form], joined: str) -> set[str]:
    """Returns the decimal marks under which all the values read as a program or a person would have written them."""
    marks = {".", ","}.intersection(*(form.valid_marks for form in forms))
    below_one = _BELOW_ONE(joined)
    if below_one:
        return marks & {below_one[1]}
    written = {form.only_mark for form in forms} - {""}
    if len(marks) < 2 or not written:
        return marks
    if len(written) > 1:
        return set()
    [mark] = written
    if _LONG_WHOLE_NUMBER(joined):
        return {mark}
    # Decimals come with a fixed number of places or with as few as they need. So 1.200 beside 950 is no decimal.
    is_uneven = _PADDED_WITH_ZERO(joined) and _WHOLE_NUMBER(joined)
    return {_OTHER_MARK[mark]} if is_uneven or _is_grouped_money(forms, mark) else marks


def _is_grouped_money(forms: Iterable[Form], mark: str) -> bool:
    """Returns whether it is like $1,200 or 1.200 €, which as decimals would be both foreign and finer than a cent."""
    if mark == ",":
        return all(form.is_unit_first and form.unit in ("$", "£", "¥", "￥", "₹", "₩") for form in forms)
    return all(not form.is_unit_first and form.unit == "€" for form in forms)


def _in_one_unit(amounts: Amounts, units: dict[str, str]) -> Amounts | None:
    """Converts the amounts from each value's own unit to a common one. Currencies have none."""
    used = set(units.values())
    named = used - {""}
    if len(used) <= 1 or (len(named) == 1 and all(map(is_currency, named))):
        return amounts._replace(unit="".join(named))
    if used <= _POWERS.keys():
        by_1000, by_1024 = (_scaled(amounts, units, {unit: base ** _POWERS[unit] for unit in used}) for base in _BASES)
        has_sure_order = sorted(by_1000, key=by_1000.__getitem__) == sorted(by_1024, key=by_1024.__getitem__)
        return amounts._replace(by_value=by_1024, is_exact=False) if has_sure_order else None
    known = {unit: UNITS[unit.lower()] for unit in used if unit.lower() in UNITS}
    bases = {unit.base for unit in known.values()}
    if len(known) < len(used) or len(bases) > 1:
        return None
    factors = {name: unit.factor for name, unit in known.items()}
    return amounts._replace(by_value=_scaled(amounts, units, factors), unit=bases.pop())


def _scaled(amounts: Amounts, units: dict[str, str], factors: dict[str, Decimal]) -> dict[str, Decimal]:
    scaled = {value: EXACT.multiply(amounts.by_value[value], factors[unit]) for value, unit in units.items()}
    return amounts.by_value | scaled
