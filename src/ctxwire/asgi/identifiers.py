"""Ready-made `identify` functions, for callers who send "Authorization: Bearer …"."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from starlette.requests import HTTPConnection

from ctxwire.asgi.login_keys import FixedKey, KeySet
from ctxwire.errors import InvalidConfig, InvalidInput
from ctxwire.model.identity import DEFAULT_TENANT, Identity
from ctxwire.model.values import check_number
from ctxwire.propagation.keyring import IDENTITY_TYPE, TOKEN_TYPE
from ctxwire.propagation.token import DEFAULT_LEEWAY

logger = logging.getLogger("ctxwire")

# In the scope, for a connection that can outlast the login.
LOGIN_EXPIRY = "ctxwire.login_expiry"
# In the scope: the verified claims, by the JwtAuth that verified them.
_CLAIMS = "ctxwire.login_claims"
_LONGEST_JWT = 16 * 2**10


class ApiKeys:
    """Knows callers by their keys: {key: Identity}."""

    def __init__(self, identities: Mapping[str, Identity]) -> None:
        if not isinstance(identities, Mapping) or not all(isinstance(one, Identity) for one in identities.values()):
            raise InvalidConfig('ApiKeys takes a dict, as in ApiKeys({key: Identity("alice")}).')
        for key, identity in identities.items():
            if not (isinstance(key, str) and key.isascii() and key.isprintable() and key and " " not in key):
                raise InvalidConfig(f"The API key of {identity.user_id!r} must be ASCII text with no spaces.")
        # By digest, so that the time of a look-up says nothing about a key.
        self._identities = {digest(key): identity for key, identity in identities.items()}

    async def __call__(self, connection: HTTPConnection) -> Identity | None:
        return self._identities.get(digest(bearer(connection)))


class JwtAuth:
    """Knows callers by a JWT that has an `exp`. Give one of `secret`, `public_key` (PEM) and `jwks_url`.

    `issuer` and `audience` may be lists, of which a JWT must have one. `audience_claim` is for a provider that
    names the audience elsewhere, as Cognito's access tokens do in "client_id".
    A claim's name may be a path, such as "org.id". With no `tenant_claim`, every caller is of `tenant_id`.
    """

    def __init__(
        self,
        *,
        secret: str | None = None,
        public_key: str | None = None,
        jwks_url: str | None = None,
        issuer: str | Sequence[str] | None = None,
        audience: str | Sequence[str] | None = None,
        audience_claim: str = "aud",
        user_claim: str = "sub",
        tenant_claim: str | None = None,
        session_claim: str | None = None,
        tenant_id: str = DEFAULT_TENANT,
        leeway: float = DEFAULT_LEEWAY,
        jwks_ttl: float = 300,
    ) -> None:
        if [secret, public_key, jwks_url].count(None) != 2:
            raise InvalidConfig("Give exactly one of secret, public_key and jwks_url.")
        if jwks_url is not None and not audience:
            raise InvalidConfig("jwks_url needs an audience, or tokens for the provider's other apps would log in.")
        if audience_claim != "aud" and not audience:
            raise InvalidConfig("audience_claim needs an audience to compare that claim with.")
        check_number("leeway", leeway, error=InvalidConfig)
        check_number("jwks_ttl", jwks_ttl, error=InvalidConfig)
        self._keys = FixedKey(secret, public_key) if jwks_url is None else KeySet(jwks_url, jwks_ttl)
        self._issuers = _one_or_more("issuer", issuer)
        self._audiences = _one_or_more("audience", audience)
        self._audience_claim = audience_claim
        self._leeway = leeway
        self._user_claim, self._tenant_claim, self._session_claim = user_claim, tenant_claim, session_claim
        self._tenant_id = tenant_id

    async def __call__(self, connection: HTTPConnection) -> Identity | None:
        import jwt

        if (token := bearer(connection)).count(".") != 2 or len(token) > _LONGEST_JWT:
            return None
        try:
            header = jwt.get_unverified_header(token)
            if header.get("typ") in (TOKEN_TYPE, IDENTITY_TYPE):
                raise InvalidInput("A context token or a signed identity is no login.")
            if (found := await self._keys.find(header.get("kid"))) is None:
                raise InvalidInput("Its key is not in the JWKS.")
            claims = jwt.decode(
                token,
                found.key,
                found.algorithms,
                {"require": ["exp"], "verify_sub": False, "verify_aud": self._audience_claim == "aud"},
                issuer=self._issuers,
                audience=self._audiences,
                leeway=self._leeway,
            )
            if self._audience_claim != "aud":
                self._check_audience(_claim(claims, self._audience_claim))
            identity = Identity(
                _claim(claims, self._user_claim),
                _claim(claims, self._tenant_claim) if self._tenant_claim else self._tenant_id,
                session_id=_claim(claims, self._session_claim) if self._session_claim else None,
            )
        except (jwt.PyJWTError, InvalidInput) as error:
            logger.info("Refused a JWT: %r", error)
            return None
        connection.scope[LOGIN_EXPIRY] = float(claims["exp"])
        connection.scope.setdefault(_CLAIMS, {})[self] = claims
        return identity

    def claims(self, connection: HTTPConnection) -> dict[str, Any]:
        """Returns the claims of the JWT that this object has accepted for the connection, or {} if it has not."""
        verified: dict[JwtAuth, dict[str, Any]] = connection.scope.get(_CLAIMS, {})
        return verified.get(self, {})

    def _check_audience(self, claim: object) -> None:
        named = claim if isinstance(claim, list) else [claim]
        if not any(audience in named for audience in self._audiences or ()):
            raise InvalidInput(f"Its {self._audience_claim} is not the audience.")


def _one_or_more(option: str, given: str | Sequence[str] | None) -> list[str] | None:
    if given is None:
        return None
    names: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not names or not all(isinstance(name, str) for name in names):
        raise InvalidConfig(f"{option} must be text, or a list of one or more texts.")
    return names


def bearer(connection: HTTPConnection) -> str:
    given = connection.headers.getlist("authorization")
    if not given and connection.scope["type"] == "websocket":
        # A browser cannot set a header on a WebSocket.
        return connection.query_params.get("access_token", "")
    scheme, _, credential = (given[0] if len(given) == 1 else "").partition(" ")
    return credential.strip() if scheme.lower() == "bearer" else ""


def digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _claim(claims: Any, name: str) -> Any:
    # Some providers name their claims with URLs, whose dots are no path.
    for step in [name] if name in claims else name.split("."):
        claims = claims.get(step) if isinstance(claims, dict) else None
    return str(claims) if type(claims) is int else claims
