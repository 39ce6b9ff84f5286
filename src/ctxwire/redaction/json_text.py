"""Searches JSON by what its strings and numbers say, and edits it as it is written."""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from ctxwire.redaction.edits import Edit, applied, shifted

# A search takes plain text and the JSON keys that it is under, and returns the edits that the text needs.
Search = Callable[[str, str], list[Edit]]

# JSON in a string in JSON is followed this deep. Each level reads the text once more.
_DEEPEST = 8
# Only this many characters at the end of a key are kept as a cue for its value.
_KEY_TAIL = 40
_SPACE = "\ufeff \t\r\n"
_LINE = re.compile(r'^[\ufeff \t]*[\[{"].*', re.MULTILINE)
_TOKEN = re.compile(r'"([^"\\]*(?:\\.[^"\\]*)*)"(\s*:)?|[{}]|-?[0-9][0-9.eE+-]*')
_ESCAPE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\u....|\\.", re.IGNORECASE)
# Numbers stay text, because int() refuses very long ones.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


@dataclass(slots=True)
class _Object:
    """This is a JSON object that is still open, with the key that it is under and the last key read in it."""

    outer_key: str
    key: str = ""
    # The keys that need no edit, and those that do: each as it is written, as it reads, and with its edits.
    kept_keys: set[str] = field(default_factory=set)
    edited_keys: list[tuple[re.Match[str], str, list[Edit]]] = field(default_factory=list)


def find_edits(text: str, search: Search, keys: str = "", depth: int = 0) -> list[Edit]:
    """Returns the edits that any text needs, whether it is JSON, plain, or lines of both."""
    if depth > _DEEPEST:
        return search(text, keys)
    if _is_json(text):
        return _json_edits(text, search, keys, depth)
    if "\n" not in text:
        return search(text, keys)
    edits = []
    at = 0
    for line in _LINE.finditer(text):
        if _is_json(line[0]):
            edits += shifted(search(text[at : line.start()], keys), at)
            edits += shifted(_json_edits(line[0], search, keys, depth), line.start())
            at = line.end()
    return edits + shifted(search(text[at:], keys), at)


def _is_json(text: str) -> bool:
    """Returns whether it is a JSON object, list or string. A lone number is more often an answer, to gain no quotes."""
    text = text.strip(_SPACE)
    if text[:1] + text[-1:] not in ("{}", "[]", '""'):
        return False
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _json_edits(text: str, search: Search, keys: str, depth: int) -> list[Edit]:
    """Returns the edits that valid JSON needs in its keys, strings and numbers."""
    edits: list[Edit] = []
    objects = [_Object(outer_key="", key=keys)]
    for token in _TOKEN.finditer(text):
        inner = objects[-1]
        written, colon = token.groups()
        if written is not None:
            string = json.loads(f'"{written}"') if "\\" in written else written
            if colon:
                inner.key = string[-_KEY_TAIL:]
                found = find_edits(string, search, "", depth + 1)
                # An edited key waits for the end of its object, when all the keys that it must differ from are known.
                if found:
                    inner.edited_keys.append((token, string, found))
                else:
                    inner.kept_keys.add(string)
            else:
                found = find_edits(string, search, f"{inner.outer_key} {inner.key}", depth + 1)
                if found:
                    edits += _as_written(token, found)
        elif token[0] == "{":
            objects.append(_Object(outer_key=inner.key))
        elif token[0] == "}":
            edits += _key_edits(objects.pop())
        else:
            # A number cannot hold a placeholder, so all of it becomes a string.
            found = search(token[0], f"{inner.outer_key} {inner.key}")
            if found:
                edits.append(Edit(*token.span(), f'"{found[0].new}"'))
    return sorted(edits)


def _key_edits(closed: _Object) -> list[Edit]:
    """Returns the edits of an object's keys. Those that would collapse into one are numbered: [EMAIL], [EMAIL_2]."""
    edits: list[Edit] = []
    taken = closed.kept_keys
    uses = Counter[str]()
    for token, key, found in closed.edited_keys:
        last = found[-1]
        plain = applied(key, found)
        name = plain
        while name in taken:
            uses[plain] += 1
            found[-1] = last._replace(new=last.new.replace("]", f"_{uses[plain] + 1}]"))
            name = applied(key, found)
        taken.add(name)
        edits += _as_written(token, found)
    return edits


def _as_written(string: re.Match[str], edits: list[Edit]) -> list[Edit]:
    """Moves edits from a string's value to its source, where each escape is longer than its character."""
    # Where each escape is in the value, and how much longer the source is after none of them, one, two and so on.
    positions: list[int] = []
    surplus = [0]
    for escape in _ESCAPE.finditer(string[1]):
        positions.append(escape.start() - surplus[-1])
        surplus.append(surplus[-1] + len(escape[0]) - 1)

    def moved(at: int) -> int:
        return string.start(1) + at + surplus[bisect_left(positions, at)]

    return [Edit(moved(start), moved(end), json.dumps(new)[1:-1]) for start, end, new in edits]
