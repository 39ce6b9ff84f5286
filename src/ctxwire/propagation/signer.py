"""Makes and checks the signatures (JWS) of both kinds of credential."""

import math
import secrets
import time
from collections.abc import Mapping

from ctxwire.errors import InvalidConfig, InvalidToken, LimitExceeded
from ctxwire.model.values import check_number, from_json, to_json
from ctxwire.propagation.keys import Key
from ctxwire.propagation.token import MAX_HEADER_BYTES, decode_base64url, encode_base64url
from ctxwire.telemetry.tracing import Trace


class Signer:
    """Signs JWTs of one type with the first key, and accepts those of any key."""

    def __init__(self, keys: Mapping[str, Key], jws_type: str) -> None:
        self._keys = keys
        self._type = jws_type
        # A JWS header that ctxwire wrote is recognised without being parsed.
        self._keys_by_header = {self._header_for(key_id, key): key for key_id, key in keys.items()}

    def sign(
        self,
        own_claims: Mapping[str, object],
        audience: str | None,
        ttl: float,
        request_id: str | None,
        trace_id: str | None,
    ) -> tuple[str, str, str]:
        """Returns the three parts of a JWT that has `own_claims`, and the claims that every credential has."""
        header, key = next(iter(self._keys_by_header.items()))
        if not key.can_sign:
            raise InvalidConfig(
                "The keyring's first key is a public key, which cannot mint. Put a private key or a secret first."
            )
        check_number("ttl", ttl, least=1)
        # To the microsecond, so that an erasure can tell the tokens before it from those after it.
        now = round(time.time(), 6)
        claims = {
            **own_claims,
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

    def check(self, header: str, encoded: str, proof: str) -> None:
        """Raises InvalidToken unless one of the keys signed the JWT of these three parts."""
        try:
            key = self._keys_by_header.get(header) or self._key_named_in(header)
            signed = f"{header}.{encoded}".encode()
        except ValueError:
            raise InvalidToken("The context signature is malformed.") from None
        if key.verifies(signed, proof):
            return
        # Padding may have been added after signing.
        if encoded.endswith("=") and key.verifies(signed.rstrip(b"="), proof):
            return
        raise InvalidToken("The context signature does not match the token.")

    def _header_for(self, key_id: str, key: Key) -> str:
        return encode_base64url(to_json({"alg": key.algorithm, "kid": key_id, "typ": self._type}))

    def _key_named_in(self, encoded_header: str) -> Key:
        header = from_json(decode_base64url(encoded_header))
        if not isinstance(header, dict) or header.get("typ") != self._type or "crit" in header:
            raise InvalidToken(f"The context signature's header must have typ {self._type} and no crit.")
        key_id = header.get("kid")
        if not isinstance(key_id, str) or key_id not in self._keys:
            raise InvalidToken(
                "The context signature's key is not in this keyring. Compare CTXWIRE_KEYS with the gateway's."
            )
        key = self._keys[key_id]
        if header.get("alg") != key.algorithm:
            raise InvalidToken("The context signature names another algorithm than its key has.")
        return key
