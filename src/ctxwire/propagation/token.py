"""The context token and its wire form."""

import binascii
import time
from dataclasses import dataclass
from typing import Annotated

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic.alias_generators import to_camel

from ctxwire.errors import InvalidToken
from ctxwire.model.identity import ID_PATTERN

CONTEXT_HEADER_PREFIX = "x-ai-context-"
TOKEN_HEADER = "X-AI-Context-Token"
SIGNATURE_HEADER = "X-AI-Context-Signature"
TURN_HEADER = "X-AI-Context-Turn"
MAX_HEADER_BYTES = 4096
DEFAULT_LEEWAY = 30.0

_Name = Annotated[str, Field(min_length=1, max_length=256)]
# These claims are copied into headers, so they must be safe there.
_HeaderValue = Annotated[str, Field(pattern=r"^[!-~]{1,128}$")]


@with_config(ConfigDict(alias_generator=to_camel, strict=True, allow_inf_nan=False))
@dataclass(frozen=True, kw_only=True)
class ContextToken:
    """The claims that name a conversation and its owner. A `Keyring` mints and verifies them."""

    conversation_id: Annotated[str, Field(pattern=f"^{ID_PATTERN.pattern}$")]
    user_id: _Name
    tenant_id: _Name
    trace_id: _HeaderValue
    request_id: _HeaderValue
    context_version: Annotated[int, Field(ge=0)]
    iat: int | float | None = None
    exp: int | float | None = None
    app_id: _Name | None = None
    scenario_id: _Name | None = None
    session_id: _Name | None = None
    actor_id: _Name | None = None
    # Some JWT libraries write even one audience as a list.
    aud: _Name | tuple[_Name, ...] | None = None
    # The values as they arrived. They are a credential, so they are no field: repr and asdict leave them out.
    _wire = ("", "")

    @property
    def headers(self) -> dict[str, str]:
        """The headers that carry this token, byte for byte as it was minted."""
        encoded, signature = self._wire
        return {TOKEN_HEADER: encoded, SIGNATURE_HEADER: signature} if signature else {TOKEN_HEADER: encoded}


_read_claims = TypeAdapter(ContextToken).validator.validate_json
# With binascii, since the base64 module's wrappers cost as much again, on every request.
_TO_URL, _FROM_URL = bytes.maketrans(b"+/", b"-_"), bytes.maketrans(b"-_", b"+/")


def encode_base64url(data: bytes) -> str:
    return binascii.b2a_base64(data).translate(_TO_URL, b"=\n").decode()


def decode_base64url(text: str) -> bytes:
    bare = text.encode().rstrip(b"=")
    return binascii.a2b_base64(bare.translate(_FROM_URL) + b"=" * (-len(bare) % 4), strict_mode=True)


def check_size(encoded: str, signature: str) -> None:
    if len(encoded) + len(signature) > MAX_HEADER_BYTES:
        raise InvalidToken(f"The context headers are larger than {MAX_HEADER_BYTES} bytes.")


def decode_token(encoded: str, signature: str) -> ContextToken:
    """Reads the claims, and checks nothing but their form."""
    try:
        token: ContextToken = _read_claims(decode_base64url(encoded))
    except ValidationError as error:
        fault = error.errors()[0]
        subject = f"claim {fault['loc'][0]}" if fault["loc"] else "content"
        raise InvalidToken(f"The context token's {subject} is wrong: {fault['msg']}.") from None
    except ValueError:
        raise InvalidToken("The context token is not base64url.") from None
    object.__setattr__(token, "_wire", (encoded, signature))
    return token


def has_expired(token: ContextToken, leeway: float) -> bool:
    return token.exp is not None and time.time() - leeway >= token.exp


def check_validity(token: ContextToken, audience: str | None, leeway: float, grace: float = 0) -> None:
    if has_expired(token, leeway + grace):
        raise InvalidToken("The context token has expired.")
    if token.iat is not None and token.iat > time.time() + leeway:
        raise InvalidToken("The context token was issued in the future. Check the servers' clocks.")
    if audience != token.aud and not (isinstance(token.aud, tuple) and audience in token.aud):
        raise InvalidToken("The context token is meant for another audience.")


def read_unsigned(encoded: str, signature: str, *, audience: str | None) -> ContextToken:
    check_size(encoded, signature)
    if not (signature.isascii() and signature.isprintable()):
        raise InvalidToken("The context signature is not ASCII.")
    token = decode_token(encoded, signature)
    check_validity(token, audience, DEFAULT_LEEWAY)
    return token
