"""The words of an answer that are meant for the user: not its reasoning, and not its calls."""

from collections.abc import Iterable

from ctxwire.formats.answers.fields import Fields
from ctxwire.formats.neutral import NeutralMessage, Text


def words_in(event: Fields) -> str:
    """Returns what a stream event of any format adds to them. The event has been checked."""
    kind = event.get("type")
    words: object = None
    if event.get("choices"):
        first: Fields = next((choice for choice in event["choices"] if not choice.get("index")), {})
        words = (first.get("delta") or {}).get("content")
        if isinstance(words, list):
            # Mistral's reasoning models send parts.
            words = "".join(part.get("text") or "" for part in words if part.get("type") == "text")
    elif kind == "response.output_text.delta":
        words = event.get("delta")
    elif kind == "content_block_delta":
        words = event["delta"].get("text")
    elif kind == "content_block_start":
        words = event["content_block"].get("text")
    return words if isinstance(words, str) else ""


def words_of(messages: Iterable[NeutralMessage]) -> str:
    """Returns those of a whole answer, which are what its events added up to."""
    return "".join(part.text for message in messages for part in message.parts if isinstance(part, Text))
