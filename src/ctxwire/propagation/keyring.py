"""Mints and verifies context tokens and signed identities."""

import math
import os
import secrets
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Self

from ctxwire.errors import InvalidConfig, InvalidInput, InvalidToken, LimitExceeded
from ctxwire.model.identity import DEFAULT_TENANT, Identity, check_conversation_id
from ctxwire.model.values import check_number, from_json, to_json
from ctxwire.propagation.keys import HOW_TO_MAKE_ONE, Key, KeyMaterial, load_key, parse_keys
from ctxwire.propagation.signed_identity import SignedIdentity, decode_identity
from ctxwire.propagation.token import (
    DEFAULT_LEEWAY,
    MAX_HEADER_BYTES,
    ContextToken,
    check_size,
    check_validity,
    decode_base64url,
    decode_token,
    encode_base64url,
)
from ctxwire.telemetry.tracing import Trace

DEFAULT_TOKEN_TTL = 15 * 60
# The JWS header is signed too, so neither kind of credential can pass as the other.
TOKEN_TYPE = "ctxwire+jwt"
IDENTITY_TYPE = "ctxwire-identity+jwt"
_REMEMBERED = 1024


class Keyring:
    """Keys by id. The first signs and all verify, so a key can be rotated with no downtime.

    A string or bytes is an HS256 secret. `leeway` is the clock difference, in seconds, that `verify` allows.
    """

    def __init__(self, keys: Mapping[str, KeyMaterial], *, leeway: float = DEFAULT_LEEWAY) -> None:
        if not isinstance(keys, Mapping) or not keys:
            raise InvalidConfig(f'A keyring needs a key, as in Keyring({{"k1": secret}}). {HOW_TO_MAKE_ONE}')
        check_number("leeway", leeway, error=InvalidConfig)
        self._leeway = leeway
        self._keys = {key_id: load_key(key_id, material) for key_id, material in keys.items()}
        # A JWS header that ctxwire wrote is recognised without being parsed.
        self._keys_by_header = {
            jws_type: {_jws_header(key_id, key, jws_type): key for key_id, key in self._keys.items()}
            for jws_type in (TOKEN_TYPE, IDENTITY_TYPE)
        }
        # One request often calls a service several times. Only what holds for good is remembered.
        self._read_signed = lru_cache(_REMEMBERED)(self._check_signature)
        self._read_identity = lru_cache(_REMEMBERED)(self._check_identity)

    @classmethod
    def from_env(cls, variable: str = "CTXWIRE_KEYS", *, leeway: float = DEFAULT_LEEWAY) -> Self:
        """Reads keys of the form "k2:hs256:SECRET,k1:ed25519-public:BASE64URL"."""
        if not (keys := parse_keys(os.environ.get(variable, ""))):
            raise InvalidConfig(f"{variable} is not set. {HOW_TO_MAKE_ONE}")
        return cls(keys, leeway=leeway)

    def __repr__(self) -> str:
        return f"<Keyring {', '.join(f'{key_id} ({key.algorithm})' for key_id, key in self._keys.items())}>"

    def mint(
        self,
        conversation_id: str,
        *,
        user_id: str,
        tenant_id: str = DEFAULT_TENANT,
        app_id: str | None = None,
        scenario_id: str | None = None,
        session_id: str | None = None,
        actor_id: str | None = None,
        audience: str | None = None,
        ttl: float = DEFAULT_TOKEN_TTL,
        request_id: str | None = None,
        trace_id: str | None = None,
        context_version: int = 0,
    ) -> ContextToken:
        """A signed context token that lives for `ttl` seconds."""
        check_conversation_id(conversation_id)
        claims = {
            "conversationId": conversation_id,
            "userId": user_id,
            "tenantId": tenant_id,
            "contextVersion": context_version,
            "appId": app_id,
            "scenarioId": scenario_id,
            "sessionId": session_id,
            "actorId": actor_id,
        }
        header, encoded, proof = self._sign(TOKEN_TYPE, claims, audience, ttl, request_id, trace_id)
        signature = f"{header}..{proof}"
        try:
            return decode_token(encoded, signature)
        except InvalidToken as error:
            raise InvalidInput(str(error)) from None

    def verify(self, token: str, signature: str, *, audience: str | None = None, grace: float = 0) -> ContextToken:
        """Checks the values of X-AI-Context-Token and X-AI-Context-Signature, or raises InvalidToken.

        `grace` accepts a token for so many seconds after its expiry, for a job that has waited in a queue.
        """
        claims = self._read_signed(token, signature)
        check_validity(claims, audience, self._leeway, grace)
        return claims

    def _mint_identity(
        self,
        identity: Identity,
        *,
        audience: str | None = None,
        ttl: float = DEFAULT_TOKEN_TTL,
        request_id: str | None = None,
        trace_id: str | None = None,
    ) -> SignedIdentity:
        claims = {
            "userId": identity.user_id,
            "tenantId": identity.tenant_id,
            "appId": identity.app_id,
            "scenarioId": identity.scenario_id,
            "sessionId": identity.session_id,
            "actorId": identity.actor_id,
        }
        jwt = ".".join(self._sign(IDENTITY_TYPE, claims, audience, ttl, request_id, trace_id))
        try:
            return decode_identity(jwt)
        except InvalidToken as error:
            raise InvalidInput(str(error)) from None

    def _verify_identity(self, jwt: str, *, audience: str | None, grace: float) -> SignedIdentity:
        identity = self._read_identity(jwt)
        check_validity(identity, audience, self._leeway, grace)
        return identity

    def _sign(
        self,
        jws_type: str,
        about: Mapping[str, object],
        audience: str | None,
        ttl: float,
        request_id: str | None,
        trace_id: str | None,
    ) -> tuple[str, str, str]:
        """The three parts of a JWT that has the claims in `about`, and those that every credential has."""
        header, key = next(iter(self._keys_by_header[jws_type].items()))
        if not key.can_sign:
            raise InvalidConfig(
                "The keyring's first key is a public key, which cannot mint. Put a private key or a secret first."
            )
        check_number("ttl", ttl, least=1)
        # To the microsecond, so that an erasure can tell the tokens before it from those after it.
        now = round(time.time(), 6)
        claims = {
            **about,
            "traceId": trace_id or (Trace.active() or Trace.new()).trace_id,
            "requestId": request_id or secrets.token_hex(16),
            "iat": now,
            "exp": now + math.ceil(ttl),
            "aud": audience,
        }
        given = {name: claim for name, claim in claims.items() if claim is not None}
        encoded = encode_base64url(to_json(given, checked=False))
        signed = f"{header}.{encoded}"
        proof = key.sign(signed.encode())
        if len(f"{signed}.{proof}") > MAX_HEADER_BYTES:
            raise LimitExceeded(f"These ids make context headers of more than {MAX_HEADER_BYTES} bytes.")
        return header, encoded, proof

    def _check_signature(self, token: str, signature: str) -> ContextToken:
        check_size(token, signature)
        header, separator, proof = signature.partition("..")
        if not separator:
            raise InvalidToken("The context token has no signature of the form header..signature.")
        self._check_proof(TOKEN_TYPE, header, token, proof)
        claims = decode_token(token, signature)
        if claims.exp is None:
            raise InvalidToken("A signed context token must have an exp claim.")
        return claims

    def _check_identity(self, jwt: str) -> SignedIdentity:
        check_size(jwt)
        if jwt.count(".") != 2:
            raise InvalidToken("The signed identity is not of the form header.claims.signature.")
        self._check_proof(IDENTITY_TYPE, *jwt.split("."))
        return decode_identity(jwt)

    def _check_proof(self, jws_type: str, header: str, encoded: str, proof: str) -> None:
        try:
            key = self._keys_by_header[jws_type].get(header) or self._find_key(header, jws_type)
            signed = f"{header}.{encoded}".encode()
        except ValueError:
            raise InvalidToken("The context signature is malformed.") from None
        # Padding may have been added before signing or after it.
        if not (key.verifies(signed, proof) or (encoded.endswith("=") and key.verifies(signed.rstrip(b"="), proof))):
            raise InvalidToken("The context signature does not match the token.")

    def _find_key(self, encoded_header: str, jws_type: str) -> Key:
        header = from_json(decode_base64url(encoded_header))
        if not isinstance(header, dict) or header.get("typ") != jws_type or "crit" in header:
            raise InvalidToken(f"The context signature's header must have typ {jws_type} and no crit.")
        key_id = header.get("kid")
        if not isinstance(key_id, str) or key_id not in self._keys:
            raise InvalidToken(
                "The context signature's key is not in this keyring. Compare CTXWIRE_KEYS with the gateway's."
            )
        key = self._keys[key_id]
        if header.get("alg") != key.algorithm:
            raise InvalidToken("The context signature names another algorithm than its key has.")
        return key


def _jws_header(key_id: str, key: Key, jws_type: str) -> str:
    return encode_base64url(to_json({"alg": key.algorithm, "kid": key_id, "typ": jws_type}))


def given_or_from_env(keyring: Keyring | None) -> Keyring:
    if not isinstance(keyring, Keyring | None):
        raise InvalidConfig(f"keyring must be a Keyring, such as Keyring.from_env(). {HOW_TO_MAKE_ONE}")
    return keyring or Keyring.from_env()
