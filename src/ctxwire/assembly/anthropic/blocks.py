"""Anthropic's content block for each of OpenAI's parts and calls."""

import base64
import re
from typing import Any
from urllib.parse import unquote_to_bytes

from ctxwire.errors import InvalidInput
from ctxwire.model.messages import ChatMessage
from ctxwire.model.values import from_json, to_json

Block = dict[str, Any]

_PDF = "application/pdf"
_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    _PDF: rb"%PDF-",
}
_DATA_URL = re.compile(r"data:([^;,]*)[^,]*?(;base64)?,", re.IGNORECASE)
_WEB_URL = re.compile(r"https?://[^?#]*", re.IGNORECASE)


def text_blocks(text: object) -> list[Block]:
    """None for blank text, which Anthropic refuses."""
    return [{"type": "text", "text": text}] if isinstance(text, str) and text.strip() else []


def blocks_of(message: ChatMessage) -> list[Block]:
    if not isinstance(content := message.get("content"), list):
        return text_blocks(content)
    blocks = []
    for part in content:
        kind, role = part["type"], message["role"]
        if kind in ("text", "refusal"):
            blocks += text_blocks(part.get(kind))
        elif kind in ("image_url", "file") and role in ("user", "tool", "function"):
            blocks.append(_attachment(kind, part.get(kind)))
        else:
            raise InvalidInput(f"Anthropic has no form for a part of type {kind!r:.40} in a message of role {role}.")
    return blocks


def tool_use(call_id: str, function: object) -> Block:
    if not isinstance(function, dict) or not isinstance(name := function.get("name"), str) or not name:
        raise InvalidInput("Anthropic needs the name of the tool in each call.")
    # A custom tool's input is free text.
    arguments = {"input": function["input"]} if "input" in function else _as_object(function.get("arguments"))
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def _as_object(arguments: object) -> dict[str, Any]:
    if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
        return {}
    try:
        parsed = from_json(arguments.encode() if isinstance(arguments, str) else to_json(arguments))
        # NaN and 1e999 can be read, but not sent.
        to_json(parsed)
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"arguments": arguments}


def _attachment(kind: str, given: object) -> Block:
    details = given if isinstance(given, dict) else {"url": given}
    place = details.get("url") or details.get("file_data") or details.get("file_id")
    if not isinstance(place, str):
        raise InvalidInput(f"A part of type {kind!r} needs a URL or data.")
    if web := _WEB_URL.match(place):
        is_document = kind == "file" or web[0].lower().endswith(".pdf")
        source = {"type": "url", "url": place}
    elif details.get("file_data") or _DATA_URL.match(place):
        source = _inline(place)
        is_document = not source["media_type"].startswith("image/")
    else:
        raise InvalidInput(f"Anthropic cannot fetch {place!r:.60}. Give an http(s) URL or a data URL.")
    if not is_document:
        return {"type": "image", "source": source}
    title = details.get("filename")
    return {"type": "document", "source": source, **({"title": title} if text_blocks(title) else {})}


def _inline(place: str) -> dict[str, str]:
    """Of a data URL, or of bare base64."""
    opening = _DATA_URL.match(place)
    declared, payload = (opening[1].lower(), place[opening.end() :]) if opening else ("", place)
    data = unquote_to_bytes(payload)
    try:
        if not opening or opening[2]:
            data = base64.b64decode(data.replace(b"-", b"+").replace(b"_", b"/") + b"==")
        if declared.startswith("text/"):
            return {"type": "text", "media_type": "text/plain", "data": data.decode()}
    except ValueError as error:
        raise InvalidInput(f"The data of an image or a file cannot be decoded: {error}.") from error
    # The content decides, since OpenAI overlooks a wrong media type and Anthropic does not.
    found = (media_type for media_type, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL))
    if (media_type := next(found, declared)) not in _SIGNATURES:
        raise InvalidInput(f"Anthropic takes PNG, JPEG, GIF, WebP, PDF and text, not {declared or 'this data':.60}.")
    return {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
