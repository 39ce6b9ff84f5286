"""Where a number written in groups of digits starts and ends, and what the words around it call it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ctxwire.redaction.edits import Span

DIGITS = re.compile("[0-9]+")

# The words that say what a number is stand within this many characters of it.
_REACH = 40
# A cue that a number is joined to, as in "tel2125550123", is looked for in this many characters.
_JOINED_CUE_REACH = 10
# No phone or card number is written in fewer characters.
_SHORTEST_NUMBER = 8

_RUN = re.compile(r"[0-9+(][0-9 ().+-]{7,}")
# After a letter it is part of a hash or a code; after a digit, of a decimal, a version or a longer id.
_JOINED_LEFT = re.compile(r"(?<=[A-Za-z])[0-9]|(?<=[0-9])\+|(?<=[0-9]\.)[0-9]|(?<=[0-9]-)[0-9]{1,10}(?![0-9])")
# But an extension, an expiry, a CVV, a second number or a float's ".0" may follow.
_JOINED_RIGHT = re.compile(
    r"(?!x[0-9]|ext|exp|cv[vc])[a-z]|\.(?!0(?![0-9.]))[0-9]|-(?![0-9]{1,4}(?![0-9a-z-])|[0-9]{11})[0-9]",
    re.IGNORECASE | re.ASCII,
)
_LIST_GAP = re.compile(r"[ ,;/|、和或-]{1,3}|,? (?:or|and) ")
_ORDER_LABEL = re.compile(
    r"(?:(?<![a-z])(?i:order|invoice|tracking|transaction|sku|imei|timestamp)(?i:[ _-]?(?:ids?|no|num|numbers?))?"
    r"|(?<![A-Z])(?:ORD|INV|TXN)|单号|订单编?号?|流水号)(?: is|[是为])?[\"' :=#.-]{0,5}\Z"
)


@dataclass(slots=True)
class Number:
    """A number is a candidate at `text[start:end]`, where the text is under these JSON keys."""

    text: str
    keys: str
    start: int
    end: int
    groups: list[str]
    # Whether only a comma or the like parts it from a number that was accepted.
    continues_list: bool

    @property
    def written(self) -> str:
        """The number with its punctuation."""
        return self.text[self.start : self.end]

    @property
    def before(self) -> str:
        """The words before the number. Near the start of the text, the keys count among them."""
        if self.start > _REACH:
            return self.text[self.start - _REACH : self.start]
        return f"{self.keys} {self.text[: self.start]}"

    @property
    def after(self) -> str:
        """The words after the number."""
        return self.text[self.end : self.end + _REACH]

    @property
    def is_order_number(self) -> bool:
        """Whether it is one run of digits that is labelled as an order, an invoice or the like."""
        return self.written.isdigit() and _ORDER_LABEL.search(self.before) is not None


def find_numbers(
    text: str, keys: str, shape: re.Pattern[str], cue: re.Pattern[str], accept: Callable[[Number], bool]
) -> Iterator[Span]:
    """Yields the spans of the numbers of one kind.

    Args:
        text: The text to search, in its search form.
        keys: The JSON keys that the text is under.
        shape: Matches whatever may be such a number. Each match is tried whole and then with ever fewer groups of
            digits, since the last may belong to what follows.
        cue: Matches the words that announce such a number, to which alone it may be joined.
        accept: Decides whether a candidate is such a number.
    """
    previous_end = -1
    for run in _RUN.finditer(text):
        at = run.start()
        while match := shape.search(text, at, run.end()):
            start = match.start()
            at = start + 1
            if start != previous_end and _JOINED_LEFT.match(text, start) and not _follows_cue(cue, text, start):
                continue
            continues_list = previous_end >= 0 and _LIST_GAP.fullmatch(text, previous_end, start) is not None
            groups = list(DIGITS.finditer(text, start, match.end()))
            while groups:
                end = groups[-1].end()
                if end - start < _SHORTEST_NUMBER:
                    break
                number = Number(text, keys, start, end, [group[0] for group in groups], continues_list)
                if not _JOINED_RIGHT.match(text, end) and accept(number):
                    yield start, end
                    at = end
                    previous_end = end
                    break
                groups.pop()


def _follows_cue(cue: re.Pattern[str], text: str, at: int) -> bool:
    """Returns whether a cue ends exactly at this position."""
    if not text[at - 1].isalpha():
        return False
    return any(word.end() == at for word in cue.finditer(text, max(0, at - _JOINED_CUE_REACH), at))
