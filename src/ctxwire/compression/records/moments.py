"""Reads a column as dates and times, if every value of it can be read completely and in one way."""

import re
from collections import defaultdict
from datetime import UTC, datetime, timedelta, timezone
from email.utils import parsedate_tz
from functools import cache

from babel.dates import get_day_names, get_month_names

# Babel knows the names of the months and the days in these languages.
_LANGUAGES = "en en_GB de fr es it pt nl sv da pl tr ru uk id"

_WEEKDAY = r"(?:(?P<weekday>[^\W\d]+)\.?,? )?"
_CLOCK = (
    r"(?:(?:,? |t|,? at )(?P<hours>\d\d?):(?P<minutes>\d\d)(?::(?P<seconds>\d\d(?:[.,]\d+)?))?"
    r"(?:\s?(?P<half>[ap])\.?m\b\.?)?(?: ?(?:utc|gmt)?(?P<offset>[-+]\d\d?(?::?\d\d)?))?(?: ?(?P<zone>[a-z]{1,5}))?)?"
)
_FORMS = [
    re.compile(date + _CLOCK).fullmatch
    for date in [
        r"(?P<year>\d{4})[-/.年년] ?(?P<month>\d\d?)(?:[-/.月월] ?(?P<day>\d\d?)[日일.]?|[月월]|$)",
        r"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)(?P=mark) ?(?P<year>\d{4})",
        _WEEKDAY + r"(?P<day>\d\d?)\.?[ -](?:de )?(?P<name>[^\W\d]+)\.?,?[ -](?:de )?(?P<year>\d{4})",
        _WEEKDAY + r"(?P<name>[^\W\d]+)\.?[ -](?:(?P<day>\d\d?)(?:st|nd|rd|th)?,? )?(?P<year>\d{4})",
    ]
]
# A value of any other length is no date, and is spared the search.
_SHORTEST_DATE = len("2024-1")
_LONGEST_DATE = 49

_Parts = dict[str, str]


def may_be_moment(value: str) -> bool:
    return _SHORTEST_DATE <= len(value) <= _LONGEST_DATE and any(form(value.lower()) for form in _FORMS)


def read_moments(values: list[str]) -> dict[str, datetime] | None:
    """Returns the moment of each value, or None if any is none, or if the values leave their order open."""
    try:
        moments = _iso_moments(values) or _written_moments(values)
    except (ValueError, OverflowError):
        return None
    # A time with no zone cannot be compared with one that has a zone.
    if len({moment.tzinfo is None for moment in moments}) > 1:
        return None
    return dict(zip(values, moments, strict=True))


def _iso_moments(values: list[str]) -> list[datetime]:
    try:
        return list(map(datetime.fromisoformat, values)) if values[0][4:5] == "-" else []
    except ValueError:
        return []


def _written_moments(values: list[str]) -> list[datetime]:
    """Raises ValueError unless every value is a moment."""
    dates = list(map(_parts_of, values))
    is_day_first = _is_day_first([parts for parts in dates if "first" in parts])
    # A zone's name may mean several zones. That matters only where the values differ in it.
    has_one_zone = len({(parts["offset"], parts["zone"]) for parts in dates}) == 1
    for parts in dates:
        if "first" in parts:
            parts["day"] = parts["first" if is_day_first else "second"]
            parts["month"] = parts["second" if is_day_first else "first"]
    return [_moment(parts, None if has_one_zone else _zone(parts)) for parts in dates]


def _parts_of(value: str) -> _Parts:
    text = value.lower()
    if len(text) <= _LONGEST_DATE:
        for form in _FORMS:
            date = form(text)
            if date:
                return date.groupdict("")
    raise ValueError(value)


def _is_day_first(dates: list[_Parts]) -> bool:
    """Returns whether 3/4/2024 is in April. Without dots or a day past the twelfth, nothing tells."""
    if any(int(parts["second"]) > 12 for parts in dates):
        return False
    if not dates or any(int(parts["first"]) > 12 or parts["mark"] == "." for parts in dates):
        return True
    raise ValueError("The day may come first or second.")


def _moment(parts: _Parts, zone: timezone | None) -> datetime:
    month = _month_number(parts["name"]) if "name" in parts else int(parts["month"])
    if parts.get("weekday") and parts["weekday"] not in _weekdays():
        raise ValueError(parts["weekday"])
    hours = int(parts["hours"] or 0)
    if parts["half"]:
        hours = hours % 12 + (12 if parts["half"] == "p" else 0)
    moment = datetime(int(parts["year"]), month, int(parts["day"] or 1), hours, int(parts["minutes"] or 0), tzinfo=zone)
    return moment + timedelta(seconds=float(parts["seconds"].replace(",", ".") or 0))


def _zone(parts: _Parts) -> timezone:
    if parts["offset"]:
        sign = parts["offset"][0]
        digits = parts["offset"][1:].replace(":", "")
        clock = digits.zfill(4) if len(digits) > 2 else f"{digits:0>2}00"
        return datetime.strptime(sign + clock, "%z").tzinfo or UTC  # type: ignore[return-value]
    # The parser of email dates knows the zones of North America, and takes any other for UTC.
    mail_date = parsedate_tz(f"1 Jan 2000 00:00 {parts['zone']}")
    seconds = mail_date[-1] if mail_date else 0
    if not seconds and parts["zone"] not in ("z", "utc", "gmt"):
        raise ValueError(parts["zone"])
    return timezone(timedelta(seconds=seconds or 0))


def _month_number(name: str) -> int:
    """Returns the month of that name in English, or else in any language in which it can mean only one."""
    numbers = _months("en").get(name) or _months(_LANGUAGES).get(name, set())
    [number] = numbers
    return number


@cache
def _months(languages: str) -> dict[str, set[int]]:
    months = defaultdict(set)
    for language in languages.split():
        for context in ("format", "stand-alone"):
            for width in ("wide", "abbreviated"):
                for number, name in get_month_names(width, context, language).items():
                    months[name.lower().rstrip(".")].add(number)
    return dict(months)


@cache
def _weekdays() -> set[str]:
    names = (
        get_day_names(width, locale=language) for width in ("wide", "abbreviated") for language in _LANGUAGES.split()
    )
    return {name.lower().rstrip(".") for by_day in names for name in by_day.values()}
