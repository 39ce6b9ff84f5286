"""`Redactor`: what to look for, and what to put in its place."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from ctxwire.errors import InvalidConfig, InvalidInput
from ctxwire.redaction.edits import Edit, Span, applied, merged
from ctxwire.redaction.emails import find_emails
from ctxwire.redaction.json_text import find_edits
from ctxwire.redaction.search_form import folded

_Finder = Callable[[str, str], Iterable[Span]]

_KINDS = ("phone", "chinese_id", "card", "iban", "email")
_NAME = re.compile("[A-Za-z][A-Za-z0-9_]{0,63}")
# Every built-in kind has one of these, and most short strings have none.
_HINT = re.compile(r"[@\uff20]|\d\d")
# Two or three settle any real text. The limit keeps the time linear when each match uncovers one more.
_MOST_PASSES = 8


class Redactor:
    """Replaces personal data with placeholders such as `[PHONE]`.

    `patterns` adds regular expressions by name: the matches of `{"ticket": r"T-\\d+"}` become `[TICKET]`.
    `regions` are the countries whose phone numbers are found even without a country code.
    """

    def __init__(
        self,
        kinds: Iterable[str] = _KINDS,
        *,
        patterns: Mapping[str, str | re.Pattern[str]] | None = None,
        regions: Iterable[str] = ("US", "CN"),
    ) -> None:
        self._finders = _finders(_listed("kinds", kinds, '["phone", "email"]'), _listed("regions", regions, '["US"]'))
        self._patterns = _compiled({} if patterns is None else patterns)
        names = "|".join([*_KINDS, *(patterns or ())]).upper()
        self._placeholder = re.compile(rf"\[(?:{names})(?:_[0-9]{{1,7}})?\]")

    def text(self, text: str) -> str:
        """The text with each match replaced. JSON and JSON Lines stay valid, and all else stays as it was written."""
        if not isinstance(text, str):
            raise InvalidInput(f"The text to redact must be a str, not {type(text).__name__}.")
        # A match can hide the edge of the next, as in "ann@example.com13812345678".
        for _ in range(_MOST_PASSES):
            if not (edits := find_edits(text, self._search)):
                break
            text = applied(text, edits)
        return text

    def _search(self, text: str, keys: str) -> list[Edit]:
        edits = list(self._own_matches(text)) if self._patterns else []
        if len(text) >= len("a@b.cn") and _HINT.search(text):
            text, keys = folded(text, self._placeholder), folded(keys, self._placeholder)
            edits += [Edit(*span, new) for new, find in self._finders for span in find(text, keys)]
        return merged(edits) if edits else edits

    def _own_matches(self, text: str) -> Iterator[Edit]:
        # A match that begins in a placeholder, or would cut one short, is of text that is redacted already.
        done = {at for old in self._placeholder.finditer(text) for at in range(*old.span())}
        for new, pattern in self._patterns:
            for match in pattern.finditer(text):
                start, end = match.span()
                if start < end and start not in done and (end - 1 not in done or text[end - 1] == "]"):
                    yield Edit(start, end, new)


def _listed(what: str, given: Iterable[str], example: str) -> list[str]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise InvalidConfig(f"{what} must be a list such as {example}, not {given!r:.80}.")
    return list(given)


def _finders(kinds: list[str], regions: list[str]) -> list[tuple[str, _Finder]]:
    # Imported here, so that only those who redact pay for loading phonenumbers and stdnum.
    from ctxwire.redaction import checksums, phones

    for kind in kinds:
        if kind not in _KINDS:
            raise InvalidConfig(f"kinds must be among {', '.join(_KINDS)}, not {kind!r:.40}. Add your own as patterns.")
    # The surest first, since the first names a match that two of them share.
    finders: dict[str, _Finder] = {
        "email": find_emails,
        "iban": checksums.find_ibans,
        "chinese_id": checksums.find_chinese_ids,
        "card": checksums.find_cards,
        "phone": phones.Phones(regions).find,
    }
    return [(f"[{kind.upper()}]", find) for kind, find in finders.items() if kind in kinds]


def _compiled(patterns: Mapping[str, str | re.Pattern[str]]) -> list[tuple[str, re.Pattern[str]]]:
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
