"""JSON values whose numbers keep their digits. Every structured format is read into these."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

from ctxwire.errors import LimitExceeded

# Values are walked by recursion, which must stay well within Python's limit.
MAX_DEPTH = 100
# The key of an element's own text, where it also has attributes or children.
TEXT = "#text"

_STRING_OR_SPACE = re.compile(r'("(?:[^"\\]++|\\.)*+")|[ \t\r\n]+')
_SPACE = re.compile(r"[\s\x1e]*")
_OPENING = re.compile(r"^[\[{]", re.MULTILINE)
# With more characters than this before or after it, JSON is only a part of some other text.
_LONGEST_FRAME = 1000

is_missing = re.compile(
    r"[-\u2013\u2014.?\s]*|[(<\[]?(?:n/?a|nan|null|none|unknown)[)>\]]?|#n/a|\\n", re.IGNORECASE
).fullmatch
has_digit = re.compile(r"\d").search


class Number(str):
    """A number is kept as it was written, so that no digit changes. It is dumped without quotes."""

    __slots__ = ()


class TooDeep(LimitExceeded):
    """The payload is nested more than `MAX_DEPTH` levels deep."""

    def __init__(self, message: str = f"The payload is nested more than {MAX_DEPTH} levels deep.") -> None:
        super().__init__(message)


_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=Number, strict=False)
quote = json.JSONEncoder(ensure_ascii=False).encode


def read_json(text: str) -> list[Any] | None:
    """Returns the one value of a JSON text, or the many of JSON Lines. Returns None if the text is neither."""
    values = []
    position = 0
    try:
        while True:
            position = _SPACE.match(text, position).end()  # type: ignore[union-attr]
            if position == len(text):
                break
            if text[position] not in '[{"':
                return None
            value, position = _DECODER.raw_decode(text, position)
            values.append(value)
    except ValueError:
        return None
    except RecursionError:
        raise TooDeep from None
    # Several values with a string among them are more likely quoted text than JSON Lines.
    if not values or (len(values) > 1 and str in map(type, values)):
        return None
    return values


def read_framed(text: str, read: Callable[[str], list[Any] | None]) -> dict[str, Any] | None:
    """Reads values between a few lines of text, as in a Markdown fence or after HTTP headers."""
    opening = _OPENING.search(text, 0, _LONGEST_FRAME)
    end = max(text.rfind("}"), text.rfind("]")) + 1
    if not opening or len(text) - end > _LONGEST_FRAME:
        return None
    values = read(text[opening.start() : end])
    if not values:
        # A notice after them may be in brackets too.
        end = text.rstrip().rfind("\n", end - _LONGEST_FRAME)
        values = read(text[opening.start() : end]) if text[end : end + 2] == "\n[" else None
    if not values:
        return None
    parts = {"before": text[: opening.start()].strip(), "data": one_or_list(values), "after": text[end:].strip()}
    return {name: part for name, part in parts.items() if part}


def one_or_list(values: list[Any]) -> Any:
    """Returns the only value, or the list if it has several."""
    return values[0] if len(values) == 1 else values


def as_records(names: Sequence[str], rows: Iterable[Iterable[Any]]) -> list[dict[str, Any]]:
    """Returns each row as a dict under the names. A row that is too short lacks the last of them."""
    # Unlike a comprehension, this keeps the loop over the rows in C.
    return list(map(dict, map(zip, repeat(names), rows)))


def minified(text: str) -> Iterator[str]:
    """Yields the same JSON in pieces, less white space and needless escapes. Values in a row keep a line each."""
    position = 0
    for match in _STRING_OR_SPACE.finditer(text):
        start, end = match.span()
        yield text[position:start]
        string = match[1]
        if string:
            yield quote(_DECODER.decode(string)) if "\\" in string else string
        elif text[start - 1 : start] in ("}", "]") and text[end : end + 1] in ("{", "["):
            yield "\n"
        position = end
    yield text[position:]


def dump(value: Any, limit: float = float("inf")) -> str:
    """Returns minified JSON, or "" as soon as it is clear that it would take well over `limit` characters."""

    def write(value: Any) -> str:
        nonlocal limit
        kind = type(value)
        limit -= len(value) + 1 if kind is str or kind is Number else 1
        if limit < 0:
            raise OverflowError
        if kind is dict:
            return "{" + ",".join([f"{write(key)}:{write(item)}" for key, item in value.items()]) + "}"
        if kind is list:
            return "[" + ",".join(map(write, value)) + "]"
        return str(value) if kind is Number else quote(value)

    try:
        return write(value)
    except OverflowError:
        return ""
    except RecursionError:
        raise TooDeep from None
