"""Mints and verifies context tokens and signed identities."""

import os
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Self, TypeVar

from ctxwire.errors import InvalidConfig, InvalidInput, InvalidToken
from ctxwire.model.identity import CHILD_MARK, DEFAULT_TENANT, Identity, check_conversation_id
from ctxwire.model.values import check_number
from ctxwire.propagation.keys import HOW_TO_MAKE_ONE, Key, KeyMaterial, load_key, parse_keys
from ctxwire.propagation.signed_identity import IDENTITY_NOUN, SignedIdentity, decode_identity
from ctxwire.propagation.signer import Signer
from ctxwire.propagation.token import (
    DEFAULT_LEEWAY,
    TOKEN_NOUN,
    ContextToken,
    check_size,
    check_validity,
    decode_token,
)

T = TypeVar("T")

DEFAULT_TOKEN_TTL = 15 * 60
# The JWS header is signed too, so neither kind of credential can pass as the other.
TOKEN_TYPE = "ctxwire+jwt"
IDENTITY_TYPE = "ctxwire-identity+jwt"
# One request often calls a service several times, so the last signatures that were found good are remembered.
# Expiry and audience are checked each time.
_REMEMBERED_SIGNATURES = 1024


class Keyring:
    """Holds the keys that mint and verify context tokens.

    The first key signs and all of them verify, so a key can be rotated with no downtime.

    Args:
        keys: The keys by id. Text or bytes is an HS256 secret of at least 32 bytes. An Ed25519 private key of
            `cryptography` mints and verifies, and a public one only verifies.
        leeway: The difference between clocks, in seconds, that `verify` allows. It defaults to 30.

    Raises:
        InvalidConfig: There is no key, or a key, its id or `leeway` has the wrong form.
    """

    def __init__(self, keys: Mapping[str, KeyMaterial], *, leeway: float = DEFAULT_LEEWAY) -> None:
        if not isinstance(keys, Mapping) or not keys:
            raise InvalidConfig(f'A keyring needs a key, as in Keyring({{"k1": secret}}). {HOW_TO_MAKE_ONE}')
        check_number("leeway", leeway, error=InvalidConfig)
        self._leeway = leeway
        self._keys = {key_id: load_key(key_id, material) for key_id, material in keys.items()}
        self._signer = Signer(self._keys, TOKEN_TYPE)
        self._read_signed = _remembering(self._check_signature, self._keys)
        # For the middlewares. It is no part of the public API.
        self.identities = IdentityIssuer(self._keys, leeway)

    @classmethod
    def from_env(cls, variable: str = "CTXWIRE_KEYS", *, leeway: float = DEFAULT_LEEWAY) -> Self:
        """Returns a keyring with the keys in an environment variable, as `ctxwire keygen` prints them.

        Args:
            variable: The variable's name. Its value has the form "k2:hs256:SECRET,k1:ed25519-public:BASE64URL".
            leeway: The difference between clocks, in seconds, that `verify` allows. It defaults to 30.

        Raises:
            InvalidConfig: The variable is not set, or a key in it has the wrong form.
        """
        keys = parse_keys(os.environ.get(variable, ""))
        if not keys:
            raise InvalidConfig(f"{variable} is not set. {HOW_TO_MAKE_ONE}")
        return cls(keys, leeway=leeway)

    def __repr__(self) -> str:
        keys = ", ".join(f"{key_id} ({key.algorithm})" for key_id, key in self._keys.items())
        return f"<Keyring {keys}>"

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
        """Returns a signed context token, which opens one conversation to whoever holds it.

        Args:
            conversation_id: The conversation's id among those of its owner.
            user_id: The conversation's owner.
            tenant_id: The owner's tenant.
            app_id: The app that the conversation belongs to, if any.
            scenario_id: The scenario that the conversation belongs to, if any.
            session_id: The caller's login session.
            actor_id: Whoever acts for the owner, such as a support agent.
            audience: The name that a service must give as its own `audience` to accept the token.
            ttl: The seconds until the token expires, by default 900.
            request_id: The request's id in logs and records. It defaults to a random one.
            trace_id: It defaults to that of the active OpenTelemetry span, or else to a random one.
            context_version: The conversation's version as the request began.

        Raises:
            InvalidConfig: The first key is a public key.
            InvalidInput: An id or `ttl` has the wrong form.
            LimitExceeded: The ids make headers of more than 4,096 bytes.
        """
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
        header, encoded, proof = self._signer.sign(claims, audience, ttl, request_id, trace_id)
        signature = f"{header}..{proof}"
        try:
            return decode_token(encoded, signature)
        except InvalidToken as error:
            raise InvalidInput(str(error)) from None

    def verify(self, token: str, signature: str, *, audience: str | None = None, grace: float = 0) -> ContextToken:
        """Checks a context token that came as text, and returns its claims.

        Args:
            token: The value of X-AI-Context-Token.
            signature: The value of X-AI-Context-Signature.
            audience: The audience that the token must name. With None, it must name none.
            grace: The seconds after its expiry for which the token is still good, for a job that waited in a queue.

        Raises:
            InvalidToken: The token is malformed, forged, expired or meant for another audience.
        """
        claims = self._read_signed(token, signature)
        check_validity(claims, TOKEN_NOUN, audience, self._leeway, grace)
        return claims

    def _check_signature(self, token: str, signature: str) -> ContextToken:
        check_size(token, signature)
        header, separator, proof = signature.partition("..")
        if not separator:
            raise InvalidToken("The context token has no signature of the form header..signature.")
        claimed, _, _ = token.partition(CHILD_MARK)
        self._signer.check(header, claimed, proof)
        claims = decode_token(token, signature)
        if claims.exp is None:
            raise InvalidToken("A signed context token must have an exp claim.")
        return claims


class IdentityIssuer:
    """Does for signed identities what `Keyring` does for context tokens, with the same keys."""

    def __init__(self, keys: Mapping[str, Key], leeway: float) -> None:
        self._leeway = leeway
        self._signer = Signer(keys, IDENTITY_TYPE)
        self._read_signed = _remembering(self._check_signature, keys)

    def mint(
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
        jwt = ".".join(self._signer.sign(claims, audience, ttl, request_id, trace_id))
        try:
            return decode_identity(jwt)
        except InvalidToken as error:
            raise InvalidInput(str(error)) from None

    def verify(self, jwt: str, *, audience: str | None, grace: float) -> SignedIdentity:
        identity = self._read_signed(jwt)
        check_validity(identity, IDENTITY_NOUN, audience, self._leeway, grace)
        return identity

    def _check_signature(self, jwt: str) -> SignedIdentity:
        check_size(jwt)
        if jwt.count(".") != 2:
            raise InvalidToken("The signed identity is not of the form header.claims.signature.")
        self._signer.check(*jwt.split("."))
        return decode_identity(jwt)


def _remembering(check: Callable[..., T], keys: Mapping[str, Key]) -> Callable[..., T]:
    """Checking an HMAC again costs less than keeping what it has signed."""
    if all(key.algorithm == "HS256" for key in keys.values()):
        return check
    return lru_cache(_REMEMBERED_SIGNATURES)(check)


def given_or_from_env(keyring: Keyring | None) -> Keyring:
    if not isinstance(keyring, Keyring | None):
        raise InvalidConfig(f"keyring must be a Keyring, such as Keyring.from_env(). {HOW_TO_MAKE_ONE}")
    return keyring or Keyring.from_env()
