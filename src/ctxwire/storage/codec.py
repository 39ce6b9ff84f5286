"""Stored values: one byte that names the form, then JSON, compressed if it is large."""

import threading
from typing import Any

import zstandard

from ctxwire.errors import StoreUnavailable
from ctxwire.model.values import from_json

_PLAIN = b"j"
_ZSTD = b"z"
# The same two in upper case, for what 0.1.0 would misread. It refuses a form that it does not know.
_FORMS = (_PLAIN, _ZSTD, _PLAIN.upper(), _ZSTD.upper())
# Below this many bytes, compression saves too little to be worth its time.
_COMPRESS_FROM = 1024
# The header of a zstd frame is never longer.
_HEADER_BYTES = 18


class _PerThread(threading.local):
    """Setting one of these up takes longer than most values do, and threads cannot share one."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor()
        self.decompressor = zstandard.ZstdDecompressor()


_zstd = _PerThread()


def pack(encoded_json: bytes, *, is_newer: bool = False) -> bytes:
    form = _PLAIN if len(encoded_json) < _COMPRESS_FROM else _ZSTD
    payload = encoded_json if form == _PLAIN else _zstd.compressor.compress(encoded_json)
    return (form.upper() if is_newer else form) + payload


def unpacked_size(stored: bytes) -> int:
    """Returns about how many bytes of JSON a value has, without decompressing it."""
    if stored[:1].lower() == _ZSTD:
        return zstandard.frame_content_size(stored[1 : 1 + _HEADER_BYTES])
    return len(stored)


def unpack(stored: bytes) -> Any:
    form = stored[:1]
    payload = stored[1:]
    if form not in _FORMS:
        raise StoreUnavailable(f"A stored value has the unknown form {form!r}. A newer ctxwire may have written it.")
    return from_json(payload if form.lower() == _PLAIN else _zstd.decompressor.decompress(payload))
