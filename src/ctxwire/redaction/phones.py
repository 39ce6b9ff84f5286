"""Finds phone numbers.

So many runs of digits are valid somewhere that a number must also look like one, or be called one.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate

import phonenumbers
from phonenumbers import PhoneMetadata, PhoneNumber, PhoneNumberFormat, PhoneNumberType

from ctxwire.errors import InvalidConfig
from ctxwire.redaction.edits import Span
from ctxwire.redaction.numbers import DIGITS, Number, find_numbers

_GAP = r"(?:[ .-]|  | - |\)[ -]?|[ -]?\(|\) ?\()"
_SHAPE = re.compile(
    r"(?=[0-9 ().+-]{0,12}[0-9]{2})(?=(?:[ ().+-]{0,3}[0-9]){8})(?:\+[ (]?|\(\+?|(?<![0-9]))"
    rf"[0-9]{{1,17}}(?:{_GAP}[0-9](?![0-9])){{0,2}}(?:{_GAP}[0-9]{{2,13}}){{0,5}}(?![0-9])"
)
# The edges look at case, so that mobileNumber is a cue, and hotel and call_id are not.
_CUE = re.compile(
    r"(?i:(?<!\bi)phone|whatsapp|wechat|msisdn)|电话|電話|手机|手機|号码|號碼|致电|回电|拨打|联系|座机|传真|热线|微信"
    r"|(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
    r"(?i:tel|mob|mobiles?|cell|fax|sms|dial|contact|call(?!_)(?:ed|ing|er|back)?|(?:text|reach|ring) (?:me|us|him|her)"
    r"|(?:my|his|her|their) number)(?![a-z])"
)
_CUE_AFTER = re.compile(rf"(?: is [a-z]{{2,5}} | ?\(|是.{{0,3}})(?:{_CUE.pattern})")
_OTHER_LABEL = re.compile(r"(?:(?<![a-z])id|Id|_at|At|(?i:time|date|count|amount))[\"' :=#]{0,5}\Z")
_EXIT_CODE = re.compile("(?:00|011)(?=[1-9])")
# China's mobile numbers are mostly written as one run of eleven digits. Shorter runs are mostly ids.
_TELLING_LENGTH = 11
# A phone number has this many digits, with any prefix for dialling abroad.
_FEWEST_DIGITS = 8
_MOST_DIGITS = 17
# A last group of this many digits is long enough in any region.
_USUAL_LAST_GROUP = 4
_SERVICES = ("fixed_line", "mobile", "toll_free", "premium_rate", "shared_cost", "personal_number", "voip", "uan")


class _Region:
    """A region knows how its numbers are written without a country code."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or name.upper() not in phonenumbers.SUPPORTED_REGIONS:
            raise InvalidConfig(f'regions must hold two-letter country codes such as "US" or "GB", not {name!r:.40}.')
        name = name.upper()
        self.code = str(phonenumbers.country_code_for_region(name))
        self._trunk = phonenumbers.ndd_prefix_for_region(name, True) or ""
        # The library's own patterns, once joined, are far quicker at saying no than its check is.
        services = (getattr(PhoneMetadata.metadata_for_region(name), service) for service in _SERVICES)
        self._assigned = re.compile("|".join(service.national_number_pattern for service in services if service))
        types = (PhoneNumberType.FIXED_LINE, PhoneNumberType.MOBILE, PhoneNumberType.TOLL_FREE)
        examples = filter(None, (phonenumbers.example_number_for_type(name, kind) for kind in types))
        last_groups = [len(_national_groups(example)[-1]) for example in examples]
        # This rules out dates, IP addresses and tables of small numbers before the library has to.
        self.shortest_last_group = min([_USUAL_LAST_GROUP, *last_groups])

    def readings(self, digits: str) -> Iterator[PhoneNumber]:
        """Yields each valid number that the digits can be: as they are, after a trunk prefix or after the code."""
        for prefix in {"", self._trunk, self.code}:
            if not digits.startswith(prefix):
                continue
            rest = digits.removeprefix(prefix)
            if self._assigned.fullmatch(rest):
                phone = PhoneNumber(int(self.code), int(rest), italian_leading_zero=rest.startswith("0"))
                # The library would also take a Beijing number without its 0, as any ten-digit id may be.
                if phonenumbers.is_valid_number(phone) and (prefix or "".join(_national_groups(phone)) == digits):
                    yield phone


class PhoneFinder:
    """This finds numbers with any country's code, and those of `regions` even without one.

    Raises:
        InvalidConfig: A region is not a two-letter country code.
    """

    def __init__(self, regions: Iterable[str]) -> None:
        self._regions = [_Region(name) for name in regions]

    def find(self, text: str, keys: str) -> Iterator[Span]:
        """Yields the spans of phone numbers."""
        return find_numbers(text, keys, _SHAPE, _CUE, self._is_phone)

    def _is_phone(self, number: Number) -> bool:
        written = number.written
        digits = "".join(number.groups)
        if not _FEWEST_DIGITS <= len(digits) <= _MOST_DIGITS or written.count("(") != written.count(")"):
            return False
        may_be_decimal = written.count(".") == 1
        if "+" in written:
            # A cue tells a signed decimal from a WHOIS record's "Phone: +1.2125550123".
            return (not may_be_decimal or _has_cue(number)) and _is_international(digits)
        if may_be_decimal and "(" not in written:
            return False
        if self._is_dialled_abroad(number, digits):
            return True
        if len(number.groups) == 1 and len(digits) < _TELLING_LENGTH and not _has_cue(number):
            return False
        last_group = len(number.groups[-1])
        for region in self._regions:
            if last_group < region.shortest_last_group:
                continue
            for phone in region.readings(digits):
                if _looks_like(phone, number) or _has_cue(number):
                    return not number.is_order_number
        return False

    def _is_dialled_abroad(self, number: Number, digits: str) -> bool:
        """Returns whether it is an international number that has 00 or 011 for its plus sign."""
        exit_code = _EXIT_CODE.match(digits)
        if not exit_code:
            return False
        rest = digits[exit_code.end() :]
        country = number.groups[0].removeprefix(exit_code[0])
        # Ids padded with zeros start the same way, so the country must stand apart or be one of the regions.
        stands_apart = not country or int(country) in phonenumbers.COUNTRY_CODE_TO_REGION_CODE
        is_at_home = any(len(region.code) > 1 and rest.startswith(region.code) for region in self._regions)
        return (stands_apart or is_at_home or _has_cue(number)) and _is_international(rest)


def _is_international(digits: str) -> bool:
    try:
        return phonenumbers.is_valid_number(phonenumbers.parse(f"+{digits}"))
    except phonenumbers.NumberParseException:
        return False


def _looks_like(phone: PhoneNumber, number: Number) -> bool:
    """Returns whether the number is grouped as its region would group that phone. Only a mobile may be one run."""
    if len(number.groups) == 1:
        return phonenumbers.number_type(phone) == PhoneNumberType.MOBILE
    usual = _breaks(_national_groups(phone))
    length = len(phonenumbers.national_significant_number(phone))
    breaks = {at for at in _breaks(number.groups) if at < length}
    # One break alone is as likely a range, or two numbers.
    marked = len(breaks) > 1 or number.written[0] in "0(" or length >= _TELLING_LENGTH
    return marked and breaks <= usual


def _has_cue(number: Number) -> bool:
    """Returns whether the words around the number call it a phone's, or it follows one in a list."""
    if number.continues_list or _CUE_AFTER.match(number.after):
        return True
    return _CUE.search(number.before) is not None and not _OTHER_LABEL.search(number.before)


def _national_groups(phone: PhoneNumber) -> list[str]:
    return DIGITS.findall(phonenumbers.format_number(phone, PhoneNumberFormat.NATIONAL))


def _breaks(groups: list[str]) -> set[int]:
    """Returns where the groups part, counted in digits from the right so that no prefix moves them."""
    return set(accumulate(len(group) for group in reversed(groups[1:])))
