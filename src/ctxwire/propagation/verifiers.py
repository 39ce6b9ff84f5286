"""Checks both kinds of credential for one service."""

from ctxwire.errors import InvalidToken
from ctxwire.propagation.keyring import Keyring
from ctxwire.propagation.signed_identity import IDENTITY_NOUN, SignedIdentity, decode_identity
from ctxwire.propagation.token import DEFAULT_LEEWAY, TOKEN_NOUN, ContextToken, check_size, check_validity, decode_token


class Verifier:
    """Accepts what the keyring has signed for this audience, until `grace` seconds after its expiry."""

    def __init__(self, keyring: Keyring, audience: str | None, grace: float = 0) -> None:
        self._keyring = keyring
        self._audience = audience
        self._grace = grace

    def token(self, encoded: str, signature: str) -> ContextToken:
        return self._keyring.verify(encoded, signature, audience=self._audience, grace=self._grace)

    def identity(self, jwt: str) -> SignedIdentity:
        return self._keyring.identities.verify(jwt, audience=self._audience, grace=self._grace)


class TrustingVerifier:
    """Checks all but the signature, for a gateway that cannot sign."""

    def __init__(self, audience: str | None) -> None:
        self._audience = audience

    def token(self, encoded: str, signature: str) -> ContextToken:
        check_size(encoded, signature)
        _check_fit_to_send(signature)
        token = decode_token(encoded, signature)
        check_validity(token, TOKEN_NOUN, self._audience, DEFAULT_LEEWAY)
        return token

    def identity(self, jwt: str) -> SignedIdentity:
        _check_fit_to_send(jwt)
        identity = decode_identity(jwt)
        check_validity(identity, IDENTITY_NOUN, self._audience, DEFAULT_LEEWAY)
        return identity


def _check_fit_to_send(signed: str) -> None:
    """Refuses text that could not be sent on in a header, as a signature check would have."""
    if not (signed.isascii() and signed.isprintable()):
        raise InvalidToken("The context signature is not ASCII.")
