"""The form of a text that the built-in kinds search. It has the same length, so positions carry over."""

import re

_ASCII = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},  # full-width forms
    **{zero + digit: ord("0") + digit for zero in (0x660, 0x6F0, 0x966) for digit in range(10)},  # Arabic, Devanagari
    **dict.fromkeys([0xA0, 0x3000, 0x202F, *range(0x2002, 0x200C)], ord(" ")),
    **dict.fromkeys([0x2212, *range(0x2010, 0x2015)], ord("-")),
}
_FOLDABLE = re.compile(f"[{''.join(map(chr, _ASCII))}]+")
# Escapes in a log line or in JSON that was cut short, whose last letter would seem joined to what follows.
_ESCAPE = re.compile(r"\\(?:[nrt]|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2})")
_UUID_TAIL = re.compile(r"-(?<=[0-9a-f]{8}-)(?:[0-9a-f]{4}-){3}[0-9a-f]{12}(?![0-9a-z@])", re.IGNORECASE)


def search_form(text: str, placeholder: re.Pattern[str]) -> str:
    """Returns the text with its digits, spaces and dashes in ASCII, and with what would mislead a search blanked."""
    if not text.isascii():
        text = _FOLDABLE.sub(lambda run: run[0].translate(_ASCII), text)
    # Placeholders go too, or [PHONE] would be the cue for the next number.
    for noise in (_ESCAPE, _UUID_TAIL, placeholder):
        text = noise.sub(_blank, text)
    return text


def _blank(match: re.Match[str]) -> str:
    return "\0" * len(match[0])
