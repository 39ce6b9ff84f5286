"""`Redactor`: what to look for, and what to put in its place."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from ctxwire.errors import InvalidConfig, InvalidInput
from ctxwire.redaction.edits import Edit, Span, applied, merged
from ctxwire.redaction.emails import find_emails
from ctxwire.redaction.json_text import Search, find_edits
from ctxwire.redaction.search_form import search_form
from ctxwire.redaction.unfinished import settled_length
from ctxwire.words import common_start

# A finder takes a text and the JSON keys that it is under.
_Finder = Callable[[str, str], Iterable[Span]]

_KINDS = ("phone", "chinese_id", "card", "iban", "email")
_NAME = re.compile("[A-Za-z][A-Za-z0-9_]{0,63}")
# Every built-in kind has one of these, and most short strings have none.
_HINT = re.compile(r"[@\uff20]|\d\d")
_SHORTEST_MATCH = len("a@b.cn")
# Two or three passes settle any real text. The limit keeps the time linear when each match uncovers one more.
_MOST_PASSES = 8
# The length of the tag that ends an alias. Among 10,000 values, two share one about once in three million times.
TAG_LETTERS = 10


class Redactor:
    """Replaces personal data with placeholders such as `[PHONE]`.

    Args:
        kinds: The built-in kinds to look for, among "phone", "chinese_id", "card", "iban" and "email".
            By default it looks for all five.
        patterns: Your own regular expressions, by name. The matches of `{"ticket": "T-[0-9]+"}` become `[TICKET]`.
        regions: The two-letter codes of the countries whose phone numbers are found even without a country code.

    Raises:
        InvalidConfig: A kind or a region is unknown, a pattern's name is not a word, or a pattern is invalid or
            matches the empty string.
    """

    def __init__(
        self,
        kinds: Iterable[str] = _KINDS,
        *,
        patterns: Mapping[str, str | re.Pattern[str]] | None = None,
        regions: Iterable[str] = ("US", "CN"),
    ) -> None:
        kinds = _check_list("kinds", kinds, '["phone", "email"]')
        regions = _check_list("regions", regions, '["US"]')
        self._finders = _make_finders(kinds, regions)
        self._patterns = _compile_patterns({} if patterns is None else patterns)
        names = "|".join([*_KINDS, *(patterns or ())]).upper()
        self._placeholder = re.compile(rf"\[(?:{names})(?:_[a-z]{{{TAG_LETTERS}}})?(?:_[0-9]{{1,7}})?\]")
        # For `Aliases`, which puts its own placeholders in the same places.
        self.search: Search = self._search

    def text(self, text: str) -> str:
        """Returns the text with each match replaced by its placeholder.

        Args:
            text: Any text. JSON and JSON Lines stay valid, and all but the matches stays as it was written.

        Raises:
            InvalidInput: The text is not a `str`.
        """
        if not isinstance(text, str):
            raise InvalidInput(f"The text to redact must be a str, not {type(text).__name__}.")
        return settled(text, self.search)

    def text_so_far(self, text: str) -> str:
        """Returns the redacted start of a text that will go on, less the end that could still become a match.

        Args:
            text: All of the text that has come so far.
        """
        end = settled_length(text, (pattern for _, pattern in self._patterns))
        # Where the cut divides a match, the two differ from its start.
        return common_start(self.text(text[:end]), self.text(text))

    def _search(self, text: str, keys: str) -> list[Edit]:
        """Returns the edits that a plain text needs."""
        edits = list(self._pattern_edits(text)) if self._patterns else []
        if len(text) >= _SHORTEST_MATCH and _HINT.search(text):
            text = search_form(text, self._placeholder)
            keys = search_form(keys, self._placeholder)
            edits += [Edit(*span, placeholder) for placeholder, find in self._finders for span in find(text, keys)]
        return merged(edits) if edits else edits

    def _pattern_edits(self, text: str) -> Iterator[Edit]:
        """Yields an edit for each match of the user's own patterns."""
        # A match that begins in a placeholder, or would cut one short, is of text that is redacted already.
        redacted = {at for old in self._placeholder.finditer(text) for at in range(*old.span())}
        for placeholder, pattern in self._patterns:
            for match in pattern.finditer(text):
                start, end = match.span()
                if start == end or start in redacted:
                    continue
                cuts_placeholder = end - 1 in redacted and text[end - 1] != "]"
                if not cuts_placeholder:
                    yield Edit(start, end, placeholder)


def settled(text: str, search: Search) -> str:
    """Returns the text once the search finds nothing more to edit in it."""
    # A match can hide the edge of the next, as in "ann@example.com13812345678".
    for _ in range(_MOST_PASSES):
        edits = find_edits(text, search)
        if not edits:
            break
        text = applied(text, edits)
    return text


def _check_list(what: str, given: Iterable[str], example: str) -> list[str]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise InvalidConfig(f"{what} must be a list such as {example}, not {given!r:.80}.")
    return list(given)


def _make_finders(kinds: list[str], regions: list[str]) -> list[tuple[str, _Finder]]:
    """Returns the placeholder and the finder of each of the kinds."""
    # These are imported here, so that only those who redact pay for loading phonenumbers and stdnum.
    from ctxwire.redaction import checksums, phones

    for kind in kinds:
        if kind not in _KINDS:
            raise InvalidConfig(f"kinds must be among {', '.join(_KINDS)}, not {kind!r:.40}. Add your own as patterns.")
    # The surest comes first, since the first names a match that two of them share.
    finders: dict[str, _Finder] = {
        "email": find_emails,
        "iban": checksums.find_ibans,
        "chinese_id": checksums.find_chinese_ids,
        "card": checksums.find_cards,
        "phone": phones.PhoneFinder(regions).find,
    }
    return [(f"[{kind.upper()}]", find) for kind, find in finders.items() if kind in kinds]


def _compile_patterns(patterns: Mapping[str, str | re.Pattern[str]]) -> list[tuple[str, re.Pattern[str]]]:
    """Returns the placeholder and the compiled form of each of the user's patterns."""
    if not isinstance(patterns, Mapping):
        raise InvalidConfig(f'patterns must be a dict such as {{"ticket": "T-[0-9]+"}}, not {patterns!r:.80}.')
    compiled = []
    for name, given in patterns.items():
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise InvalidConfig(
                f"A pattern's name must be a letter, then up to 63 letters, digits or underscores, not {name!r:.80}."
            )
        try:
            pattern = re.compile(given)
            matches_nothing = pattern.match("")
        except (re.error, TypeError, OverflowError) as error:
            raise InvalidConfig(f"The pattern {name} must be a regular expression for text: {error}.") from error
        if matches_nothing:
            raise InvalidConfig(f"The pattern {name} matches the empty string. Make it need a character: + for *.")
        compiled.append((f"[{name.upper()}]", pattern))
    return compiled
