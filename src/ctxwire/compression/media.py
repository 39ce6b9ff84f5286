"""Content types, and content that is not text."""

import re
from email.message import Message

from ctxwire.errors import InvalidInput
from ctxwire.model.values import media_type

_TEXTUAL = re.compile(r"text/.*|.*(?:json|jsonl|xml|csv|yaml|toml|javascript|sql)")
_BINARY = re.compile(
    r"(?:image|audio|video|font)/.*|application/(?:pdf|g?zip|zstd|wasm|msword|x-tar|vnd\.(?:ms-|open).*)"
)
_BASE64 = re.compile(r"(?:data:([\w.+/-]{0,80})[^,\s]{0,80};base64,)?(?:[A-Za-z0-9+/]{60,}+\r?\n?)++")
_BASE64_TO_THE_END = re.compile(r"[A-Za-z0-9+/=\r\n]*+\s*").fullmatch
_CONTROL = re.compile("[\x00-\x08\x0e-\x1a\ufffd]")
_SAMPLE = 2000


def decode(payload: bytes, content_type: str | None) -> str | None:
    """The text in the content type's charset, or in UTF-8. None if the payload is binary."""
    if _is_binary_type(media := media_type(content_type)):
        return None
    header = Message()
    header["content-type"] = content_type or ""
    charset = header.get_content_charset("utf-8")
    try:
        return payload.decode(charset)
    except (UnicodeError, LookupError) as error:
        if not _TEXTUAL.fullmatch(media):
            return None
        raise InvalidInput(
            f"The text is not {charset} ({error}). Name its encoding in the content type: {media}; charset=cp1252."
        ) from None


def describe_binary(size: int, content_type: str | None, unit: str = "bytes") -> str:
    return f"[Binary content, not shown: {media_type(content_type)[:80] or 'unknown type'}, {size} {unit}]"


def binary_in(text: str, content_type: str | None) -> str | None:
    """A description, if the text is binary content in base64 or was decoded from some by mistake."""
    sample = text[:_SAMPLE]
    start = _BASE64.match(sample)
    # Lines of hashes or of one letter have too few different characters.
    if start and (start[1] or len(set(sample)) > 40) and _BASE64_TO_THE_END(text, start.end()):
        return describe_binary(len(text), start[1] or content_type, "characters of base64")
    if len(_CONTROL.findall(sample)) * 10 > len(sample):
        return describe_binary(len(text), content_type, "characters")
    return None


def _is_binary_type(media: str) -> bool:
    return bool(_BINARY.fullmatch(media)) and not _TEXTUAL.fullmatch(media)
