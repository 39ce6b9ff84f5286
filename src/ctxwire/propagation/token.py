"""The context token and its wire form."""

import binascii
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic.alias_generators import to_camel

from ctxwire.errors import InvalidToken
from ctxwire.model.identity import CHILD_MARK, ID_PATTERN, ID_WITH_CHILDREN, Address

CONTEXT_HEADER_PREFIX = "x-ai-context-"
TOKEN_HEADER = "X-AI-Context-Token"
SIGNATURE_HEADER = "X-AI-Context-Signature"
TURN_HEADER = "X-AI-Context-Turn"
# What error messages call it.
TOKEN_NOUN = "context token"
# Half of the 8 KiB that many servers allow for all of a request's headers.
MAX_HEADER_BYTES = 4096
# The seconds by which the clocks of two servers may differ.
DEFAULT_LEEWAY = 30.0

Name = Annotated[str, Field(min_length=1, max_length=256)]
# These claims are copied into headers, so they must be safe there.
HeaderValue = Annotated[str, Field(pattern=r"^[!-~]{1,128}$")]
# Most values are new with each request, so caching them would only cost.
CLAIMS_CONFIG = ConfigDict(alias_generator=to_camel, strict=True, allow_inf_nan=False, cache_strings=False)


class Claims(Protocol):
    """The claims that say when and where a credential is good."""

    @property
    def iat(self) -> float | None: ...
    @property
    def exp(self) -> float | None: ...
    @property
    def aud(self) -> str | tuple[str, ...] | None: ...


@with_config(CLAIMS_CONFIG)
@dataclass(frozen=True, kw_only=True)
class ContextToken:
    """The claims that name a conversation and its owner.

    Get one from `current_token()`, `Keyring.mint` or `Keyring.verify`. One that is built by hand has no signature.

    Attributes:
        conversation_id: The conversation's id among those of its owner.
        user_id: The conversation's owner.
        tenant_id: The owner's tenant.
        trace_id: The trace that the request began in.
        request_id: The request's id in logs and records.
        context_version: The conversation's version when the token was minted, or 0 if that was not known.
        iat: When it was minted, in seconds since the epoch.
        exp: When it expires, in seconds since the epoch.
        app_id: The app that the conversation belongs to, if any.
        scenario_id: The scenario that the conversation belongs to, if any.
        session_id: The caller's login session.
        actor_id: Whoever acts for the owner, such as a support agent.
        aud: The audience or audiences that it is meant for.
    """

    conversation_id: Annotated[str, Field(pattern=f"^{ID_PATTERN.pattern}$")]
    user_id: Name
    tenant_id: Name
    trace_id: HeaderValue
    request_id: HeaderValue
    context_version: Annotated[int, Field(ge=0)]
    # A float is first, since it is the usual one and the types are tried in order.
    iat: float | int | None = None
    exp: float | int | None = None
    app_id: Name | None = None
    scenario_id: Name | None = None
    session_id: Name | None = None
    actor_id: Name | None = None
    # Some JWT libraries write even one audience as a list.
    aud: Name | tuple[Name, ...] | None = None
    # The values as they arrived. They are a credential, so they are no field: repr and asdict leave them out.
    _wire = ("", "")

    @property
    def headers(self) -> dict[str, str]:
        """The headers that carry this token, byte for byte as it was minted."""
        encoded, signature = self._wire
        return {TOKEN_HEADER: encoded, SIGNATURE_HEADER: signature} if signature else {TOKEN_HEADER: encoded}


_validate = TypeAdapter(ContextToken).validator.validate_json


# These two use binascii, since the base64 module's wrappers cost as much again, on every request.
def encode_base64url(data: bytes) -> str:
    return binascii.b2a_base64(data).rstrip(b"=\n").replace(b"+", b"-").replace(b"/", b"_").decode()


def decode_base64url(text: str) -> bytes:
    bare = text.encode().rstrip(b"=")
    padded = bare.replace(b"-", b"+").replace(b"_", b"/") + b"=" * (-len(bare) % 4)
    return binascii.a2b_base64(padded, strict_mode=True)


def check_size(encoded: str, signature: str = "") -> None:
    if len(encoded) + len(signature) > MAX_HEADER_BYTES:
        raise InvalidToken(f"The context headers are larger than {MAX_HEADER_BYTES} bytes.")


def read_claims(validate: Callable[[bytes], Any], encoded: str, noun: str) -> Any:
    try:
        return validate(decode_base64url(encoded))
    except ValidationError as error:
        fault = error.errors()[0]
        subject = f"claim {fault['loc'][0]}" if fault["loc"] else "content"
        raise InvalidToken(f"The {noun}'s {subject} is wrong: {fault['msg']}.") from None
    except ValueError:
        raise InvalidToken(f"The {noun} is not base64url.") from None


def decode_token(encoded: str, signature: str) -> ContextToken:
    """Reads the claims, and checks nothing but their form."""
    claims, mark, children = encoded.partition(CHILD_MARK)
    token: ContextToken = read_claims(_validate, claims, TOKEN_NOUN)
    if mark:
        child_id = token.conversation_id + mark + children
        if not ID_WITH_CHILDREN.fullmatch(child_id):
            raise InvalidToken("The name of a child, after the context token, has the wrong form.")
        object.__setattr__(token, "conversation_id", child_id)
    token.__dict__["_wire"] = encoded, signature
    return token


def address_of(token: ContextToken) -> Address:
    """Returns the address of the conversation that a context token names."""
    return Address(token.tenant_id, token.user_id, token.app_id, token.scenario_id, token.conversation_id)


def token_within(token: ContextToken, conversation_id: str) -> ContextToken:
    """Returns the same token for another member of its conversation's family.

    A child's name follows the signed claims. So any service can add one, and one that knows no children refuses it.
    """
    claims, _, _ = token.headers[TOKEN_HEADER].partition(CHILD_MARK)
    _, mark, children = conversation_id.partition(CHILD_MARK)
    return decode_token(claims + mark + children, token.headers.get(SIGNATURE_HEADER, ""))


def has_expired(claims: Claims, leeway: float) -> bool:
    return claims.exp is not None and time.time() - leeway >= claims.exp


def check_validity(claims: Claims, noun: str, audience: str | None, leeway: float, grace: float = 0) -> None:
    """Raises InvalidToken unless the credential, which the message calls `noun`, is good here and now."""
    if has_expired(claims, leeway + grace):
        raise InvalidToken(f"The {noun} has expired.")
    if claims.iat is not None and claims.iat > time.time() + leeway:
        raise InvalidToken(f"The {noun} was issued in the future. Check the servers' clocks.")
    if audience != claims.aud and not (isinstance(claims.aud, tuple) and audience in claims.aud):
        raise InvalidToken(f"The {noun} is meant for another audience.")
