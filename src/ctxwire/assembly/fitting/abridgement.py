"""Shortens the parts of an assistant's message that are not its content."""

import json
from typing import Any

from ctxwire.model.messages import ChatMessage

# Up to this many characters, a note would save little.
_SHORT_CHARACTERS = 200


def abridge(message: ChatMessage) -> ChatMessage:
    """Returns the message with a note in place of long reasoning and long arguments."""
    body = dict(message)
    for name in ("reasoning", "reasoning_content"):
        note = _note_for(body.get(name))
        if note:
            body[name] = f"[{note}]"
    if body.get("tool_calls"):
        body["tool_calls"] = list(map(_abridge_call, body["tool_calls"]))
    return body


def _abridge_call(call: dict[str, Any]) -> dict[str, Any]:
    for kind, field in (("function", "arguments"), ("custom", "input")):
        target = call.get(kind)
        note = _note_for(target.get(field)) if isinstance(target, dict) else None
        if note:
            # Providers parse the arguments, so they must stay JSON.
            return {**call, kind: {**call[kind], field: json.dumps({"note": note})}}
    return call


def _note_for(value: object) -> str | None:
    if isinstance(value, str) and len(value) > _SHORT_CHARACTERS:
        return f"{len(value)} characters omitted"
    return None
