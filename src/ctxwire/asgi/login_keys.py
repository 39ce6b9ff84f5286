"""The keys that verify callers' JWTs. A key decides its algorithms, and a token never does."""

import asyncio
import logging
import math
import time
from typing import Any, NamedTuple

import httpx
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from ctxwire.errors import CtxwireError, InvalidConfig
from ctxwire.propagation.keys import MIN_SECRET_BYTES

logger = logging.getLogger("ctxwire")

# These four are in seconds. Logins wait for a fetch, so it may not take long.
_FETCH_TIMEOUT = 5
# Made-up key ids cost the provider at most one request in this time.
_BETWEEN_FETCHES = 10
# Shorter, since logins may be failing meanwhile.
_AFTER_FAILURE = 1
# How long keys outlive their ttl while their provider is down.
_GRACE = 3600

# What reading a document of the wrong shape raises.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)
_ALGORITHM_OF_CURVE = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512", "secp256k1": "ES256K"}


class LoginUnavailable(CtxwireError):
    """The keys could not be fetched, so it is not known whether the login is good."""

    status = 503


class LoginKey(NamedTuple):
    key: Any
    algorithms: list[str]


class FixedKey:
    """One secret or public key, which verifies every JWT whatever key id that names."""

    def __init__(self, secret: str | None, public_key: str | None) -> None:
        if secret is not None:
            if len(secret.encode()) < MIN_SECRET_BYTES or "-----BEGIN" in secret:
                raise InvalidConfig("secret must be 32 or more random bytes. A PEM key belongs in public_key.")
            self._key = LoginKey(secret, ["HS256", "HS384", "HS512"])
            return
        try:
            key = load_pem_public_key(str(public_key).encode())
        except (ValueError, UnsupportedAlgorithm):
            key = None
        algorithms = _algorithms(key)
        if not algorithms:
            raise InvalidConfig('public_key must be an RSA, EC or EdDSA key that begins "-----BEGIN PUBLIC KEY-----".')
        self._key = LoginKey(key, algorithms)

    async def find(self, key_id: str | None) -> LoginKey | None:
        return self._key


class KeySet:
    """A cached JWKS. An unknown id fetches it again, but seldom, since any caller can make one up."""

    def __init__(self, url: str, ttl: float) -> None:
        if not _is_url(url):
            raise InvalidConfig('jwks_url must be a URL, such as "https://login.example.com/.well-known/jwks.json".')
        self._url = url
        self._ttl = ttl
        self._keys: dict[str | None, LoginKey] = {}
        self._fetched_at = -math.inf
        self._next_try = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def find(self, key_id: str | None) -> LoginKey | None:
        now = time.monotonic()
        age = now - self._fetched_at
        is_usable = key_id in self._keys and age < self._ttl + _GRACE
        needs_fetch = not is_usable or age >= self._ttl
        if needs_fetch and now >= self._next_try and not self._is_fetching():
            self._fetching = asyncio.create_task(self._fetch())
        # A key that is only stale serves this login, while the fetch goes on behind it.
        if not is_usable and self._fetching and self._is_fetching():
            await asyncio.shield(self._fetching)
        if time.monotonic() - self._fetched_at >= self._ttl + _GRACE:
            raise LoginUnavailable("The JWKS could not be fetched.")
        return self._keys.get(key_id)

    def _is_fetching(self) -> bool:
        return self._fetching is not None and not self._fetching.done()

    async def _fetch(self) -> None:
        import jwt

        try:
            async with asyncio.timeout(_FETCH_TIMEOUT), httpx.AsyncClient() as client:
                response = await client.get(self._url)
            document = response.raise_for_status().json()
            published = jwt.PyJWKSet(document["keys"]).keys
        except (httpx.HTTPError, TimeoutError, jwt.PyJWTError, *_MALFORMED) as error:
            logger.warning("Could not fetch the JWKS: %r", error)
            self._next_try = time.monotonic() + _AFTER_FAILURE
            return
        signing = [jwk for jwk in published if jwk.public_key_use != "enc"]
        keys = {jwk.key_id: LoginKey(jwk.key, _algorithms(jwk.key)) for jwk in signing}
        if len(keys) == 1:
            # A provider with one key may leave its id out of tokens.
            keys[None] = next(iter(keys.values()))
        self._keys = keys
        self._fetched_at = time.monotonic()
        self._next_try = self._fetched_at + min(_BETWEEN_FETCHES, self._ttl)


def _is_url(text: str) -> bool:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.raw_host) and (url.port or 0) < 2**16


def _algorithms(key: object) -> list[str]:
    """Returns the algorithms of a public key. A shared secret has none, since it is no secret once it is published."""
    if isinstance(key, rsa.RSAPublicKey):
        return ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in _ALGORITHM_OF_CURVE:
        return [_ALGORITHM_OF_CURVE[key.curve.name]]
    return ["EdDSA"] if isinstance(key, ed25519.Ed25519PublicKey | ed448.Ed448PublicKey) else []
