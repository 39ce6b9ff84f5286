"""Describes binary content, which a model cannot read as text."""

import re

from ctxwire.model.values import media_type

# The base64 of each kind of file begins in its own way.
_TYPES = {
    "iVBORw0KGgo": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "UklGR": "image/webp or audio/wav",
    "JVBERi0": "application/pdf",
    "UEsDB": "application/zip",
}
# A shorter run costs few tokens, and may be a key or a hash that the model needs.
_SHORTEST = 1000
# JSON may escape a slash, and a long run may be broken into lines of one length.
_RUN = r"(?:[A-Za-z0-9+/]++|\\/|(?:\\r|\r)?(?:\\n|\n)(?=[A-Za-z0-9+/]{60}|[A-Za-z0-9+/]*+[=\"]))++={0,2}"
_DATA_URL = re.compile(rf"data:([\w.+\\/-]{{0,80}})[^,\s\"]{{0,80}};base64,{_RUN}")
_BARE = {start: re.compile(rf"({start})(?<![\w+/]{start}){_RUN}") for start in _TYPES}
# A content type comes from outside, and must not fill the description.
_LONGEST_MEDIA_TYPE = 80


def describe_binary(size: int, content_type: str | None, unit: str = "bytes") -> str:
    """Returns the line that stands in a prompt for binary content of this size and type."""
    media = media_type(content_type)[:_LONGEST_MEDIA_TYPE] or "unknown type"
    return f"[Binary content, not shown: {media}, {size} {unit}]"


def without_embedded_files(text: str) -> str:
    """Returns the text with a description in place of each file in base64, such as a screenshot inside JSON."""
    if len(text) < _SHORTEST:
        return text
    if ";base64," in text:
        text = _DATA_URL.sub(lambda found: _described(found[0], found[1].replace("\\", "")), text)
    for start, pattern in _BARE.items():
        if start in text:
            text = pattern.sub(lambda found: _described(found[0], _TYPES[found[1]]), text)
    return text


def _described(encoded: str, media: str) -> str:
    return encoded if len(encoded) < _SHORTEST else describe_binary(len(encoded), media, "characters of base64")
