"""Redis keys. Each carries the format and a hash tag, its bucket, which keeps one script within one Cluster slot."""

import functools
import zlib

from ctxwire.storage.backend import FORMAT_VERSION

BUCKETS = 1024
PREFIX = f"ctxwire:{FORMAT_VERSION}:"
# In the order that prelude.lua names them.
PARTS = ("head", "log", "keyed", "fields", "artifacts", "recent", "prompts", "turn", "ticket")
# Each bucket has these sorted sets of the names that wait for an archiver.
UNARCHIVED = "unarchived"
UNARCHIVED_PROMPTS = "unarchived-prompts"
_BUCKET_PARTS = (UNARCHIVED, "only-copies")


def bucket_of(name: str) -> int:
    return zlib.crc32(name.encode()) % BUCKETS


def key_in(bucket: int | str, name: str) -> str:
    return f"{PREFIX}{{{bucket}}}:{name}"


@functools.lru_cache(maxsize=4096)
def conversation_keys(name: str) -> tuple[int, tuple[bytes, ...]]:
    """Returns a conversation's bucket, and the keys that prelude.lua expects."""
    bucket = bucket_of(name)
    parts = [*(f"{name}:{part}" for part in PARTS), *_BUCKET_PARTS]
    return bucket, tuple(key_in(bucket, part).encode() for part in parts)


def bucket_in(key: bytes) -> int:
    return int(key.partition(b"{")[2].partition(b"}")[0])


def split_key(key: bytes) -> tuple[str, str]:
    """Returns the name of the conversation that a key belongs to, and which of its parts it is."""
    name, _, part = key.decode().partition("}:")[2].rpartition(":")
    return name, part
