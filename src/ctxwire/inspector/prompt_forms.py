"""A prompt as each API takes it, and an outline of that JSON.

The outline follows the JSON itself and not ctxwire's reading of it, so that it cannot lose or reorder a field.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ctxwire.assembly.prompt import Prompt
from ctxwire.errors import InvalidInput
from ctxwire.formats.neutral import Body, Format

FORMAT_NAMES: dict[Format, str] = {"chat": "Chat Completions", "responses": "Responses", "anthropic": "Anthropic"}

# These fields hold what a message says, and need no label.
_WORDS = ("content", "text", "output", "system")
# These hold the caller's own JSON, in which a key such as "type" means something else.
_OWN_JSON = ("input", "parameters", "input_schema", "schema")
# These may hold a file.
_DATA = ("data", "url", "image_url", "file_data", "document_url")
_BASE64 = re.compile(r"(?:data:[^,]{0,100},)?[A-Za-z0-9+/=]{200,}")
_DATA_SHOWN_AT_AN_END = 32
# SVG is not among them, since it can hold more than a picture.
_PICTURE = re.compile(r"data:image/(?:png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]+")
# No format nests deeper, and deeper JSON reads better as it is.
_MOST_DEPTH = 6


class Node(NamedTuple):
    """A field with its `text`, or a message or a part with its `children`."""

    name: str
    text: str | None = None
    children: Sequence["Node"] = ()
    # A data URL.
    picture: str | None = None

    @property
    def is_words(self) -> bool:
        return self.text is not None and self.name in _WORDS


def check_format(name: str) -> Format:
    for format in FORMAT_NAMES:
        if format == name:
            return format
    raise InvalidInput(f"format must be one of {', '.join(FORMAT_NAMES)}, not {name!r:.40}.")


def body_of(prompt: Prompt, format: Format, tools: Sequence[Any] = ()) -> Body:
    """Returns the prompt's part of a request. Raises InvalidInput if that API cannot take the prompt."""
    body: Body
    if format == "anthropic":
        body = dict(prompt.to_anthropic())
    elif format == "responses":
        body = dict(prompt.to_responses())
    else:
        body = {"messages": prompt.rendering.chat}
    return {"tools": list(tools), **body} if tools else body


def outline(body: Body) -> list[Node]:
    """Returns a node for each tool definition and each message, in the order of the JSON."""
    nodes = [Node("tool definition", children=list(_fields(tool, 1))) for tool in body.get("tools", ())]
    if "system" in body:
        nodes.append(Node("system", children=list(_fields({"system": body["system"]}, 1))))
    return nodes + [_part(message, "item", 0) for message in body.get("messages") or body.get("input", ())]


def lines_of(node: Node) -> Iterator[str]:
    """Yields what is in a message as plain lines. All but its words is in brackets."""
    for child in node.children:
        if child.text is None:
            yield f"[{child.name}]"
            yield from lines_of(child)
        elif child.is_words:
            yield from child.text.split("\n")
        else:
            yield from f"[{child.name}: {child.text}]".split("\n")


def _part(part: Body, fallback: str, depth: int) -> Node:
    """Names a message by its role, and any other part by its type."""
    naming = next((key for key in ("role", "type") if isinstance(part.get(key), str)), None)
    rest = {key: value for key, value in part.items() if key != naming}
    return Node(part[naming] if naming else fallback, children=list(_fields(rest, depth + 1)))


def _fields(part: Body, depth: int, prefix: str = "") -> Iterator[Node]:
    for key, value in part.items():
        name = prefix + key
        may_unfold = bool(value) and key not in _OWN_JSON and depth < _MOST_DEPTH
        if isinstance(value, str):
            yield _data_field(name, value, part) if key in _DATA else Node(name, value)
        elif may_unfold and isinstance(value, dict):
            yield from _fields(value, depth + 1, f"{name}.")
        elif may_unfold and isinstance(value, list) and all(isinstance(each, dict) for each in value):
            yield from (_part(each, name, depth) for each in value)
        else:
            # The name says that this is JSON, and keeps a null from passing for the word.
            yield Node(f"{name} (JSON)", json.dumps(value, ensure_ascii=False))


def _data_field(name: str, value: str, part: Body) -> Node:
    url = f"data:{part['media_type']};base64,{value}" if "media_type" in part else value
    picture = url if _PICTURE.fullmatch(url) else None
    if _BASE64.fullmatch(value):
        value = f"{value[:_DATA_SHOWN_AT_AN_END]}…{value[-_DATA_SHOWN_AT_AN_END:]} ({len(value):,} characters)"
    return Node(name, value, picture=picture)
