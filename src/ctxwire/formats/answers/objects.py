"""Copies an SDK's objects to the dicts that the provider sent."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from ctxwire.errors import InvalidInput
from ctxwire.formats.answers.fields import Fields

# What the SDKs add on the client, by the type of the part. Providers refuse these fields in a prompt.
_CLIENT_FIELDS = {
    "text": "parsed_output",
    "output_text": "parsed",
    "function_call": "parsed_arguments",
    "tool_use": "__json_buf",
    "server_tool_use": "__json_buf",
    "mcp_tool_use": "__json_buf",
}
# Only these lead to messages and parts. Elsewhere, as in a tool's input, "parsed" is the user's own word.
_CONTAINERS = ("choices", "message", "content", "tool_calls", "response", "output", "item", "part", "content_block")

_ONLY_TEXT = frozenset([str])


def dump(what: str, value: object) -> dict[str, Any]:
    """Copies a mapping or an SDK's object, with all objects in it, and leaves out what the SDK added on the client.

    Raises InvalidInput for anything else. Whether the values are JSON is for the writer to check.
    """
    if type(value) is dict and _ONLY_TEXT.issuperset(map(type, value.values())):
        return value.copy()
    if not isinstance(value, Mapping | BaseModel):
        raise InvalidInput(f"{what} must be a dict or an SDK's object, not {type(value).__name__}.")
    try:
        fields = _plain(value)
        _drop_client_fields(fields)
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidInput(f"{what} cannot be written as JSON: {error}.") from error
    if not isinstance(fields, dict):
        raise InvalidInput(f"{what} must have fields, and a {type(value).__name__} has none.")
    return fields


def _plain(value: object) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if isinstance(value, Mapping):
        return {name: _plain(part) for name, part in value.items()}
    if isinstance(value, BaseModel):
        # The SDKs do not validate, so an object may hold a value that is newer than its class.
        return value.model_dump(mode="json", exclude_unset=True, by_alias=True, warnings=False)
    return value


def _drop_client_fields(value: object) -> None:
    if isinstance(value, list):
        for entry in value:
            _drop_client_fields(entry)
    elif isinstance(value, dict):
        kind = value.get("type")
        if isinstance(kind, str) and kind in _CLIENT_FIELDS:
            value.pop(_CLIENT_FIELDS[kind], None)
        _drop_chat_fields(value)
        for name in _CONTAINERS:
            if name in value:
                _drop_client_fields(value[name])


def _drop_chat_fields(fields: Fields) -> None:
    if "parsed" in fields and fields.get("role") == "assistant":
        del fields["parsed"]
        # The same parser sets this on a message that has no calls.
        if fields.get("tool_calls") is None:
            fields.pop("tool_calls", None)
    function = fields.get("function")
    if isinstance(function, dict) and "parsed_arguments" in function:
        del function["parsed_arguments"]
        # The SDK's stream leaves each call's place among the chunks on it.
        fields.pop("index", None)
