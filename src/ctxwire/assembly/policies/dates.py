"""The days that a query speaks of."""

import calendar
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from itertools import islice

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|"
    r"oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_WRITTEN = re.compile(
    rf"(?P<lead>\b(?:in|of|during|since|last) )?(?:\b(?P<day>\d\d?)(?:st|nd|rd|th)? (?:of )?)?\b{_MONTH}\b\.?"
    r"(?: (?P<later_day>\d\d?)(?:st|nd|rd|th)?\b)?(?:,? ?(?:of )?(?P<year>(?:19|20)\d\d)\b)?"
)
_NUMERIC = re.compile(
    r"(?<!\d)(?:(?P<year>(?:19|20)\d\d)[-/年]|(?=\d\d?月))(?P<month>\d\d?)(?:[-/月](?P<day>\d\d?)?)?(?!\d)"
)
_YEAR = re.compile(r"\b(?:in|of|during) ((?:19|20)\d\d)\b|((?:19|20)\d\d)年")
# How many days ago each begins and ends.
_RELATIVE = {
    re.compile(r"\byesterday\b|昨[天晚]"): (1, 1),
    re.compile("前天"): (2, 2),
    re.compile(r"\blast week\b|上个?(?:周|星期)"): (13, 3),
    re.compile(r"\blast month\b|上个?月"): (60, 14),
}


def periods(query: str, first: date, today: date) -> list[range]:
    """As ranges of ordinals. A date with no year is in each year since `first`."""
    text, years = query[-1000:].lower(), range(max(first.year, today.year - 5), today.year + 1)
    found = list(islice(_named(text, years), 12))
    if not found:
        found = [_span(date(year := int(one or other), 1, 1), date(year, 12, 31)) for one, other in _YEAR.findall(text)]
    return found + [
        range(today.toordinal() - start, today.toordinal() - end + 1)
        for pattern, (start, end) in _RELATIVE.items()
        if pattern.search(text)
    ]


def _named(text: str, years: range) -> Iterator[range]:
    dates = [(found["year"], int(found["month"]), found["day"]) for found in _NUMERIC.finditer(text)]
    for found in _WRITTEN.finditer(text):
        day = found["day"] or found["later_day"]
        # Alone, "may" and "march" are more often verbs.
        if day or found["year"] or found["lead"]:
            dates.append((found["year"], _MONTHS.index(found["month"][:3]) + 1, day))
    for given_year, month, day in dates:
        for year in [int(given_year)] if given_year else years:
            with suppress(ValueError):
                start = date(year, month, int(day or 1))
                yield _span(start, start + timedelta(0 if day else calendar.monthrange(year, month)[1] - 1))


def _span(first: date, last: date) -> range:
    return range(first.toordinal(), last.toordinal() + 1)
