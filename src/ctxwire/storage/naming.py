"""Storage names. They are digests, so no id can contain a separator, and none shows in a key listing."""

import base64
import hashlib
import json
import zlib

from ctxwire.model.identity import Address
from ctxwire.storage.backend import FORMAT_VERSION

BUCKETS = 1024


def user_key(tenant_id: str, user_id: str) -> str:
    return _digest([tenant_id, user_id])


def conversation_key(address: Address) -> str:
    """Starts with the user's key, so that one pattern finds all that a user has."""
    return f"{user_key(address.tenant_id, address.user_id)}:{_digest(list(address))}"


def address_text(address: Address) -> str:
    """Stored with the conversation, since its name cannot be turned back into its owner."""
    return json.dumps(address)


def redis_key(key: str) -> str:
    """The hash tag keeps the parts of one conversation in one Cluster slot."""
    return f"ctxwire:{FORMAT_VERSION}:{{{zlib.crc32(key.encode()) % BUCKETS}}}:{key}"


def _digest(parts: list[str | None]) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(json.dumps(parts).encode()).digest()[:24]).decode()
