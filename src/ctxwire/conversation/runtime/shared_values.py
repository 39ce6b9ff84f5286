"""Lets one process load a value, which the store then caches for all."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from ctxwire.conversation.runtime.shield import once_shielded
from ctxwire.storage.backend import Backend
from ctxwire.storage.codec import pack, unpack

# While a loader runs, the cache holds its claim. No packed value starts with this byte.
_CLAIM = b"?"
# A waiting caller looks again after so many seconds, which is little beside the call to a service or a model.
_POLL = 0.02


async def load_once(
    backend: Backend, key: str, load: Callable[[], Awaitable[bytes]], *, keep_for: int, claim_for: int
) -> Any:
    """Returns the cached value, or else the value of the JSON that `load` returns.

    That is cached for `keep_for` milliseconds. While it loads, other callers wait for up to `claim_for` milliseconds.
    """
    claim = _CLAIM + secrets.token_bytes(16)
    packed = None

    @once_shielded
    async def settle() -> None:
        # This puts the value in place of the claim, or only removes the claim if there is no value.
        # An invalidation removes the claim too, so what was loaded before it is not cached after it.
        await backend.swap(key, claim, packed, keep_for)

    try:
        while True:
            cached = await backend.swap(key, None, claim, claim_for)
            if cached == claim:
                break
            if cached and not cached.startswith(_CLAIM):
                return unpack(cached)
            await asyncio.sleep(_POLL)
    except asyncio.CancelledError:
        # The store may have taken the claim all the same.
        await settle()
        raise

    try:
        packed = pack(await load())
    finally:
        await settle()
    return unpack(packed)
