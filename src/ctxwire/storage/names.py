"""Storage names. They are digests, so no id can contain a separator, and none shows in a key listing."""

import base64
import hashlib
import json
from collections.abc import Iterable
from functools import lru_cache
from json.encoder import encode_basestring_ascii

from ctxwire.model.identity import Address


def fingerprint(data: bytes) -> str:
    """Returns 128 bits of SHA-256, in 22 characters."""
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()[:16])[:22].decode()


def tenant_key(tenant_id: str) -> str:
    return _digest([tenant_id])


def user_key(tenant_id: str, user_id: str) -> str:
    return _digest([tenant_id, user_id])


@lru_cache(maxsize=4096)
def conversation_name(address: Address) -> str:
    """Returns a name that starts with the user's key, so that one pattern finds all that a user has."""
    return f"{user_key(address.tenant_id, address.user_id)}:{_digest(address)}"


def user_key_in(name: str) -> str:
    return name.partition(":")[0]


@lru_cache(maxsize=4096)
def address_text(address: Address) -> str:
    """Returns what is stored with a conversation, since its name cannot be turned back into its owner."""
    return _as_json(address)


def address_start(tenant_id: str, user_id: str) -> str:
    """Returns how the text of each address of this user begins, and of no other."""
    return _as_json([tenant_id, user_id]).removesuffix("]") + ", "


def parse_address(text: str) -> Address:
    return Address(*json.loads(text))


def _digest(parts: Iterable[str | None]) -> str:
    return fingerprint(_as_json(parts).encode())


def _as_json(parts: Iterable[str | None]) -> str:
    """Returns what json.dumps() gives, in a third of its time."""
    items = ["null" if part is None else encode_basestring_ascii(part) for part in parts]
    return f"[{', '.join(items)}]"
