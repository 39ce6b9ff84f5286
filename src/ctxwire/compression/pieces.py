"""Cuts a payload into the pieces that are kept or left out whole."""

import json
import re
from collections.abc import Iterator

from ctxwire.counting import TokenCounter

_STRING_OR_SPACE = re.compile(r'("(?:[^"\\]++|\\.)*+")|[ \t\r\n]+')
_SURROGATE = re.compile("[\ud800-\udfff]")
_AFTER_SENTENCE = re.compile(r"(?<=[.!?;])\s+|(?<=[。！？；])")
# Numbers stay text: only their place in the source is needed, and converting a huge one raises.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
# Each level reads its members again, so deeper values are cut as text.
_MAX_DEPTH = 8
# A path is repeated before every piece below it, so a huge key would take quadratic room.
_MAX_PATH = 200


def minify_json(text: str) -> str | None:
    """The same values with the same digits, less white space and needless escapes. None if it is not JSON."""
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        return None
    return _STRING_OR_SPACE.sub(lambda match: _unescape(match[1] or ""), text)


def json_pieces(minified: str, limit: int, counter: TokenCounter, path: str = "$", depth: int = 0) -> list[str]:
    """The largest values that fit `limit` tokens, each after its path."""
    if len(path) > _MAX_PATH:
        path = f"{path[: _MAX_PATH // 2]}…{path[-_MAX_PATH // 2 :]}"
    if minified[0] not in "[{" or len(minified) == 2 or depth == _MAX_DEPTH:
        text = _SURROGATE.sub("\ufffd", json.loads(minified)) if minified[0] == '"' else minified
        label = f"{path} (part): "
        return [label + piece for piece in text_pieces(text, limit - counter.text(label), counter)]

    members = [(path + step, value) for step, value in _members(minified)]
    lines = [f"{where}: {value}" for where, value in members]
    pieces = []
    for (where, value), line, tokens in zip(members, lines, counter.texts(lines), strict=True):
        pieces += [line] if tokens <= limit else json_pieces(value, limit, counter, where, depth + 1)
    return pieces


def text_pieces(text: str, limit: int, counter: TokenCounter) -> list[str]:
    """Lines. A line over `limit` tokens becomes sentences, and such a sentence becomes runs of words."""
    pieces = [line for line in text.splitlines() if line.strip()]
    # A character is at most four tokens, and seldom more than one.
    for split in (
        _AFTER_SENTENCE.split,
        lambda piece: _runs(piece, limit),
        lambda piece: _runs(piece, limit // 4),
    ):
        pieces = [
            part
            for piece, tokens in zip(pieces, counter.texts(pieces), strict=True)
            for part in ([piece] if tokens <= limit else split(piece))
            if part
        ]
    return pieces


def _runs(text: str, characters: int) -> list[str]:
    width = max(characters, 8)
    return re.findall(rf"\S.{{0,{width - 1}}}(?!\S)|\S{{1,{width}}}", text)


def _members(container: str) -> Iterator[tuple[str, str]]:
    position, index = 1, 0
    while position < len(container) - 1:
        if container[0] == "{":
            key, colon = _DECODER.raw_decode(container, position)
            step = f".{key}" if key.isidentifier() else f"[{container[position:colon]}]"
            position = colon + 1
        else:
            step = f"[{index}]"
        _, end = _DECODER.raw_decode(container, position)
        yield step, container[position:end]
        position, index = end + 1, index + 1


def _unescape(string: str) -> str:
    if "\\u" not in string:
        return string
    plain = json.dumps(json.loads(string), ensure_ascii=False)
    return string if _SURROGATE.search(plain) else plain
