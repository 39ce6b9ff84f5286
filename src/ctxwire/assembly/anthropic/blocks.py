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
# How the data of each media type that Anthropic takes begins.
_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    _PDF: rb"%PDF-",
}
_DATA_URL = re.compile(r"data:(?P<media_type>[^;,]*)[^,]*?(?P<base64>;base64)?,", re.IGNORECASE)
_WEB_URL = re.compile(r"https?://[^?#]*", re.IGNORECASE)


def text_blocks(text: object) -> list[Block]:
    """Returns one block, or none for blank text, which Anthropic refuses."""
    return [{"type": "text", "text": text}] if isinstance(text, str) and text.strip() else []


def blocks_of(message: ChatMessage) -> list[Block]:
    """Converts a message's content, without its calls."""
    content = message.get("content")
    if not isinstance(content, list):
        return text_blocks(content)
    role = message["role"]
    blocks = []
    for part in content:
        kind = part["type"]
        if kind in ("text", "refusal"):
            blocks += text_blocks(part.get(kind))
        elif kind in ("image_url", "file") and role in ("user", "tool", "function"):
            blocks.append(_attachment(kind, part.get(kind)))
        else:
            raise InvalidInput(f"Anthropic has no form for a part of type {kind!r:.40} in a message of role {role}.")
    return blocks


def tool_name(function: object) -> str:
    name = function.get("name") if isinstance(function, dict) else None
    if not isinstance(name, str) or not name:
        raise InvalidInput("Anthropic needs the name of the tool in each call.")
    return name


def tool_use(call_id: str, function: Any) -> Block:
    name = tool_name(function)
    # A custom tool's input is free text.
    arguments = {"input": function["input"]} if "input" in function else _as_object(function.get("arguments"))
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def _as_object(arguments: object) -> dict[str, Any]:
    """Anthropic takes only an object as a call's input, so anything else is wrapped in one."""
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
    location = details.get("url") or details.get("file_data") or details.get("file_id")
    if not isinstance(location, str):
        raise InvalidInput(f"A part of type {kind!r} needs a URL or data.")
    web_url = _WEB_URL.match(location)
    if web_url:
        is_document = kind == "file" or web_url[0].lower().endswith(".pdf")
        source = {"type": "url", "url": location}
    elif details.get("file_data") or _DATA_URL.match(location):
        source = _inline_source(location)
        is_document = not source["media_type"].startswith("image/")
    else:
        raise InvalidInput(f"Anthropic cannot fetch {location!r:.60}. Give an http(s) URL or a data URL.")
    if not is_document:
        return {"type": "image", "source": source}
    document: Block = {"type": "document", "source": source}
    title = details.get("filename")
    if isinstance(title, str) and title.strip():
        document["title"] = title
    return document


def _inline_source(encoded: str) -> dict[str, str]:
    """Converts a data URL, or bare base64."""
    declared = ""
    is_base64 = True
    header = _DATA_URL.match(encoded)
    if header:
        declared = header["media_type"].lower()
        is_base64 = bool(header["base64"])
        encoded = encoded[header.end() :]
    data = unquote_to_bytes(encoded)
    try:
        if is_base64:
            # It may be in the URL-safe alphabet, and may lack its padding.
            data = base64.b64decode(data.replace(b"-", b"+").replace(b"_", b"/") + b"==")
        if declared.startswith("text/"):
            return {"type": "text", "media_type": "text/plain", "data": data.decode()}
    except ValueError as error:
        raise InvalidInput(f"The data of an image or a file cannot be decoded: {error}.") from error
    # The content decides, since OpenAI overlooks a wrong media type and Anthropic does not.
    found = (media_type for media_type, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL))
    media_type = next(found, declared)
    if media_type not in _SIGNATURES:
        raise InvalidInput(f"Anthropic takes PNG, JPEG, GIF, WebP, PDF and text, not {declared or 'this data':.60}.")
    return {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
