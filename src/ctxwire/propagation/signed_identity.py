"""The signed identity, which says who is calling in a request that has no conversation, and so no context token."""

from dataclasses import dataclass

from pydantic import TypeAdapter, with_config

from ctxwire.propagation.token import CLAIMS_CONFIG, ContextToken, HeaderValue, Name, check_size, read_claims

IDENTITY_HEADER = "X-AI-Context-Identity"
# What error messages call it.
IDENTITY_NOUN = "signed identity"


@with_config(CLAIMS_CONFIG)
@dataclass(frozen=True, kw_only=True)
class SignedIdentity:
    """The claims that name a caller. Unlike a context token, they open no conversation."""

    user_id: Name
    tenant_id: Name
    trace_id: HeaderValue
    request_id: HeaderValue
    iat: float | int | None = None
    exp: float | int
    app_id: Name | None = None
    scenario_id: Name | None = None
    session_id: Name | None = None
    actor_id: Name | None = None
    aud: Name | tuple[Name, ...] | None = None
    # The JWT as it arrived. It is a credential, so it is no field: repr and asdict leave it out.
    _wire = ""

    @property
    def conversation_id(self) -> None:
        """There is none. With this, logs and spans can treat both kinds of credential alike."""
        return None

    @property
    def headers(self) -> dict[str, str]:
        """The header that carries this identity, byte for byte as it was minted."""
        return {IDENTITY_HEADER: self._wire}


# What the gateway gives a request, and what each service sends on.
Credential = ContextToken | SignedIdentity

_validate = TypeAdapter(SignedIdentity).validator.validate_json


def decode_identity(jwt: str) -> SignedIdentity:
    """Reads the claims, and checks nothing but their form."""
    check_size(jwt)
    _, _, after_header = jwt.partition(".")
    encoded, _, _ = after_header.partition(".")
    identity: SignedIdentity = read_claims(_validate, encoded, IDENTITY_NOUN)
    object.__setattr__(identity, "_wire", jwt)
    return identity
