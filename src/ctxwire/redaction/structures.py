"""Redacts JSON values and chat messages."""

import json
import re
from typing import Any

from ctxwire.errors import InvalidInput
from ctxwire.model.messages import ChatMessage
from ctxwire.redaction.redactor import Redactor

# The fields whose layout a provider defines. Anywhere else, an "id" or a "name" is just someone's data.
_PROTOCOL = re.compile(
    "content|tool_calls|function|function_call|custom|audio|input_audio|image_url|file|source|cache_control"
    "|annotations|url_citation|reasoning_details|reasoning_items|summary|thinking_blocks|provider_specific_fields"
)
_STRUCTURAL = re.compile(
    "role|type|name|index|(?:(?:tool_call|tool_use|call|file)_)?id|format|detail|media_type|ttl|expires_at"
)
_IDENTIFIER = re.compile(r"[A-Za-z][\w./+-]*")
_SEALED = re.compile("signature|encrypted", re.IGNORECASE)
_BASE64 = re.compile(r"[A-Za-z0-9+/_=\r\n-]+")
_DIGITS = re.compile(r"[0-9+-]{7,24}")
_DATA_URL = re.compile(rf"data:[^,\s]{{0,200}};base64,{_BASE64.pattern}")


def redact_value(redactor: Redactor, value: Any) -> Any:
    """Returns a redacted copy of a JSON value.

    Raises:
        InvalidInput: The value cannot be written as JSON.
    """
    if isinstance(value, str):
        return redactor.text(value)
    try:
        # It goes in a list, because a number alone would be read as plain text.
        written = json.dumps([value], ensure_ascii=False)
        return json.loads(redactor.text(written))[0]
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"The value cannot be written as JSON: {error}.") from error


def redact_message(redactor: Redactor, message: ChatMessage) -> ChatMessage:
    """Returns a redacted copy of a message, which a provider will still take.

    Raises:
        InvalidInput: A value in the message cannot be written as JSON.
    """
    try:
        redacted = {key: _redact_field(redactor, "", key, value, in_protocol=True) for key, value in message.items()}
    except RecursionError as error:
        raise InvalidInput(f"The value cannot be written as JSON: {error}.") from error
    name = message.get("name")
    # Here it names a person, not a function. Providers refuse brackets in it.
    if isinstance(name, str) and message.get("role") not in ("tool", "function"):
        new = redactor.text(name)
        redacted["name"] = name if new == name else re.sub(r"[\[\]]", "", new)
    return redacted


def _redact_field(redactor: Redactor, parent: str, key: str, value: Any, *, in_protocol: bool) -> Any:
    """Returns a redacted copy of the value under `key`, in an object that is itself under `parent`.

    `in_protocol` says that a provider defines the layout of that object and of all those around it.
    """
    if isinstance(value, list | tuple):
        return [_redact_field(redactor, parent, key, item, in_protocol=in_protocol) for item in value]
    # A tool's arguments are all someone's data, so they are redacted as one value.
    if isinstance(value, dict) and key not in ("arguments", "input"):
        in_protocol = in_protocol and _PROTOCOL.fullmatch(key) is not None
        fields = {str(name): item for name, item in value.items()}
        new_names = fields if in_protocol else redact_value(redactor, dict.fromkeys(fields))
        return {
            new_name: _redact_field(redactor, key, name, item, in_protocol=in_protocol)
            for new_name, (name, item) in zip(new_names, fields.items(), strict=True)
        }
    if (in_protocol and _is_structural(parent, key, value)) or _is_opaque(parent, key, value, in_protocol=in_protocol):
        return value
    # It is redacted under its keys, which can be what marks a number as a phone's.
    [inner] = redact_value(redactor, {parent: {key: value}}).values()
    [redacted] = inner.values()
    return redacted


def _is_structural(parent: str, key: str, value: object) -> bool:
    """Returns whether a field of the protocol says what the message is, as a role or an id does."""
    # Anyone can add a kind of content part, so there the value must look like a provider's too.
    is_plausible = parent != "content" or not isinstance(value, str) or _IDENTIFIER.fullmatch(value)
    return bool(is_plausible and _STRUCTURAL.fullmatch(key))


def _is_opaque(parent: str, key: str, value: object, *, in_protocol: bool) -> bool:
    """Returns whether a provider decodes, verifies or fetches the value, and so fails on any change."""
    if not isinstance(value, str):
        return False
    is_image_address = key == "image_url" or (key == "url" and parent in ("image_url", "source"))
    if in_protocol and is_image_address:
        return True
    may_be_encoded = _SEALED.search(key) or (in_protocol and key in ("data", "file_data")) or key == "b64_json"
    # A phone or card number is valid base64 too.
    if may_be_encoded and _BASE64.fullmatch(value) and not _DIGITS.fullmatch(value):
        return True
    return _DATA_URL.fullmatch(value) is not None
