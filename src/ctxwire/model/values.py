"""Checks the names, numbers and JSON values that callers hand in."""

import base64
import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import methodcaller
from typing import Any

import pydantic_core

from ctxwire.errors import CtxwireError, InvalidInput

# A count stays below this, since the numbers of Lua and JavaScript are exact only up to here.
COUNT_LIMIT = 2**53

# Lone surrogates are left out because they have no UTF-8 form.
_NAME = re.compile("[^\ud800-\udfff]{1,256}")
_ENCODERS = {
    sort_keys: json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), sort_keys=sort_keys)
    for sort_keys in (False, True)
}
# The quick encoder is tried on dicts that nest so deep, which is enough for an answer's entry with its usage.
_QUICK_DEPTH = 4
# Between these, both encoders write a number without an exponent, and so alike.
_LEAST_PLAIN_NUMBER = 1e-3
_MOST_PLAIN_NUMBER = 1e15


def check_name(what: str, name: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidInput(f"{what} must be text of 1 to 256 characters, not {name!r:.80}.")


def check_count(what: str, count: object, *, error: type[CtxwireError] = InvalidInput) -> None:
    if not isinstance(count, int) or isinstance(count, bool) or not 0 <= count < COUNT_LIMIT:
        raise error(f"{what} must be a whole number, 0 or more, not {count!r:.80}.")


def check_number(what: str, number: object, *, least: float = 0, error: type[CtxwireError] = InvalidInput) -> None:
    if not isinstance(number, (int, float)) or isinstance(number, bool) or not least <= number < math.inf:
        raise error(f"{what} must be a number, {least} or more, not {number!r:.80}.")


def check_text(what: str, text: object) -> None:
    if not isinstance(text, str):
        raise InvalidInput(f"{what} must be a str, not {type(text).__name__}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidInput(f"{what} is not valid Unicode: {error}.") from error


def to_json(value: object, *, sort_keys: bool = False, checked: bool = True) -> bytes:
    """Writes compact UTF-8 JSON, or raises InvalidInput. If it is `checked`, `from_json` is sure to read it."""
    try:
        # This encoder is several times as quick, but would turn dates, sets and bytes into JSON without a word.
        if not sort_keys and _is_plain(value, _QUICK_DEPTH):
            return pydantic_core.to_json(value)
        encoded = _ENCODERS[sort_keys].encode(value).encode()
        # The reader nests less deeply than the writer, and one unreadable entry would block every read.
        if checked:
            from_json(encoded)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"The value cannot be written as JSON: {error}.") from error
    return encoded


def dicts_to_json(dicts: Sequence[Mapping[str, Any]]) -> bytes:
    """Returns what `to_json` does unchecked, and is much quicker for a list of dicts that have only texts."""
    if set(map(type, dicts)) == {dict}:
        keys = chain.from_iterable(dicts)
        values = chain.from_iterable(map(methodcaller("values"), dicts))
        if set(map(type, chain(keys, values))) == {str}:
            # If a text is not valid Unicode, `to_json` says so.
            with suppress(ValueError):
                return pydantic_core.to_json(dicts)
    return to_json(dicts, checked=False)


def _is_plain(value: Any, depth: int) -> bool:
    """Says whether the value has only texts, ordinary numbers and the like, in dicts that nest at most so deep."""
    kind = type(value)
    if kind is dict and depth:
        for name, part in value.items():
            if type(name) is not str or not (type(part) is str or _is_plain(part, depth - 1)):
                return False
        return True
    if kind is int or kind is float:
        return not value or _LEAST_PLAIN_NUMBER <= abs(value) < _MOST_PLAIN_NUMBER
    return kind is str or kind is bool or value is None


def from_json(encoded: bytes) -> Any:
    return pydantic_core.from_json(encoded)


def parse_json(what: str, given: bytes | str) -> Any:
    """Reads JSON that a caller sent, or raises InvalidInput."""
    try:
        return pydantic_core.from_json(given, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidInput(f"{what} is not JSON: {error}.") from None


def copy_json(value: Any) -> Any:
    """Returns a deep copy of a JSON value, many times as quickly as deepcopy does."""
    if type(value) is dict:
        return {name: part if type(part) is str else copy_json(part) for name, part in value.items()}
    if type(value) is list:
        return list(map(copy_json, value))
    return value


def artifact_id_of(encoded: bytes) -> str:
    """Returns the id of a value that is stored apart from the log, which follows from its JSON."""
    return base64.b32encode(hashlib.sha256(encoded).digest()[:15]).decode().lower()


def media_type(content_type: str | None) -> str:
    """Returns a content type in lower case, without parameters such as its charset."""
    return (content_type or "").partition(";")[0].strip().lower()
