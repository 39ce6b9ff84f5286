"""Placeholders that tell values apart, such as `[EMAIL_kqzmwbxatd]`, and that can be turned back into them."""

import hashlib
import json
import re
from string import ascii_lowercase

from ctxwire.redaction.edits import Edit, merged
from ctxwire.redaction.redactor import TAG_LETTERS, Redactor, settled

_TAG = f"[a-z]{{{TAG_LETTERS}}}"
_ALIAS = re.compile(rf"\[([A-Z][A-Z0-9_]{{0,63}})_({_TAG})\]")
# A value that was found by the words around it can come again without them, as a number or as a word.
_CANDIDATES = (re.compile(r"[+(]?\d[\d ().-]{5,30}\d"), re.compile(r"\d{7,}"), re.compile(r"\w[\w-]{3,}", re.ASCII))
# These kinds are found whatever stands around them.
_SELF_EVIDENT = ("EMAIL", "IBAN", "CHINESE_ID")
# An alias has a name of up to 64 characters, an underscore, a tag and two brackets.
_LONGEST_ALIAS = 64 + 1 + TAG_LETTERS + 2
_TO_LETTERS = bytes(ord(ascii_lowercase[byte % len(ascii_lowercase)]) for byte in range(256))


class Aliases:
    """Redacts as its redactor does, but ends each placeholder with a tag, and remembers the values that it has seen.

    A tag is a digest of the value under `key`. So a value has the same alias whenever it comes, with nothing stored,
    and nobody can test a guess without the key.
    """

    def __init__(self, redactor: Redactor, key: bytes) -> None:
        self._redactor = redactor
        self._key = key
        # By the alias without its brackets.
        self._values: dict[str, str] = {}
        self._kinds: set[str] = set()
        # The kinds of the values to look out for, by their tags.
        self._expected: dict[str, str] = {}

    @property
    def has_values(self) -> bool:
        """Says whether there is anything to restore."""
        return bool(self._values)

    def text(self, text: str) -> str:
        """Returns the text with each match replaced by its alias."""
        return settled(text, self._search)

    def expect(self, redacted: str) -> None:
        """Looks out for the values of the aliases in this text, also where the redactor would not find them."""
        for kind, tag in _ALIAS.findall(redacted):
            self._expect(kind, tag)

    def restore(self, text: str, *, in_json: bool = False) -> str:
        """Returns the text with the values that were seen in the place of their aliases. Any other alias stays."""
        if not self._values:
            return text

        def value_of(match: re.Match[str]) -> str:
            value = self._values.get(match[1] or match[2])
            if value is None:
                return match[0]
            return json.dumps(value, ensure_ascii=False)[1:-1] if in_json else value

        # A model may leave the brackets out.
        name = f"(?:{'|'.join(sorted(self._kinds))})_{_TAG}"
        return re.sub(rf"\[({name})\]|({name})", value_of, text)

    def split_unfinished(self, text: str) -> tuple[str, str]:
        """Splits a text that will go on, before an end that may become an alias."""
        starts = [kind[:length] for kind in sorted(self._kinds) for length in range(len(kind) + 1)]
        tagged = [f"{kind}_[a-z]{{0,{TAG_LETTERS}}}" for kind in sorted(self._kinds)]
        unfinished = re.compile(rf"\[?(?:{'|'.join([*starts, *tagged])})\Z")
        match = unfinished.search(text, max(len(text) - _LONGEST_ALIAS, 0))
        cut = match.start() if match else len(text)
        return text[:cut], text[cut:]

    def _search(self, text: str, keys: str) -> list[Edit]:
        edits = self._redactor.search(text, keys) or self._expected_edits(text)
        return [edit._replace(new=self._alias(edit.new[1:-1], text[edit.start : edit.end])) for edit in edits]

    def _expected_edits(self, text: str) -> list[Edit]:
        if not self._expected:
            return []
        edits = []
        for candidate in _CANDIDATES:
            for match in candidate.finditer(text):
                kind = self._expected.get(self._tag(match[0]))
                if kind:
                    edits.append(Edit(*match.span(), f"[{kind}]"))
        return merged(edits)

    def _alias(self, kind: str, value: str) -> str:
        tag = self._tag(value)
        self._values[f"{kind}_{tag}"] = value
        self._kinds.add(kind)
        self._expect(kind, tag)
        return f"[{kind}_{tag}]"

    def _expect(self, kind: str, tag: str) -> None:
        if kind not in _SELF_EVIDENT:
            self._expected[tag] = kind

    def _tag(self, value: str) -> str:
        return keyed_digest(self._key, value, TAG_LETTERS)


def without_tags(text: str) -> str:
    """Returns the text with plain placeholders for its aliases."""
    return _ALIAS.sub(r"[\1]", text)


def keyed_digest(key: bytes, text: str, length: int) -> str:
    """Returns a digest in letters, since digits could be taken for personal data again."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), key=key, digest_size=length).digest()
    return digest.translate(_TO_LETTERS).decode()
