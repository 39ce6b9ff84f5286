"""Stored values: one byte that names the form, then JSON, compressed if it is large."""

from typing import Any

import zstandard

from ctxwire.errors import StoreUnavailable
from ctxwire.model.values import from_json

_PLAIN = b"j"
_ZSTD = b"z"
# Below this many bytes, compression saves too little to be worth its time.
_COMPRESS_FROM = 1024
# The header of a zstd frame is never longer.
_HEADER_BYTES = 18


def pack(encoded_json: bytes) -> bytes:
    if len(encoded_json) < _COMPRESS_FROM:
        return _PLAIN + encoded_json
    return _ZSTD + zstandard.compress(encoded_json)


def unpacked_size(stored: bytes) -> int:
    """Returns about how many bytes of JSON a value has, without decompressing it."""
    if stored.startswith(_ZSTD):
        return zstandard.frame_content_size(stored[1 : 1 + _HEADER_BYTES])
    return len(stored)


def unpack(stored: bytes) -> Any:
    form = stored[:1]
    payload = stored[1:]
    if form not in (_PLAIN, _ZSTD):
        raise StoreUnavailable(f"A stored value has the unknown form {form!r}. A newer ctxwire may have written it.")
    return from_json(payload if form == _PLAIN else zstandard.decompress(payload))
