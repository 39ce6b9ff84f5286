"""Signing keys, and their text form in CTXWIRE_KEYS."""

import hmac
import re
import secrets
from typing import Literal, Protocol

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

from ctxwire.errors import InvalidConfig
from ctxwire.propagation.token import decode_base64url, encode_base64url

KeyMaterial = str | bytes | Ed25519PrivateKey | Ed25519PublicKey

# RFC 7518 asks for an HS256 key that is as long as the hash.
MIN_SECRET_BYTES = 32
HOW_TO_MAKE_ONE = 'Make one with: export CTXWIRE_KEYS="$(ctxwire keygen)"'
_KEY_ID = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_ENTRY = re.compile(rb"\s*[\w.-]+:(hs256|ed25519|ed25519-public):")


class Key(Protocol):
    algorithm: str
    can_sign: bool

    def sign(self, message: bytes) -> str:
        """Returns the signature in base64url."""

    def verifies(self, message: bytes, signature: str) -> bool:
        """Returns whether the signature is good. Of base64's spellings of the same bytes, only the usual one is."""


class _Secret:
    algorithm = "HS256"
    can_sign = True

    def __init__(self, secret: bytes) -> None:
        # Copying this takes half the time of starting from the secret.
        self._keyed = HMAC(secret, SHA256())

    def sign(self, message: bytes) -> str:
        digest = self._keyed.copy()
        digest.update(message)
        return encode_base64url(digest.finalize())

    def verifies(self, message: bytes, signature: str) -> bool:
        return signature.isascii() and hmac.compare_digest(self.sign(message), signature)


class _Ed25519:
    algorithm = "EdDSA"

    def __init__(self, key: Ed25519PrivateKey | Ed25519PublicKey) -> None:
        self._key = key
        self._public = key.public_key() if isinstance(key, Ed25519PrivateKey) else key
        self.can_sign = isinstance(key, Ed25519PrivateKey)

    def sign(self, message: bytes) -> str:
        assert isinstance(self._key, Ed25519PrivateKey)
        return encode_base64url(self._key.sign(message))

    def verifies(self, message: bytes, signature: str) -> bool:
        try:
            proof = decode_base64url(signature)
            self._public.verify(proof, message)
        except (InvalidSignature, ValueError):
            return False
        return encode_base64url(proof) == signature


def load_key(key_id: str, material: KeyMaterial) -> Key:
    _check_key_id(key_id)
    if isinstance(material, Ed25519PrivateKey | Ed25519PublicKey):
        return _Ed25519(material)
    secret = material.encode() if isinstance(material, str) else material
    if not isinstance(secret, bytes) or len(secret) < MIN_SECRET_BYTES:
        raise InvalidConfig(f"Key {key_id!r} needs a secret of at least {MIN_SECRET_BYTES} bytes. {HOW_TO_MAKE_ONE}")
    # Used as a secret, a public key in either form would let anyone mint.
    if _ENTRY.match(secret):
        raise InvalidConfig(f"Key {key_id!r} is a line for CTXWIRE_KEYS, not a secret. Use Keyring.from_env().")
    if secret.lstrip().startswith(b"-----BEGIN"):
        raise InvalidConfig(f"Key {key_id!r} is PEM text. Load it, and pass the Ed25519 key object.")
    return _Secret(secret)


def parse_keys(text: str) -> dict[str, KeyMaterial]:
    """Reads "id:kind:value,…". Errors name an entry by position, so that no secret reaches a log."""
    keys: dict[str, KeyMaterial] = {}
    entries = [entry.strip() for entry in text.split(",") if entry.strip()]
    for position, entry in enumerate(entries, start=1):
        try:
            key_id, kind, value = entry.split(":", 2)
            material = _parse_material(kind.lower(), value)
        except ValueError:
            raise InvalidConfig(
                f"Key number {position} must be ID:hs256:SECRET, ID:ed25519:BASE64URL or "
                f"ID:ed25519-public:BASE64URL. {HOW_TO_MAKE_ONE}"
            ) from None
        if key_id in keys:
            raise InvalidConfig(f"The key id {key_id!r} is used twice.")
        keys[key_id] = material
    return keys


def generate_keys(key_id: str, kind: Literal["hs256", "ed25519"]) -> list[str]:
    """Returns new entries for CTXWIRE_KEYS: one secret, or a private key and then its public key."""
    _check_key_id(key_id)
    if kind == "hs256":
        return [f"{key_id}:hs256:{secrets.token_urlsafe(MIN_SECRET_BYTES)}"]
    private = Ed25519PrivateKey.generate()
    return [
        f"{key_id}:ed25519:{encode_base64url(private.private_bytes_raw())}",
        f"{key_id}:ed25519-public:{encode_base64url(private.public_key().public_bytes_raw())}",
    ]


def _parse_material(kind: str, value: str) -> KeyMaterial:
    if kind == "hs256":
        if "\n" in value:
            raise ValueError("two entries with no comma between them")
        return value
    if kind == "ed25519":
        return Ed25519PrivateKey.from_private_bytes(decode_base64url(value))
    if kind == "ed25519-public":
        return Ed25519PublicKey.from_public_bytes(decode_base64url(value))
    raise ValueError(kind)


def _check_key_id(key_id: str) -> None:
    if not isinstance(key_id, str) or not _KEY_ID.fullmatch(key_id):
        raise InvalidConfig("A key id must be 1 to 64 characters of A-Z a-z 0-9 _ . -")
