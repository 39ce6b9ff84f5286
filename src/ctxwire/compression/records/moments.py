"""Reads dates and times in the forms that people and programs write them."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from email.utils import parsedate_to_datetime

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]

_YEAR_FIRST = re.compile(r"(\d{4})[-/.年](\d\d?)(?:[-/.月](\d\d?))?(?!\d)")
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})(?!\d)")
_NAMED_MONTH = re.compile(rf"(?:[a-z]+,? )?(?:(\d\d?)[ -])?({'|'.join(MONTHS)})[a-z]*\.?[ -](?:(\d\d?),? )?(\d{{4}})")
_CLOCK = re.compile(
    r"(?P<hours>\d\d?):(?P<minutes>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))? ?(?:(?P<half>[ap])\.?m\b\.?)? ?"
    r"(?:utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?)?"
)
# A value of any other length is no date, and is spared the search.
_SHORTEST_DATE = len("2024-01")
_LONGEST_DATE = 49


def read_moments(values: Collection[str]) -> dict[str, datetime]:
    """Returns the moment of each value that is one. A moment without a zone is taken to be in UTC."""
    candidates = [value for value in values if _SHORTEST_DATE <= len(value) <= _LONGEST_DATE]
    is_day_first = _is_day_first(candidates)
    moments = {}
    for value in candidates:
        try:
            moment = datetime.fromisoformat(value) if value[4] == "-" else None
        except ValueError:
            moment = None
        moment = moment or _written_moment(value, is_day_first)
        if moment:
            moments[value] = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return moments


def _is_day_first(values: list[str]) -> bool | None:
    """Returns whether 3/4/2024 is in April. Without a dot or a day past the twelfth nothing tells, and it is None."""
    dates = list(filter(None, map(_YEAR_LAST.match, values)))
    if any(int(date[1]) > 12 or "." in date[0] for date in dates):
        return True
    if any(int(date[2]) > 12 for date in dates):
        return False
    return None


def _written_moment(value: str, is_day_first: bool | None) -> datetime | None:
    """Reads a moment that is not in ISO form."""
    lower = value.lower()
    date = _YEAR_FIRST.match(lower) or _YEAR_LAST.match(lower) or _NAMED_MONTH.match(lower)
    if not date:
        return None
    if date.re is _YEAR_FIRST:
        year, month, day = date.groups(default="1")
    elif date.re is _YEAR_LAST:
        if is_day_first is None:
            return None
        day, month, year = date.group(1, 2, 3) if is_day_first else date.group(2, 1, 3)
    else:
        # The parser of email dates knows the names of zones, but not am and pm.
        clock = _CLOCK.search(lower)
        if not (clock and clock["half"]):
            with suppress(ValueError, OverflowError):
                return parsedate_to_datetime(value)
        day_before, month_name, day_after, year = date.groups()
        day = day_before or day_after or "1"
        month = str(MONTHS.index(month_name) + 1)

    try:
        moment = datetime(int(year), int(month), int(day), tzinfo=UTC)
        clock = _CLOCK.search(lower, date.end())
        if clock:
            hours = int(clock["hours"])
            if clock["half"]:
                hours = hours % 12 + (12 if clock["half"] == "p" else 0)
            moment += timedelta(hours=hours, minutes=int(clock["minutes"]), seconds=float(clock["seconds"] or 0))
            if clock["sign"]:
                offset = timedelta(hours=int(clock["zone_hours"]), minutes=int(clock["zone_minutes"] or 0))
                moment = moment.replace(tzinfo=timezone(offset if clock["sign"] == "+" else -offset))
    except (ValueError, OverflowError):
        return None
    return moment
