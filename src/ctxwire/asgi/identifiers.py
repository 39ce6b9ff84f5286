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
# Far more than providers issue. A longer one is refused before it costs any parsing.
_LONGEST_JWT = 16 * 2**10


class ApiKeys:
    """An `identify` function that knows callers by the key in "Authorization: Bearer …".

    Args:
        identities: Each key with its caller, as in `ApiKeys({key: Identity("alice")})`.

    Raises:
        InvalidConfig: A key is not ASCII text with no spaces, or a value is not an `Identity`.
    """

    def __init__(self, identities: Mapping[str, Identity]) -> None:
        if not isinstance(identities, Mapping) or not all(isinstance(one, Identity) for one in identities.values()):
            raise InvalidConfig('ApiKeys takes a dict, as in ApiKeys({key: Identity("alice")}).')
        for key, identity in identities.items():
            if not (isinstance(key, str) and key.isascii() and key.isprintable() and key and " " not in key):
                raise InvalidConfig(f"The API key of {identity.user_id!r} must be ASCII text with no spaces.")
        # By digest, so that the time of a look-up says nothing about a key.
        self._identities = {digest(key): identity for key, identity in identities.items()}

    async def __call__(self, connection: HTTPConnection) -> Identity | None:
        """Returns the caller whose key the connection has, or None."""
        return self._identities.get(digest(bearer(connection)))


class JwtAuth:
    """An `identify` function that knows callers by the JWT in "Authorization: Bearer …", which must have an `exp`.

    Give exactly one of `secret`, `public_key` and `jwks_url`. A claim's name may be a path, such as "org.id".

    Args:
        secret: An HMAC secret of at least 32 bytes.
        public_key: An RSA, EC or EdDSA key as PEM text.
        jwks_url: Where the provider publishes its keys. It needs an `audience`.
        issuer: The issuer that a JWT must name, or a list of which it must name one.
        audience: The audience that a JWT must name, or a list of which it must name one.
        audience_claim: The claim that has the audience, such as "client_id" in Cognito's access tokens.
        user_claim: The claim that has the user's id.
        tenant_claim: The claim that has the tenant's id.
        session_claim: The claim that has the session's id.
        tenant_id: Every caller's tenant, if there is no `tenant_claim`.
        leeway: The difference between clocks that is allowed, in seconds. It defaults to 30.
        jwks_ttl: The seconds after which the provider's keys are fetched again.

    Raises:
        InvalidConfig: A setting is missing or has the wrong form.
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
        self._user_claim = user_claim
        self._tenant_claim = tenant_claim
        self._session_claim = session_claim
        self._tenant_id = tenant_id

    async def __call__(self, connection: HTTPConnection) -> Identity | None:
        """Returns the caller whose JWT the connection has, or None. Raises a 503 error if the JWKS is out of reach."""
        import jwt

        token = bearer(connection)
        if token.count(".") != 2 or len(token) > _LONGEST_JWT:
            return None
        try:
            claims = await self._verified_claims(token)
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

    async def _verified_claims(self, token: str) -> dict[str, Any]:
        import jwt

        header = jwt.get_unverified_header(token)
        if header.get("typ") in (TOKEN_TYPE, IDENTITY_TYPE):
            raise InvalidInput("A context token or a signed identity is no login.")
        login_key = await self._keys.find(header.get("kid"))
        if login_key is None:
            raise InvalidInput("Its key is not in the JWKS.")
        claims = jwt.decode(
            token,
            login_key.key,
            login_key.algorithms,
            {"require": ["exp"], "verify_sub": False, "verify_aud": self._audience_claim == "aud"},
            issuer=self._issuers,
            audience=self._audiences,
            leeway=self._leeway,
        )
        if self._audience_claim != "aud":
            self._check_audience(_claim(claims, self._audience_claim))
        return claims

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
    """Returns the connection's bearer token, or "" unless it has exactly one."""
    given = connection.headers.getlist("authorization")
    if not given and connection.scope["type"] == "websocket":
        # A browser cannot set a header on a WebSocket.
        return connection.query_params.get("access_token", "")
    if len(given) != 1:
        return ""
    scheme, _, credential = given[0].partition(" ")
    return credential.strip() if scheme.lower() == "bearer" else ""


def digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _claim(claims: Any, name: str) -> Any:
    # Some providers name their claims with URLs, whose dots are no path.
    path = [name] if name in claims else name.split(".")
    value = claims
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    # An id may be a number, but not a bool.
    return str(value) if type(value) is int else value
