"""Keeps stored text from acting on a terminal, or from reordering what stands around it."""

import re

# Controls but for the tab and the line feed, line separators, and the overrides and isolates of direction.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def visible(text: str) -> str:
    """Returns the text with such characters spelled out. The spelling is JSON's, so JSON keeps its value."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def one_line(text: str, longest: int | None = None) -> str:
    """Returns the text as one visible line, cut to `longest` characters."""
    if longest is not None and len(text) > longest:
        text = f"{text[: longest - 1]}…"
    return re.sub(r"[\t\n]+", " ", visible(text))
