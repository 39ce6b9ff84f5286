"""What people and models said, which stays out of spans and logs unless it is asked for."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def is_captured() -> bool:
    return os.environ.get(_VARIABLE, "").strip().lower() in ("true", "span_only", "span_and_event")


def as_attribute(messages: Iterable[Mapping[str, Any]], **beside: object) -> str:
    """Returns messages of OpenAI's format in the form of `gen_ai.input.messages` and `gen_ai.output.messages`."""
    described = [{"role": message["role"], "parts": list(_parts(message)), **beside} for message in messages]
    return json.dumps(described, ensure_ascii=False)


def _parts(message: Mapping[str, Any]) -> Iterator[dict[str, object]]:
    content = message.get("content")
    if message["role"] == "tool":
        yield {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": content}
    elif isinstance(content, list):
        # Of an image or a file only the type, since its URL may be signed and its data may be megabytes.
        for part in content:
            yield {"type": "text", "content": part["text"]} if part["type"] == "text" else {"type": part["type"]}
    elif content:
        yield {"type": "text", "content": content}
    for call in message.get("tool_calls") or ():
        function = call["function"] if isinstance(call.get("function"), dict) else {}
        yield {
            "type": "tool_call",
            "id": call["id"],
            "name": function.get("name"),
            "arguments": function.get("arguments"),
        }
