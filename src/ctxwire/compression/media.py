"""Content types, and content that is not text."""

import codecs
import re
from email.message import Message

import webencodings

from ctxwire.errors import InvalidInput
from ctxwire.model.binary import describe_binary
from ctxwire.model.values import media_type

_TEXTUAL = re.compile(r"text/.*|.*(?:json|jsonl|xml|csv|yaml|toml|javascript|sql)")
_BINARY = re.compile(
    r"(?:image|audio|video|font)/.*|application/(?:pdf|g?zip|zstd|wasm|msword|x-tar|vnd\.(?:ms-|open).*)"
)
_BASE64 = re.compile(r"(?:data:([\w.+/-]{0,80})[^,\s]{0,80};base64,)?(?:[A-Za-z0-9+/]{60,}+\r?\n?)++")
_BASE64_TO_THE_END = re.compile(r"[A-Za-z0-9+/=\r\n]*+\s*").fullmatch
_CONTROL = re.compile("[\x00-\x08\x0e-\x1a\ufffd]")
# Binary content shows itself within this many characters.
_SAMPLE = 2000
# Base64 uses most of its alphabet, where lines of hashes or of one letter use no more characters than this.
_SMALL_ALPHABET = 40
# Text has less than one control character in so many.
_CHARACTERS_PER_CONTROL = 10


def decode(payload: bytes, content_type: str | None) -> str | None:
    """Returns the text by the content type's charset, else by its byte order mark, else as UTF-8. None means binary.

    Raises:
        InvalidInput: The content type is one of text, and the payload is not in its charset.
    """
    media = media_type(content_type)
    if _is_binary_type(media):
        return None
    header = Message()
    header["content-type"] = content_type or ""
    _, by_mark = webencodings.decode(payload[: len(codecs.BOM_UTF8)], "utf-8")
    charset = header.get_content_charset(by_mark.name)
    try:
        return payload.decode(charset)
    except (UnicodeError, LookupError) as error:
        if not _TEXTUAL.fullmatch(media):
            return None
        raise InvalidInput(
            f"The text is not {charset} ({error}). Name its encoding in the content type: {media}; charset=cp1252."
        ) from None


def describe_if_binary(text: str, content_type: str | None) -> str | None:
    """Returns a description if the text is binary content in base64, or was decoded from some by mistake."""
    sample = text[:_SAMPLE]
    start = _BASE64.match(sample)
    if start:
        declared_type = start[1]
        is_plausible = declared_type or len(set(sample)) > _SMALL_ALPHABET
        if is_plausible and _BASE64_TO_THE_END(text, start.end()):
            return describe_binary(len(text), declared_type or content_type, "characters of base64")
    if len(_CONTROL.findall(sample)) * _CHARACTERS_PER_CONTROL > len(sample):
        return describe_binary(len(text), content_type, "characters")
    return None


def _is_binary_type(media: str) -> bool:
    return bool(_BINARY.fullmatch(media)) and not _TEXTUAL.fullmatch(media)
